"""Picks the rows that show an actor's reaction to each change of a scenario, and gives the verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.logs.notices import notice
from som_agents.opponents.learned import forecasting, reactions
from som_agents.opponents.learned.features import HISTORY, LAGS, SEASON, lag_name, lagged, modelled, table_of
from som_agents.opponents.learned.history import Column, Floats, Indices, Moves, is_numeric, label_key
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
    def __init__(self, learned: Learned, past: Moves, episode: str, players: list[str]) -> None:
        self._learned, self._episode, self._players = learned, episode, players
        self._layout = layout = learned["equation"]["layout"]
        self._lookback = forecasting.lookback_for(layout, past)
        self._table = table_of(self._lookback, np.arange(len(past)), {**layout, "patterns": False})
        self._actions = modelled(self._lookback, layout)

    def of(self, place: int, changes: list[Change], level: Floats) -> Reaction:
        """`level` is the actor's baseline in each period. Of a choice, the option whose chance rises most is given."""
        # A reaction may begin only after the periods that are asked for.
        periods, horizon, player = len(level), max(len(level), len(LAGS)), self._players[place]
        for change in (change for change in changes if change.is_actor and change.name == player):
            after = forecasting.action_table(self._layout, change.after[:1])[0]
            return Reaction("is set", (after - level)[:, after.argmax()], np.zeros(periods), int(after.argmax()))
        options = [*map(label_key, self._layout["options"] or [])]
        try:
            found = [
                [self._response(place, change, option, horizon) for change in changes] for option in options or [None]
            ]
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
        player, table, per = self._players[place], self._table, self._layout.get("per")
        if change.name in (*self._learned["report"]["unused"], *self._layout["texts"]):
            is_constant = change.name in self._learned["report"].get("constant", ())
            raise _UnanswerableError(
                f"{change.name} {'never varied in the log' if is_constant else 'is not read as a number or a label'}"
            )
        before, after, rows = change.before[place], change.after[place], self._rows(player, change)
        step = after - before if change.is_number else float(after != before)
        actions = self._actions if option is None else (self._actions == option) * 1.0
        latest = np.flatnonzero(table.players == player)[-1]
        unit = table.columns[per][latest] if per else 1.0
        if change.name == per:
            return Response(np.full(periods, np.nanmedian(actions[rows]) * step), np.zeros(periods)), 0
        is_pooled = (table.players[rows] != player).any()
        lags, share = self._lags(change, rows, is_pooled)
        lags = np.column_stack([each if change.is_number else each == after for each in lags]).astype(float)
        size = self._size(change, actions[rows], lags[:, 1], before, step, option) * unit
        step *= 1 if change.is_actor else unit
        if stored := self._learned.get("reactions", {}).get(player, {}).get(change.name):
            slopes, errors, own = map(np.array, stored)
            margin = 2 * abs(step) * errors[np.arange(periods).clip(max=3)]
            return Response(step * reactions.path(own[1:], slopes, periods), margin), size
        self._check(change, rows, lags[:, 1], after)
        own = np.column_stack(
            [table.columns[lag_name(self._layout, back) + f" = {option}" * bool(option)][rows] for back in (1, 2, 3)]
        )
        others = [
            name
            for name, o in table.origins.items()
            if o.node in self._lookback.moves.variables and o.node != change.name and not o.is_level
        ]
        controls = [
            table.columns[name][rows]
            for name in (*others, SEASON)
            if name in table.columns and is_numeric(table.columns[name])
        ]
        seats = self._lookback.seat[rows]
        series = seats * (np.bincount(seats)[seats] >= _LONG_SERIES) - (np.bincount(seats)[seats] < _LONG_SERIES)
        evidence = Evidence(actions[rows], own, lags, np.column_stack([np.zeros(len(rows)), *controls]), series)
        found = reactions.response(
            evidence, periods, echo=1 - share, tests=max(len(self._layout["options"] or []) - 1, 1)
        )
        if found is None:
            raise _UnanswerableError(f"the log has too few rows for it with {change.name}")
        if is_pooled:
            notice("Actors with few rows of their own are given the reaction that all actors show together.")
        return Response(step * found.change, abs(step) * found.margin), size * share

    def _rows(self, player: str, change: Change) -> Indices:
        """Its rows for this product, or in all episodes, or else everyone's."""
        table, moves, history = self._table, self._lookback.moves, self._table.columns[HISTORY]
        own = table.players == player
        if change.is_actor:
            own &= np.isin(moves.episode, moves.episode[moves.player == change.name])
        here = own & (moves.episode == self._episode) & self._layout.get("calendar", False)
        rows = next((rows for rows in (here, own) if rows.sum() >= _ROWS_OF_ITS_OWN), None)
        if rows is None:
            is_crowd = (
                len(table) >= _ROWS_TO_POOL
                and np.median(np.unique(self._lookback.player, return_counts=True)[1]) < _LONG_SERIES
            )
            rows = history >= 0 if is_crowd else own
        rows = next((some for least in (3, 1) if (some := rows & (history >= least)).sum() >= 0.75 * rows.sum()), rows)
        return np.flatnonzero(rows)[np.argsort(self._lookback.seat[rows], kind="stable")][-_MOST_ROWS:]

    def _lags(self, change: Change, rows: Indices, is_pooled: bool) -> tuple[list[Column], float]:
        """The input at each lag, and the share of it that the change is of. One that cannot act is constant."""
        columns, moves, share = self._table.columns, self._lookback.moves, 1.0
        if not change.is_actor:
            lags = [columns[name][rows] if (name := lag + change.name) in columns else None for lag in LAGS]
        elif is_pooled:
            name = lag_name(self._layout).removeprefix(LAGS[1])
            lags = [None, *(columns[f"others_{lag}{'mean_' * change.is_number}{name}"][rows] for lag in LAGS[1:])]
            share = 1 / max(len(self._players) - 1, 1)
        else:
            lags = [
                None,
                *lagged(
                    self._actions, self._lookback.earlier(self._lookback.episode, rows, 3, moves.player == change.name)
                ),
            ]
        return [np.zeros(len(rows), dtype=change.before.dtype) if each is None else each for each in lags], share

    def _size(
        self, change: Change, actions: Floats, seen: Floats, before: Any, step: float, option: str | None
    ) -> float:
        """A change in the same proportion if both are positive amounts, else by as many standard deviations."""
        if (
            not option
            and change.is_number
            and np.nanmin(seen, initial=1) > 0
            and actions.min(initial=1) > 0
            and before > 0
        ):
            return float(abs(step / before) * actions[-_LONG_SERIES:].mean())
        return float(abs(step) / (np.nanstd(seen) or 1) * (_HALF if option else actions.std()))

    def _check(self, change: Change, rows: Indices, seen: Floats, after: Any) -> None:
        name, known = change.name, seen[~np.isnan(seen)]
        if len(known) and not np.ptp(known):
            raise _UnanswerableError(f"{name} never varied in its rows")
        for other in self._layout["numbers"] if change.is_number else ():
            both = np.array([seen, self._table.columns[LAGS[1] + other][rows]])
            both = both[:, ~np.isnan(both).any(axis=0)]
            # Two that only share a trend can be told apart by their steps.
            if (
                other != name
                and both.shape[1] > 3
                and all(
                    np.ptp(pair, axis=1).all() and abs(np.corrcoef(pair)[0, 1]) > _TWINS
                    for pair in (both, np.diff(both))
                )
            ):
                raise _UnanswerableError(f"{name} always moved with {other}, so their effects cannot be told apart")
        if np.count_nonzero(np.diff(known)) < _FEWEST_CHANGES:
            raise _UnanswerableError(f"{name} changed fewer than {_FEWEST_CHANGES} times in its rows")
        if change.is_number and not change.is_actor and not known.min() <= after <= known.max():
            notice(f"{name} = {after:.6g} is outside what was seen, {known.min():.6g} to {known.max():.6g}.")
