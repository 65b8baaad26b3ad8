"""Past actions in columns, and what came before each of them.

`Lookback` is the only way from a row to other rows, and it reaches earlier rounds only. So no equation
can see the action that it predicts, or anything else from that round.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.spaces import is_number, show
from som_agents.opponents.learned.format import Row, name_key

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Column = NDArray[Any]
"""Numbers with NaN for a gap, or labels (as objects) with "" for one."""

WINDOW = 12
"""How many of a player's own earlier actions count."""

_SYNONYMS = {"true": "yes", "false": "no"}


def label_key(value: Any) -> str:
    """A player's or an option's name, whatever its letter case and spacing."""
    text = "" if value is None else " ".join(unicodedata.normalize("NFKC", show(value)).casefold().split())
    return _SYNONYMS.get(text, text)


@dataclass(frozen=True)
class Moves:
    """One row for each action, in any order."""

    episode: Column
    round: Floats
    player: Column
    action: Column
    variables: dict[str, Column]

    @classmethod
    def of(cls, rows: Sequence[Row], numeric: Mapping[str, bool], *, choice: bool) -> "Moves":
        """`numeric` names the variables to keep, and says which are numbers."""
        given = [{name_key(name): value for name, value in row["variables"].items()} for row in rows]
        return cls(
            np.array([row["episode"] for row in rows], dtype=object),
            np.array([row["round"] for row in rows], dtype=float),
            _column([row["player"] for row in rows], numeric=False),
            _column([row["action"] for row in rows], numeric=not choice),
            {name: _column([values.get(name) for values in given], numeric=kind) for name, kind in numeric.items()},
        )

    def __len__(self) -> int:
        return len(self.round)

    def __getitem__(self, rows: Indices) -> "Moves":
        variables = {name: column[rows] for name, column in self.variables.items()}
        return Moves(self.episode[rows], self.round[rows], self.player[rows], self.action[rows], variables)

    def __add__(self, later: "Moves") -> "Moves":
        return Moves(
            np.concatenate([self.episode, later.episode]),
            np.concatenate([self.round, later.round]),
            np.concatenate([self.player, later.player]),
            np.concatenate([self.action, later.action]),
            {name: np.concatenate([self.variables[name], column]) for name, column in later.variables.items()},
        )

    @property
    def acted(self) -> NDArray[np.bool_]:
        return is_filled(self.action)


def is_numeric(column: Column) -> bool:
    return bool(column.dtype != object)


def is_filled(column: Column) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(column) if is_numeric(column) else column != "")


def codes(column: Column) -> Indices:
    """Equal values get equal numbers, in the order of their first rows."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], dtype=np.intp)


def _column(values: Sequence[Any], *, numeric: bool) -> Column:
    if numeric:
        return np.array([v if is_number(v) or isinstance(v, bool) else np.nan for v in values], dtype=float)
    return np.array([label_key(value) for value in values], dtype=object)


class Lookback:
    """Finds the actions of a row's episode that were taken in earlier rounds."""

    def __init__(self, moves: Moves) -> None:
        self.moves = moves
        self._episode = codes(moves.episode)
        self._seat = codes(self._episode * len(moves) + codes(moves.player))
        self._time = np.unique(moves.round, return_inverse=True)[1]
        self._acted = np.flatnonzero(moves.acted)

    def own(self, rows: Indices, count: int = WINDOW) -> Indices:
        """For each row, the rows of its player's last `count` actions, latest first, and then -1."""
        size, (keys, order) = len(self.moves), self._by_seat
        first = np.searchsorted(keys[order], self._seat[rows] * size)
        places = np.searchsorted(keys[order], keys[rows])[:, None] - 1 - np.arange(count)
        return np.append(order, -1)[np.where(places >= first[:, None], places, -1)]

    @cached_property
    def _by_seat(self) -> tuple[Indices, Indices]:
        keys = self._seat * len(self.moves) + self._time
        return keys, self._acted[np.argsort(keys[self._acted], kind="stable")]

    @cached_property
    def _by_round(self) -> tuple[Indices, ...]:
        size = len(self.moves)
        keys = self._episode * size + self._time
        rounds, member = np.unique(keys[self._acted], return_inverse=True)
        return keys, rounds, member, *np.unique(member * size + self._seat[self._acted], return_inverse=True)

    def round_before(self, rows: Indices, back: int = 1) -> "EarlierRound":
        """The round that lies `back` before each row's, among those in which anyone acted."""
        size, acted, (keys, rounds, member, turns, turn) = len(self.moves), self._acted, self._by_round
        places = np.searchsorted(rounds, keys[rows]) - back
        places[places < np.searchsorted(rounds, self._episode[rows] * size)] = -1
        wanted = places * size + self._seat[rows]
        own = np.searchsorted(turns, wanted)
        own[np.append(turns, -1)[own] != wanted] = -1
        return EarlierRound(acted, member, places, turn, own)


@dataclass(frozen=True)
class EarlierRound:
    """Summarises values, given for all the moves, over one round for each row. The place -1 finds no value."""

    acted: Indices
    round_of_action: Indices
    round_of_row: Indices
    turn_of_action: Indices
    """A turn is what one player did in one round."""
    turn_of_row: Indices

    def mean(self, values: Column, *, others_only: bool = False) -> Floats:
        def total(weights: Column | None) -> Any:
            size = len(self.acted) + 1
            found = np.bincount(self.round_of_action, weights, minlength=size)[self.round_of_row]
            return found - others_only * np.bincount(self.turn_of_action, weights, minlength=size)[self.turn_of_row]

        return ratio(total(values[self.acted]), total(None))

    def extreme(self, values: Floats, pick: np.ufunc) -> Floats:
        found = np.full(len(self.acted) + 1, np.nan)
        pick.at(found, self.round_of_action, values[self.acted])
        return found[self.round_of_row]


def ratio(top: Any, bottom: Any) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))
