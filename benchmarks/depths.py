"""How often `k-level:k=auto,respond=exact` names a generated opponent's level after five rounds.

python -m benchmarks.depths [GAMES]

Each game of Guess 0.8 of the Average has one opponent of each level from 0 to 3. The model is a stand-in that answers
at random, so this measures the code alone. Always naming one level would be right 25% of the time.
"""

import json
import sys
from random import Random
from statistics import fmean

from langchain_core.language_models import FakeListChatModel
from scipy.stats import bootstrap

from som_agents.games import GuessAverage
from som_agents.graphs import k_level

STEP = 0.8 * 4 / 4.2
"""Against four players of one number, this share of it hits the target."""


def level_player(level, anchor, noise, rng):
    """Level 0 plays its anchor. Each level above takes the number that would hit the target against the one below."""

    def move(game):
        last = [event["action"] for event in game.history[-5:]]
        start = {"middle": 50, "mean": fmean(last or [50])}.get(anchor, anchor)
        return min(100, max(1, round(start * STEP**level + rng.gauss(0, noise))))

    return move


def share_named(seed, noise):
    """The share of one game's opponents whose level is named. Their moves have `noise` as a standard deviation."""
    rng = Random(seed)
    model = FakeListChatModel(responses=[json.dumps({"answer": rng.randint(1, 100)}) for _ in range(50)])
    agent, game, memory = k_level(model, k="auto", respond="exact"), GuessAverage(), {}
    levels, players = dict(zip(["P2", "P3", "P4", "P5"], rng.sample(range(4), 4), strict=True)), {}
    for seat, level in levels.items():
        anchors = ["middle", "mean"] if level else ["middle", "mean", rng.randint(55, 90)]
        players[seat] = level_player(level, rng.choice(anchors), noise, rng)
    for _ in range(6):
        result = agent.invoke({"view": game.view("P1"), "memory": memory})
        decision, memory = result["decision"], result["memory"]
        game.step({"P1": decision["action"]} | {seat: move(game) for seat, move in players.items()})
    return fmean(decision["trace"]["depths"][seat]["level"] == level for seat, level in levels.items())


if __name__ == "__main__":
    games = int(sys.argv[1]) if sys.argv[1:] else 50
    for noise in (0, 2, 5):
        shares = [share_named(1000 + seed, noise) for seed in range(games)]
        low, high = bootstrap([shares], fmean, method="percentile", rng=0).confidence_interval
        print(f"noise {noise}: {fmean(shares):.1%} [{low:.1%}, {high:.1%}] of {4 * games} opponents", flush=True)
