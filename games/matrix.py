"""Any two-player matrix game, repeated.

In each round both players choose at the same time, and are paid by the table. With `noise`, each move is replaced
by another with that chance. The history shows the moves as they came out, and nobody is told which were slips.
"""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from som_agents.core.errors import BadInput
from som_agents.core.options import Rounds, Share
from som_agents.games.game import Game, Metrics
from som_agents.games.spaces import Choice, listed, show
from som_agents.games.view import Event, View

_CLASSICS: dict[str, tuple[list[str], list[list[float]]]] = {
    "prisoners-dilemma": (["C", "D"], [[3, 0], [5, 1]]),
    "stag-hunt": (["stag", "hare"], [[4, 0], [3, 2]]),
    "chicken": (["swerve", "dare"], [[3, 1], [4, 0]]),
}
_MOST_MOVES, _MOST_OUTCOMES_TOLD = 50, 27


def _quoted(moves: Any) -> Any:
    """A shell takes the quotes out of moves=["high","low"]."""
    if isinstance(moves, str):
        return json.loads(re.sub(r"[^\[\],\s][^\[\],]*", lambda name: json.dumps(name[0].strip()), moves))
    return moves


class Matrix(Game):
    """A table of payoffs for two players, played again and again.

    Args:
        seats: Always 2.
        game: A classic table, in place of `payoffs`.
        payoffs: A row for each move of the first player, and a column for each of the second's. An entry is the pair
            of their payoffs, or in a symmetric game the row player's alone.
        moves: The names of the moves: one list for both players, or a list for each.
        rounds: How often it is played.
        noise: The chance that a move comes out as another.

    Example:
        >>> game = Matrix(payoffs=[[2, 0], [3, 1]], moves=["high", "low"])
        >>> game.step({"P1": "low", "P2": "high"})[-1]["result"]
        'Paid: P1 3, P2 0.'
    """

    name = "matrix"
    game: Literal["prisoners-dilemma", "stag-hunt", "chicken"] = "prisoners-dilemma"
    payoffs: list[list[float | list[float]]] | None = None
    moves: Annotated[list[str] | list[list[str]] | None, BeforeValidator(_quoted)] = None
    rounds: Rounds = 200
    noise: Share = 0.0

    def start(self) -> None:
        if self.seats != 2:
            raise BadInput(f"{self.name} has two seats, not {self.seats}.")
        if self.payoffs is not None and self.game != Matrix.game:
            raise BadInput(f"{self.name} takes either game={self.game} or payoffs, not both.")
        self.table = _table(self.payoffs if self.payoffs is not None else _CLASSICS[self.game][1])
        self.names = self._names(len(self.table), len(self.table[0]))
        self.scores = dict.fromkeys(self.players, 0.0)
        slips = f" With a chance of {self.noise:.0%}, a move comes out as another." if self.noise else ""
        table = matrix_in_words(self.names, self.table) or f"By P1's move, then P2's, the payoffs are {self.table}."
        self._rules = f"P1 and P2 choose at the same time, for {self.rounds} rounds. {table}{slips} Earn all you can."

    def rules(self) -> str:
        return self._rules

    def to_move(self) -> list[str]:
        return self.players if self.round <= self.rounds else []

    def legal(self, player: str) -> Choice:
        return Choice(self.names[self.players.index(player)], name="move")

    def situation(self) -> str:
        stand = f"Round {self.round} of {self.rounds}." if self.to_move() else "The game is over."
        return f"{stand} Scores: {listed(self.scores)}."

    def public_options(self) -> dict[str, Any]:
        return {"moves": self.names, "payoffs": self.table, "rounds": self.rounds, "noise": self.noise}

    def step(self, actions: Mapping[str, Any]) -> list[Event]:
        """Play one move for each player, each of which may slip."""
        played = dict(actions)
        if set(actions) == set(self.to_move()) and all(self.legal(p).allows(actions[p]) for p in actions):
            for player, names in zip(self.to_move(), self.names, strict=False):
                if self.rng.random() < self.noise and len(names) > 1:
                    played[player] = self.rng.choice([name for name in names if name != actions[player]])
        return super().step(played)

    def resolve(self, actions: dict[str, Any]) -> str:
        row, column = (names.index(actions[player]) for player, names in zip(self.players, self.names, strict=True))
        paid = dict(zip(self.players, self.table[row][column], strict=True))
        self.scores = {player: score + paid[player] for player, score in self.scores.items()}
        self.round += 1
        return f"Paid: {listed(paid)}."

    def metrics(self, player: str) -> Metrics:
        return {"score_per_round": self.scores[player] / self.rounds, "return": self.scores[player]}

    @classmethod
    def payoff(cls, view: View, action: Any, rivals: Mapping[str, Any]) -> float:
        return PayoffMatrix.payoff(view, action, rivals)

    def _names(self, rows: int, columns: int) -> list[list[str]]:
        given: Any = self.moves if self.moves is not None or self.payoffs is not None else _CLASSICS[self.game][0]
        if given is None:
            return [[f"move {number + 1}" for number in range(count)] for count in (rows, columns)]
        names: list[list[str]] = given if given and isinstance(given[0], list) else [given, given]
        if [len(each) for each in names] != [rows, columns] or any(len(set(each)) < len(each) for each in names):
            raise BadInput(f"{self.name} needs {rows} different moves for P1 and {columns} for P2, not {given}.")
        return names


class PayoffMatrix(Game):
    """Never played: a view names it to offer a payoff, which is that of the coming round alone.

    The view's options hold "moves", a list for each seat, and "payoffs", by each seat's move and then by seat.
    """

    name = "payoff-matrix"

    @classmethod
    def payoff(cls, view: View, action: Any, rivals: Mapping[str, Any]) -> float:
        played, entry = {**rivals, view.seat: action}, view["options"]["payoffs"]
        for player, moves in zip(view.players, view["options"]["moves"], strict=True):
            if played[player] not in moves:
                return 0.0  # A forecast of a move that does not exist favours no action.
            entry = entry[moves.index(played[player])]
        return float(entry[list(view.players).index(view.seat)])

    @classmethod
    def payoffs(cls, view: View, actions: Sequence[Any], rivals: Mapping[str, Sequence[Any]]) -> NDArray[np.float64]:
        scenarios = list(zip(*rivals.values(), strict=True))
        columns = {
            scenario: [cls.payoff(view, action, dict(zip(rivals, scenario, strict=True))) for action in actions]
            for scenario in set(scenarios)
        }
        return np.array([columns[scenario] for scenario in scenarios], dtype=float).T


def matrix_in_words(moves: list[list[str]], payoffs: list[Any]) -> str:
    """Every outcome, if there are few enough to read."""
    outcomes = np.reshape(payoffs, (-1, len(moves))).tolist()
    if len(outcomes) > _MOST_OUTCOMES_TOLD:
        return ""
    lines = (f"{show(played)} pays {show(paid)}" for played, paid in zip(product(*moves), outcomes, strict=True))
    return f"In seat order: {'; '.join(lines)}."


def _table(payoffs: list[Any]) -> list[Any]:
    try:
        table = np.array(payoffs, dtype=float)
    except ValueError:
        table = np.zeros(0)
    if table.ndim == 2 and table.shape[0] == table.shape[1]:
        table = np.stack([table, table.T], axis=2)
    if table.ndim != 3 or table.shape[2] != 2 or not 0 < max(table.shape) <= _MOST_MOVES:
        raise BadInput(
            "matrix needs payoffs such as [[3,0],[5,1]] for a symmetric game, or [[[3,3],[0,5]],[[5,0],[1,1]]] for "
            f"any: rows of equal length, and at most {_MOST_MOVES} moves for each player."
        )
    return list(table.tolist())
