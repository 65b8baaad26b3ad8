"""Picks the rows that show an actor's reaction to each change of a scenario, and gives the verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from som_agents.logs.notices import notice
from som_agents.opponents.learned import forecasting, reactions
from som_agents.opponents.learned.features import (
    HISTORY,
    LAGS,
    SEASON,
    Table,
    lag_name,
    lagged,
    modelled,
    options_of,
    table_of,
)
from som_agents.opponents.learned.history import Column, Floats, Indices, Moves, is_numeric
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.learned.reactions import Evidence, Response

_ROWS_OF_ITS_OWN, _ROWS_TO_POOL, _LONG_SERIES, _MOST_ROWS, _FEWEST_CHANGES = 30, 100, 15, 2000, 3
_TWINS, _HALF = 0.985, 0.5


@dataclass(frozen=True)
class Change:
    name: str
    given: Any
    before: Column
    after: Column
    """With `before`, the input's value for each actor."""
    is_actor: bool = False

    @property
    def is_number(self) -> bool:
        return is_numeric(self.before) and not np.isnan(self.before).all()


@dataclass(frozen=True)
class Reaction:
    verdict: Any
    change: Floats
    margin: Floats
    option: int = 0
    cause: str = ""


class _UnanswerableError(Exception):
    """Its message completes "cannot tell, as"."""


class Responses:
    def __init__(self, learned: Learned, past: Moves, future: Moves) -> None:
        self._learned, self._episode, self._players = learned, future.episode[0], [*dict.fromkeys(future.player)]
        self._layout = learned["equation"]["layout"]
        self._lookback = forecasting.lookback_for(self._layout, past)
        self._actions = modelled(self._lookback, self._layout)

    @cached_property
    def _table(self) -> Table:
        return table_of(self._lookback, np.arange(len(self._actions)), {**self._layout, "patterns": False})

    def of(self, place: int, changes: list[Change], level: Floats) -> Reaction:
        """`level` is the actor's baseline in each period. Of a choice, the option whose chance rises most is given."""
        # A reaction may begin only after the periods that are asked for.
        periods, horizon, player = len(level), max(len(level), len(LAGS)), self._players[place]
        if not changes:
            return Reaction("unchanged", np.zeros(periods), np.zeros(periods), int(level.sum(axis=0).argmax()))
        for change in (change for change in changes if change.is_actor and change.name == player):
            after = forecasting.action_table(self._layout, change.after[:1])[0]
            return Reaction("is set", (after - level)[:, after.argmax()], np.zeros(periods), int(after.argmax()))
        options: list[Any] = options_of(self._layout) or [None]
        try:
            found = [[self._response(place, change, option, horizon) for change in changes] for option in options]
        except _UnanswerableError as error:
            return Reaction("cannot tell", *np.full((2, periods), np.nan), int(level.sum(axis=0).argmax()), str(error))
        real = np.array([sum(each.change for each, _ in parts) for parts in found])
        option = int((real.sum(axis=1) + 1e-6 * level.sum(axis=0)).argmax())
        margin = np.hypot.reduce([each.margin for each, _ in found[option]])
        if real[option].any():
            return Reaction("reacts" if real[option, :periods].any() else "reacts later", real[option], margin, option)
        if all(each.margin[: len(LAGS)].max() <= _HALF * size for each, size in found[option]):
            return Reaction("does not react", real[option], margin, option)
        cause = "the log shows no clear reaction, but is too short or too noisy to rule out a large one"
        return Reaction("cannot tell", real[option], margin, option, cause)

    def _response(self, place: int, change: Change, option: str | None, periods: int) -> tuple[Response, float]:
        """The response to this change, and the size of one that would match it in full."""
        player, table, per, report = self._players[place], self._table, self._layout.get("per"), self._learned["report"]
        if change.name in (*report["unused"], *self._layout["texts"]):
            cause = "never varied in the log" if change.name in report.get("constant", ()) else "is no number or label"
            raise _UnanswerableError(f"{change.name} {cause}")
        before, after, rows = change.before[place], change.after[place], self._rows(player, change)
        step = after - before if change.is_number else float(after != before)
        actions = (self._actions if option is None else (self._actions == option) * 1.0)[rows]
        if change.name == per:
            return Response(np.full(periods, np.nanmedian(actions) * step), np.zeros(periods)), 0
        is_pooled = (table.players[rows] != player).any()
        # One member of a group moves the others' mean by this share.
        share = 1 / max(len(self._players) - 1, 1) if is_pooled and change.is_actor else 1.0
        lags = (
            np.column_stack([x if change.is_number else x == after for x in self._lags(change, rows, is_pooled)]) * 1.0
        )
        if change.is_number and not option and min(np.nanmin(lags[:, 1], initial=before), actions.min(initial=1)) > 0:
            matched = actions[-_LONG_SERIES:].mean() / before
        else:
            matched = (_HALF if option else actions.std()) / (np.nanstd(lags[:, 1]) or 1)
        step *= table.columns[per][table.players == player][-1] if per and not change.is_actor else 1
        if stored := self._learned.get("reactions", {}).get(player, {}).get(change.name):
            slopes, errors, own = map(np.array, stored)
            found = Response(reactions.path(own[1:], slopes, periods), 2 * errors[np.arange(periods).clip(max=3)])
        else:
            self._check(change, rows, lags[:, 1], after)
            tests = max(len(options_of(self._layout)) - 1, 1)
            found = reactions.response(self._evidence(change, rows, actions, lags, option), periods, 1 - share, tests)
        if is_pooled:
            notice("Actors with few rows of their own are given the reaction that all actors show together.")
        return Response(step * found.change, abs(step) * found.margin), abs(step) * matched * share

    def _rows(self, player: str, change: Change) -> Indices:
        """Its rows for this product, or in all episodes, or everyone's where most actors have only a few."""
        moves, history, rows = self._lookback.moves, self._table.columns[HISTORY], self._table.players == player
        if change.is_actor:
            rows &= np.isin(moves.episode, moves.episode[moves.player == change.name])
        here = rows & (moves.episode == self._episode)
        is_crowd = len(rows) >= _ROWS_TO_POOL and np.median(np.bincount(self._lookback.player)) < _LONG_SERIES
        if "products" in self._layout and here.sum() >= _ROWS_OF_ITS_OWN:
            rows = here
        elif is_crowd and rows.sum() < _ROWS_OF_ITS_OWN:
            rows = history >= 0
        rows = next((some for least in (3, 1) if (some := rows & (history >= least)).sum() >= 0.75 * rows.sum()), rows)
        return np.flatnonzero(rows)[np.argsort(self._lookback.seat[rows], kind="stable")][-_MOST_ROWS:]

    def _lags(self, change: Change, rows: Indices, is_pooled: bool) -> list[Column]:
        """The input now and at each lag. One that cannot act is constant."""
        lookback, columns, blank = self._lookback, self._table.columns, np.zeros(len(rows), dtype=change.before.dtype)
        if change.is_actor and not is_pooled:
            theirs = lookback.earlier(lookback.episode, rows, 3, lookback.moves.player == change.name)
            return [blank, *lagged(self._actions, theirs)]
        action = "mean_" * change.is_number + lag_name(self._layout).removeprefix(LAGS[1])
        names = (f"others_{lag}{action}" if change.is_actor else lag + change.name for lag in LAGS)
        return [columns[name][rows] if name in columns else blank for name in names]

    def _evidence(self, change: Change, rows: Indices, actions: Floats, lags: Floats, option: str | None) -> Evidence:
        table, seats = self._table[rows], self._lookback.seat[rows]
        own = [table.columns[lag_name(self._layout, back) + f" = {option}" * bool(option)] for back in (1, 2, 3)]
        nodes, controls = self._lookback.moves.variables.keys() - {change.name}, [np.zeros(len(rows))]
        for name, column in table.columns.items():
            is_observed = table.origins[name].node in nodes and not table.origins[name].is_level
            controls += [column] * (is_numeric(column) and (is_observed or name == SEASON))
        series = np.where(np.bincount(seats)[seats] >= _LONG_SERIES, seats, -1)
        return Evidence(actions, np.column_stack(own), lags, np.column_stack(controls), series)

    def _check(self, change: Change, rows: Indices, seen: Floats, after: Any) -> None:
        name, known = change.name, seen[~np.isnan(seen)]
        if len(known) < reactions.FEWEST_ROWS:
            raise _UnanswerableError(f"the log has under {reactions.FEWEST_ROWS} rows for it with {name}")
        if np.count_nonzero(np.diff(known)) < _FEWEST_CHANGES:
            raise _UnanswerableError(f"{name} changed fewer than {_FEWEST_CHANGES} times in its rows")
        for other in sorted({*self._layout["numbers"]} - {name}) if change.is_number else ():
            if _move_together(seen, self._table.columns[LAGS[1] + other][rows]):
                raise _UnanswerableError(f"{name} always moved with {other}, so their effects cannot be told apart")
        if change.is_number and not change.is_actor and not known.min() <= after <= known.max():
            notice(f"{name} = {after:.6g} is outside what was seen, {known.min():.6g} to {known.max():.6g}.")


def _move_together(first: Floats, second: Floats) -> bool:
    """In their levels and in their steps: two that only share a trend can be told apart."""
    both = np.array([first, second])[:, ~np.isnan(first + second)]
    pairs = (both, np.diff(both))
    return both.shape[1] > 3 and all(np.ptp(p, axis=1).all() and abs(np.corrcoef(p)[0, 1]) > _TWINS for p in pairs)
