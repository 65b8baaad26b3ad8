"""The payoffs of a game of one simultaneous move, carried in the view so that responses can be exact."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.game import Game
from som_agents.games.spaces import show
from som_agents.games.view import View

_MOST_OUTCOMES_TOLD = 27


class PayoffMatrix(Game):
    """Never played: a view names it to offer a payoff, which is that of the coming round alone.

    The view's options hold "moves", a list for each seat, and "payoffs", by each seat's move and then by seat.
    """

    name = "payoff-matrix"
    _has_fixed_payoffs = True

    @classmethod
    def payoff(cls, view: View, action: Any, rivals: Mapping[str, Any]) -> float:
        return matrix_payoff(view, {**rivals, view.seat: action})

    @classmethod
    def payoffs(cls, view: View, actions: Sequence[Any], rivals: Mapping[str, Sequence[Any]]) -> NDArray[np.float64]:
        scenarios = list(zip(*rivals.values(), strict=True))
        columns = {
            scenario: [cls.payoff(view, action, dict(zip(rivals, scenario, strict=True))) for action in actions]
            for scenario in set(scenarios)
        }
        return np.array([columns[scenario] for scenario in scenarios], dtype=float).T


def matrix_payoff(view: View, played: Mapping[str, Any]) -> float:
    options, players = view["options"], list(view["players"])
    entry = options["payoffs"]
    for player, moves in zip(players, options["moves"], strict=True):
        if played[player] not in moves:
            # A forecast of a move that does not exist favours no action.
            return 0.0
        entry = entry[moves.index(played[player])]
    return float(entry[players.index(view["seat"])])


def matrix_in_words(moves: list[list[str]], payoffs: list[Any]) -> str:
    """Every outcome, if there are few enough to read."""
    outcomes = np.reshape(payoffs, (-1, len(moves))).tolist()
    if len(outcomes) > _MOST_OUTCOMES_TOLD:
        return ""
    lines = (f"{show(played)} pays {show(paid)}" for played, paid in zip(product(*moves), outcomes, strict=True))
    return f"In seat order: {'; '.join(lines)}."
