"""Past actions in columns, and what came before each of them.

`Lookback` is the only way from a row to other rows, and it reaches earlier rounds only. So no forecast
can see the action that it predicts, or anything else from that round.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.spaces import is_number, show
from som_agents.opponents.learned.format import Layout, Row, TraitLayout, name_key, variable_kinds

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Column = NDArray[Any]
"""Numbers with NaN for a gap, or labels (as objects) with "" for one."""

WINDOW = 12
"""How many of an actor's own earlier actions are read."""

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
    def of(cls, rows: Sequence[Row], layout: Layout | TraitLayout) -> "Moves":
        """With the variables that the layout reads."""
        given = [{name_key(name): value for name, value in row["variables"].items()} for row in rows]
        return cls(
            np.array([row["episode"] for row in rows], dtype=object),
            np.array([row["round"] for row in rows], dtype=float),
            _column([row["player"] for row in rows], numeric=False),
            _column([row["action"] for row in rows], numeric=not layout.get("options")),
            {name: _column([v.get(name) for v in given], kind) for name, kind in variable_kinds(layout).items()},
        )

    def __len__(self) -> int:
        return len(self.round)

    def __getitem__(self, rows: Indices) -> "Moves":
        variables = {name: column[rows] for name, column in self.variables.items()}
        return Moves(self.episode[rows], self.round[rows], self.player[rows], self.action[rows], variables)

    def __add__(self, later: "Moves") -> "Moves":
        parts = {name: np.append(vars(self)[name], part) for name, part in vars(later).items() if name != "variables"}
        return Moves(**parts, variables={n: np.append(self.variables[n], c) for n, c in later.variables.items()})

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


def _column(values: Sequence[Any], numeric: bool) -> Column:
    if numeric:
        return np.array([v if is_number(v) or isinstance(v, bool) else np.nan for v in values], dtype=float)
    return np.array([label_key(value) for value in values], dtype=object)


def joined(*parts: Column) -> Indices:
    """A number for each combination of these numbers, in their order."""
    order = np.lexsort(parts[::-1])
    keys = np.zeros(len(order), dtype=np.intp)
    keys[order[1:]] = np.any([part[order[1:]] != part[order[:-1]] for part in parts], axis=0).cumsum()
    return keys


def at(column: Column, rows: Indices) -> Column:
    """The column's values in these rows, and a gap for the row -1."""
    return np.where(rows >= 0, column[rows], np.nan if is_numeric(column) else "")


def ratio(top: Any, bottom: Any) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


class Lookback:
    """Finds earlier rows. Episodes follow each other as their first rows do, or in `calendar` time run side by side."""

    def __init__(self, moves: Moves, *, calendar: bool = False) -> None:
        self.moves, self.episode, self.player = moves, codes(moves.episode), codes(moves.player)
        self.seat, self.period = joined(self.episode, self.player), joined(self.episode, moves.round)
        self.calendar, self.time = calendar, joined(moves.round) if calendar else self.period
        self.previous = self.own(np.arange(len(moves)), 1)[:, 0]
        """For each row, its actor's last action in the episode, or -1."""

    def earlier(self, keys: Indices, rows: Indices, count: int, among: Column | None = None) -> Indices:
        """For each row, the last `count` earlier ones with its key, latest first, and then -1. By default, actions."""
        offered, stamps = np.flatnonzero(self.moves.acted if among is None else among), keys * len(keys) + self.time
        order = offered[np.argsort(stamps[offered], kind="stable")]
        first, end = np.searchsorted(stamps[order], [keys[rows] * len(keys), stamps[rows]])
        places = end[:, None] - 1 - np.arange(count)
        return np.append(order, -1)[np.where(places >= first[:, None], places, -1)]

    def own(self, rows: Indices, count: int = WINDOW) -> Indices:
        """The actor's last actions in the episode."""
        return self.earlier(self.seat, rows, count)

    def periods(self, rows: Indices, count: int, among: Column) -> Indices:
        """One row of each of the episode's last periods, among these rows."""
        offered = np.flatnonzero(among)
        firsts = offered[np.unique(self.period[offered], return_index=True)[1]]
        return self.earlier(self.episode, rows, count, np.isin(np.arange(len(among)), firsts))

    def mean_before(self, values: Column, rows: Indices, back: int = 1, *, others: bool = True) -> Floats:
        """The mean over the actions, or over the others', in the period that lies `back` before each row's."""
        acted, own = self.moves.acted, self.own(rows)
        before = self.periods(rows, back, acted)[:, -1]
        is_own = (own >= 0) & (self.period[own] == self.period[before, None]) & others
        total, count = (
            np.bincount(self.period, np.where(acted, each, 0))[self.period[before]] - (each[own] * is_own).sum(axis=1)
            for each in (np.nan_to_num(values), np.ones(len(acted)))
        )
        return ratio(total, count * (before >= 0))
