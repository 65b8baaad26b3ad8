"""How well `som:rules=true` predicts planted opponents when its model answers at random, and the calls that it makes.

The model is a stand-in, so these figures measure the code alone. Run: python -m benchmarks.som_rules
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from benchmarks.planted import IN_FAMILY, OUTSIDE, Planted
from som_agents.games import Number, View
from som_agents.graphs import som
from som_agents.graphs.agent import Agent
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel

FIRST_SEED, ROUNDS, WARM_UP = 5000, 25, 15


def watch(agent: Agent, opponents: Mapping[str, Any], rounds: int) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The agent's result in each round, and what the opponents then did."""
    history: list[dict[str, Any]] = []
    result: dict[str, Any] = {"memory": {}}
    for round in range(1, rounds + 1):
        rows = {name: opponent.row() for name, opponent in opponents.items()}
        players: dict[str, Any] = {"us": {"legal": Number(0, 100, name="bid")}}
        for name, opponent in opponents.items():
            players[name] = {"variables": rows[name], "legal": Number(0, 1e6, whole=opponent.whole, name="bid")}
        view = View(rules="Bid.", seat="us", players=players, history=history)
        result = agent.invoke({"view": view, "memory": result["memory"]}, context={"seed": 0})
        actions = {name: opponent.act(rows[name]) for name, opponent in opponents.items()}
        yield result, actions
        history.append({"round": round, "player": "us", "action": result["decision"]["action"]})
        history += [{"round": round, "player": n, "action": a, "variables": rows[n]} for n, a in actions.items()]


def measure(kind: str, seed: int) -> tuple[float, int, int]:
    """The share of actions within 10% after the warm-up, and the calls in ten rounds with rules and without."""
    model, plain, hits, calls = ScriptedModel(), ScriptedModel(), [], []
    agent = som(model, rules=True, embedder=WordEmbeddings())
    for result, actions in watch(agent, {"P2": Planted(kind, seed)}, ROUNDS):
        hits.append(abs(result["decision"]["predictions"]["P2"] - actions["P2"]) <= 0.1 * actions["P2"])
        calls.append(len(model.calls))
    list(watch(som(plain, embedder=WordEmbeddings()), {"P2": Planted(kind, seed)}, 10))
    return float(np.mean(hits[WARM_UP:])), calls[9], len(plain.calls)


def main(each: int) -> None:
    for family, kinds in {"with basic rules": IN_FAMILY, "with harder rules": OUTSIDE}.items():
        found = np.array([measure(kind, FIRST_SEED + seed) for kind in kinds for seed in range(each)])
        means = found[np.random.default_rng(0).integers(len(found), size=(2000, len(found)))].mean(axis=1)
        (hits, ours, plain), ratios = found.mean(axis=0), means[:, 1] / means[:, 2]
        print(f"{len(found)} opponents {family}, with 95% intervals over opponents")
        print("  within 10%: {:.0%} [{:.0%}, {:.0%}]".format(hits, *np.quantile(means[:, 0], [0.025, 0.975])))
        print(f"  calls: {ours:.1f} against {plain:.1f}", end=", a ratio of ")
        print("{:.2f} [{:.2f}, {:.2f}]".format(ours / plain, *np.quantile(ratios, [0.025, 0.975])))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
