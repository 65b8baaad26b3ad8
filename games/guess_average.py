"""Guess 0.8 of the Average (K-Level Reasoning, Appendix A.1).

Each round everyone picks a whole number, and those closest to 0.8 × the mean of all the numbers
win. If all pick the same number, nobody wins. Of two different numbers equally close, both win, as
in the paper; with `ties=lower` only the lower does, as in its authors' code.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Rounds, Seats
from som_agents.games.game import Game, Metrics, adaptation_index
from som_agents.games.spaces import Number, show
from som_agents.games.view import View

Bound = Annotated[int, Field(ge=0, le=1_000_000)]

_HAIR = 1e-8


class GuessAverage(Game):
    """Pick the number closest to a share of the average.

    Args:
        seats: The number of players.
        rounds: The number of rounds.
        low: The lowest legal number.
        high: The highest.
        ratio: The target is this share of the average.
        ties: Of two numbers equally close, "both" win, or only the "lower".

    Example:
        >>> GuessAverage(seats=2).step({"P1": 40, "P2": 60})[-1]["result"]
        'Target 40. P1 won.'
    """

    name = "guess-average"
    variables_retell_history = True
    seats: Seats = 5
    rounds: Rounds = 10
    low: Bound = 1
    high: Bound = 100
    ratio: Annotated[float, Field(gt=0, le=10)] = 0.8
    ties: Literal["both", "lower"] = "both"

    def start(self) -> None:
        if self.low >= self.high:
            raise BadInput(f"{self.name} needs low below high, not {self.low} and {self.high}.")
        self.choices: list[dict[str, int]] = []
        self.targets: list[float] = []
        self.winners: list[list[str]] = []

    def rules(self) -> str:
        tie = "all of them win" if self.ties == "both" else "those with the lower number win"
        return (
            f"{self.seats} players play {self.rounds} rounds. In each round, every player secretly picks "
            f"a whole number from {self.low} to {self.high}. The target is {self.ratio:g} times the average "
            f"of all {self.seats} numbers. The player closest to the target wins the round. If several are "
            f"equally close, {tie}. If all pick the same number, nobody wins. Win as many rounds as you can."
        )

    def to_move(self) -> list[str]:
        return self.players if self.round <= self.rounds else []

    def legal(self, player: str) -> Number:
        return Number(self.low, self.high)

    def variables(self, player: str) -> dict[str, Any]:
        played = bool(self.choices)
        return {
            "round": self.round,
            "last_target": self.targets[-1] if played else None,
            "last_number": self.choices[-1][player] if played else None,
            "won_last_round": player in self.winners[-1] if played else None,
        }

    def situation(self) -> str:
        return f"Round {self.round} of {self.rounds}." if self.to_move() else "The game is over."

    def resolve(self, actions: dict[str, Any]) -> str:
        # As a fraction, so that equal distances compare as equal.
        exact = Fraction(str(self.ratio)) * sum(actions.values()) / len(actions)
        ranks = {player: (abs(n - exact), n if self.ties == "lower" else 0) for player, n in actions.items()}
        best = min(ranks.values()) if len(set(actions.values())) > 1 else None
        target, winners = float(exact), [player for player, rank in ranks.items() if rank == best]
        self.choices.append(actions)
        self.targets.append(target)
        self.winners.append(winners)
        self.round += 1
        return f"Target {show(target)}. {', '.join(winners) or 'Nobody'} won."

    def metrics(self, player: str) -> Metrics:
        wins = sum(player in winners for winners in self.winners)
        misses = [abs(c[player] - target) for c, target in zip(self.choices, self.targets, strict=True)]
        adaptation = adaptation_index(misses, self.rounds)
        return {"win_rate": wins / len(self.winners), "return": wins, "adaptation_index": adaptation}

    @classmethod
    def payoff(cls, view: View, action: Any, rivals: Mapping[str, Any]) -> float:
        return float(cls.payoffs(view, [action], {rival: [number] for rival, number in rivals.items()})[0, 0])

    @classmethod
    def payoffs(cls, view: View, actions: Sequence[Any], rivals: Mapping[str, Sequence[Any]]) -> NDArray[np.float64]:
        """1 for a win, less a sliver for the distance, so that of equal moves the closest is best."""
        options = view["options"]
        own = np.array(actions, dtype=float)[:, None]
        others = np.array(list(rivals.values()), dtype=float)
        target = options["ratio"] * (own + others.sum(axis=0)) / (len(others) + 1)
        # Moving the target down by a hair gives a tie to the lower number.
        target -= _HAIR * (options["ties"] == "lower")
        distance = abs(own - target)
        wins, all_same = np.ones(target.shape, dtype=bool), np.ones(target.shape, dtype=bool)
        for numbers in others:
            wins &= distance <= abs(numbers - target) + _HAIR
            all_same &= own == numbers
        return np.asarray((wins & ~all_same) - distance / options["high"] / 1000)
