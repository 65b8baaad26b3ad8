import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from som_agents.games import Number, View
from som_agents.graphs import OpponentModel, som
from som_agents.graphs.som import evidence
from som_agents.opponents.learned.history import Lookback, Moves
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel


def watch(guess, rounds=16, **options):
    """Two sellers ask twice their cost. `guess` is the model's prediction from the round and the cost."""

    def script(prompt, schema):
        found = re.search(r"Now: cost = (\d+), day = (\d+)", prompt)
        return {"reasoning": "a hunch", "answer": guess(int(found[2]), int(found[1]))} if found else None

    agent = som(ScriptedModel(script=script), embedder=WordEmbeddings(), variant="static", **options)
    rng, history, result, steps = np.random.default_rng(0), [], {"memory": {}}, []
    for day in range(1, rounds + 1):
        seen = {name: {"cost": int(rng.integers(10, 50)), "day": day} for name in ("me", "A", "B")}
        players = {name: {"variables": seen[name], "legal": Number(0, 200)} for name in seen}
        view = View(rules="Set a price.", seat="me", players=players, history=history)
        result = agent.invoke({"view": view, "memory": result["memory"], "task": "predict"})
        steps.append(result["decision"]["trace"]["inference"]["A"][-1] | {"truth": 2 * seen["A"]["cost"]})
        assert result["decision"]["predictions"]["A"] == steps[-1]["value"]
        history += [{"round": day, "player": n, "action": 2 * seen[n]["cost"], "variables": seen[n]} for n in "AB"]
    return OpponentModel.from_memory(result["memory"]), steps


def test_plain_som_measures_its_edges_and_leaves_predicting_to_the_model():
    model, steps = watch(lambda day, cost: 5)
    effects = {parent: data.get("effect") for parent, _, data in model.to_networkx().edges(data=True)}
    assert effects["cost"] > 0.9 and effects["day"] < 0.1
    assert {step["value"] for step in steps} == {5} and "fitted" not in model.data
    texts = [element.text for element in ET.fromstring(model.to_svg()).iter()]
    assert f"{effects['cost']:.0%}" in texts and any("not proof of cause" in (text or "") for text in texts)
    assert f'|"{effects["cost"]:.0%}"|' in model.to_mermaid()


def test_an_equation_takes_over_from_a_worse_model_and_says_so():
    model, steps = watch(lambda day, cost: 5, 10, equations=True)
    assert "source" not in steps[0]
    assert steps[-1]["source"] == "equation" and "Computed by a fitted equation" in steps[-1]["reasoning"]
    assert steps[-1]["value"] == pytest.approx(steps[-1]["truth"], abs=2)
    assert model.explain(player="A", set={"cost": 30}).action == pytest.approx(60, abs=3)


def test_a_model_that_is_never_wrong_keeps_its_place():
    _, steps = watch(lambda day, cost: 2 * cost, 10, equations=True)
    assert not any("source" in step for step in steps)


def test_a_hidden_node_gets_credit_only_if_it_predicts():
    rng, cases = np.random.default_rng(0), []
    for x in rng.integers(-5, 6, 100).tolist():
        mood, whim = "very bold" if abs(x) > 2 else "shy", str(rng.choice(["red", "blue"]))
        cases.append({"x": x, "mood": mood, "whim": whim, "action": 10 * (abs(x) > 2) + rng.normal()})
    edges = [["x", "mood"], ["x", "whim"], ["x", "action"], ["mood", "action"], ["whim", "action"], ["new", "action"]]
    graph = {"observations": ["x"], "hidden": dict.fromkeys(["mood", "whim", "new"]), "edges": edges}
    effects = {(e["parent"], e["child"]): e["effect"] for e in evidence.measured(graph, cases)["effects"]}
    assert effects["mood", "action"] > 0.7 and abs(effects["whim", "action"]) < 0.05
    assert ("new", "action") not in effects


@pytest.mark.parametrize("seed", range(5))
def test_looking_back_agrees_with_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    episode, round, player = rng.integers(0, [[3], [6], [3]], (3, 50))
    action = np.where(rng.random(50) < 0.2, np.nan, rng.random(50))
    lookback, rows = Lookback(Moves(episode, round * 1.0, player, action, {})), np.arange(50)
    own, others = lookback.own(rows), lookback.round_before(rows).mean(action, others_only=True)
    for row in rows:
        earlier = [i for i in rows if episode[i] == episode[row] and round[i] < round[row] and action[i] >= 0]
        mine = sorted((i for i in earlier if player[i] == player[row]), key=lambda i: (-round[i], -i))
        theirs = [action[i] for i in earlier if round[i] == max(round[earlier]) and player[i] != player[row]]
        assert own[row][own[row] >= 0].tolist() == mine[:12]
        assert others[row] == pytest.approx(np.mean(theirs) if theirs else np.nan, nan_ok=True)
