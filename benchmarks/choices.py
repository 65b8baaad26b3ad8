"""`learn` beside the untrained strategist's backtest, on generated logs of choices (docs/results.md).

Run from the repository's root: python -m benchmarks.choices
"""

import logging
from collections.abc import Callable

import numpy as np
import pandas as pd

from som_agents import backtest, learn
from som_agents.logs.evaluation import means
from tests.support.logs import COLUMNS, people_playing

GAMES, ROUNDS = 10, 60

Player = Callable[[list[int], list[int]], int]


def program(rng: np.random.Generator, options: int) -> Player:
    """A cycle, an answer to an earlier move or to a habit, or a bias. Some change their ways, and all have lapses."""
    cycle, shift, lag = rng.integers(options, size=rng.integers(2, 9)), rng.integers(options), rng.integers(1, 4)
    bias = rng.dirichlet(np.ones(options))
    ways: list[Player] = [
        lambda own, _: cycle[len(own) % len(cycle)],
        lambda _, theirs: theirs[-lag] + shift,
        lambda _, theirs: int(np.bincount(theirs).argmax() + shift),
        lambda own, theirs: own[-1] + (own[-1] != theirs[-1]),
        lambda *_: rng.choice(options, p=bias),
    ]
    first, second = rng.integers(len(ways), size=2)
    change = rng.integers(ROUNDS // 3, 2 * ROUNDS)

    def play(own: list[int], theirs: list[int]) -> int:
        is_lapse = len(own) < 3 or rng.random() < 0.1
        return (
            int(rng.integers(options) if is_lapse else ways[first if len(own) < change else second](own, theirs))
            % options
        )

    return play


def programs_playing(options: int, seed: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for game in range(GAMES):
        players, past = [program(rng, options) for _ in range(2)], ([], [])
        for round in range(ROUNDS):
            for seat, move in enumerate([players[seat](past[seat], past[1 - seat]) for seat in (0, 1)]):
                past[seat].append(move)
                rows.append([game, round + 1, f"{seed}-{game}-{seat}", "abcdefgh"[move]])
    return pd.DataFrame(rows, columns=["game", "round", "player", "bid"])


def main() -> None:
    logging.disable(logging.WARNING)
    logs = {"people, 3 options": [people_playing(GAMES, ROUNDS, seed=seed) for seed in (1, 2)]}
    logs |= {f"programs, {count} options": [programs_playing(count, seed) for seed in (1, 2)] for count in (2, 3, 8)}
    logs["programs, after learning from people"] = [
        logs["people, 3 options"][0].replace({"paper": "a", "rock": "b", "scissors": "c"}),
        logs["programs, 3 options"][1],
    ]
    for name, (train, test) in logs.items():
        test = test.assign(game=test.game + GAMES)
        misses = (learn(train, **COLUMNS).forecast(test).forecast != test.bid).to_numpy()
        own, ends = means({"miss": misses}, [test.game.to_numpy()], test["round"].to_numpy() > 1, share=True).values()
        cells = backtest(test, "strategist:llm=false", **COLUMNS).cells
        other = next(cell for cell in cells if "strategist" in cell["agent"])["metrics"]["prediction_error"]
        print(f"{name}: learn {own:.2f} {np.round(ends, 2)}, strategist {other['mean']:.2f}", end=" ")
        print(np.round([other["low"], other["high"]], 2), flush=True)


if __name__ == "__main__":
    main()
