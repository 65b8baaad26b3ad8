"""How an actor responds to a lasting change in an input, estimated and tested apart from any forecast.

The action is regressed on the input over four periods, on its own earlier values and on other inputs: an
error-correction model, written in levels. Series that wander, or seldom move, fool the usual F test, so the input
must also beat copies of itself that are shifted in time.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from som_agents.logs.notices import notice
from som_agents.opponents.learned.features import HISTORY, LAGS, SEASON, Features, Table, action_table, lag_name, lagged
from som_agents.opponents.learned.history import Column, Floats, Indices, Moves, is_numeric
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.learned.regression import chosen_terms, robust_line, standardised

# This nominal level keeps false reactions under 5% on random walks, over all the tests that are tried.
_LEVEL, _SHIFTS, _SHIFTS_AHEAD, _NEAREST_SHIFT, _DRAWS = 0.002, 100, 0.04, 5, 200
_FEWEST_ROWS, _FEWEST_CHANGES, _ROWS_OF_ITS_OWN, _ROWS_TO_POOL, _LONG_SERIES, _MOST_ROWS = 14, 3, 30, 100, 15, 2000
_TWINS, _HALF = 0.985, 0.5
# The regression's columns are the own action at three lags, the input now and at three lags, and then the controls.
_OWN, _INPUT, _CORE = slice(3), slice(3, 7), slice(7)
_SURCHARGES = np.array([-3.4, -1.4, -1.4, 0.6, -3.4, -3.4, -3.4])
"""On the evidence that each of these needs. A reaction within the same period is the least plausible."""


class Change(NamedTuple):
    name: str
    given: Any
    before: Column
    after: Column
    """With `before`, the input's value for each actor."""
    is_actor: bool = False

    @property
    def is_number(self) -> bool:
        return is_numeric(self.before) and not np.isnan(self.before).all()


class Reaction(NamedTuple):
    verdict: Any
    change: Floats
    margin: Floats
    """Of the 95% interval. With no reaction, the largest one that the log could have missed."""
    option: int
    cause: str = ""


class _UnanswerableError(Exception):
    """Its message completes "cannot tell, as"."""


class Reactions(Features):
    """Picks the rows that show each of the `players`' reactions in an episode, and gives the verdict."""

    def __init__(self, learned: Learned, past: Moves, episode: str, players: list[str]) -> None:
        super().__init__({**learned["equation"]["layout"], "patterns": False}, past)
        self._learned, self._is_here, self._players = learned, past.episode == episode, players

    @cached_property
    def _table(self) -> Table:
        return self.table(np.arange(len(self.moves)))

    def of(self, player: str, changes: list[Change], level: Floats) -> Reaction:
        """`level` is the actor's baseline in each period. Of a choice, the option whose chance rises most is given."""
        periods, likeliest = len(level), int(level.sum(axis=0).argmax())
        if not changes:
            return Reaction("unchanged", np.zeros(periods), np.zeros(periods), likeliest)
        for change in (change for change in changes if change.is_actor and change.name == player):
            after = action_table(self.layout, change.after[:1])[0]
            return Reaction("is set", (after - level)[:, after.argmax()], np.zeros(periods), int(after.argmax()))
        try:
            # A reaction may begin only after the periods that are asked for.
            horizon, options = max(periods, len(LAGS)), self.options or [""]
            found = np.array([[self._response(player, c, option, horizon) for c in changes] for option in options])
        except _UnanswerableError as error:
            return Reaction("cannot tell", np.full(periods, np.nan), np.full(periods, np.nan), likeliest, str(error))
        option = int((found[:, :, 0].sum(axis=(1, 2)) + 1e-6 * level.sum(axis=0)).argmax())
        effects, margins, matched = found[option].swapaxes(0, 1)
        total, margin = effects.sum(axis=0)[:periods], np.hypot.reduce(margins)[:periods]
        if effects.any():
            return Reaction("reacts" if total.any() else "reacts later", total, margin, option)
        if (margins <= _HALF * matched)[:, : len(LAGS)].all():
            return Reaction("does not react", total, margin, option)
        cause = "the log shows no clear reaction, but is too short or too noisy to rule out a large one"
        return Reaction("cannot tell", total, margin, option, cause)

    def _response(self, player: str, change: Change, option: str, periods: int) -> list[Floats]:
        """For each period: the response, its margin, and the size of one that would match the change in full."""
        table, per, report = self._table, self.layout.get("per"), self._learned["report"]
        if change.name in (*report["unused"], *self.layout["texts"]):
            cause = "never varied in the log" if change.name in report.get("constant", ()) else "is no number or label"
            raise _UnanswerableError(f"{change.name} {cause}")
        place, rows = self._players.index(player), self._rows(player, change)
        before, after = change.before[place], change.after[place]
        step = after - before if change.is_number else float(after != before)
        actions = 1.0 * (self.actions[rows] == option) if option else self.actions[rows]
        if change.name == per:
            return [np.full(periods, np.nanmedian(actions) * step), np.zeros(periods), np.zeros(periods)]
        step *= table.columns[per][table.players == player][-1] if per and not change.is_actor else 1
        is_pooled = (table.players[rows] != player).any()
        # One member of a group moves the others' mean by this share.
        share = 1 / max(len(self._players) - 1, 1) if is_pooled and change.is_actor else 1.0
        lags = np.column_stack([x if change.is_number else x == after for x in self._lags(change, rows, is_pooled)])
        if change.is_number and not option and min(np.nanmin(lags[:, 1], initial=before), actions.min(initial=1)) > 0:
            matched = actions[-_LONG_SERIES:].mean() / before
        else:
            matched = (_HALF if option else actions.std()) / (np.nanstd(lags[:, 1]) or 1)
        if stored := self._learned.get("reactions", {}).get(player, {}).get(change.name):
            slopes, errors, inertia = map(np.array, stored)
            effect, margin = _path(np.append(inertia[1:], slopes), periods), 2 * errors[np.arange(periods).clip(max=3)]
        else:
            self._check(change, rows, 1.0 * lags[:, 1], after)
            own = [table.columns[lag_name(self.layout, n) + (option and f" = {option}")][rows] for n in (1, 2, 3)]
            evidence, seats = np.column_stack([actions, *own, lags, *self._controls(change, rows)]), self.seat[rows]
            series = np.where(np.bincount(seats)[seats] >= _LONG_SERIES, seats, -1)
            effect, margin = response(evidence, series, periods, 1 - share, _LEVEL / max(len(self.options) - 1, 1))
        if is_pooled:
            notice("Actors with few rows of their own are given the reaction that all actors show together.")
        return [step * effect, abs(step) * margin, np.full(periods, abs(step) * matched * share)]

    def _rows(self, player: str, change: Change) -> Indices:
        """Its rows for this product, or in all episodes, or everyone's where most actors have only a few."""
        moves, history, rows = self.moves, self._table.columns[HISTORY], self._table.players == player
        if change.is_actor:
            rows &= np.isin(self.episode, self.episode[moves.player == change.name])
        is_crowd = len(rows) >= _ROWS_TO_POOL and np.median(np.bincount(self.player)) < _LONG_SERIES
        if "products" in self.layout and (rows & self._is_here).sum() >= _ROWS_OF_ITS_OWN:
            rows &= self._is_here
        elif is_crowd and rows.sum() < _ROWS_OF_ITS_OWN:
            rows = history >= 0
        rows = next((some for least in (3, 1) if (some := rows & (history >= least)).sum() >= 0.75 * rows.sum()), rows)
        return np.flatnonzero(rows)[np.argsort(self.seat[rows], kind="stable")][-_MOST_ROWS:]

    def _lags(self, change: Change, rows: Indices, is_pooled: bool) -> list[Column]:
        """The input now and at each lag. One that cannot act is constant."""
        columns, blank = self._table.columns, np.zeros(len(rows), dtype=change.before.dtype)
        if change.is_actor and not is_pooled:
            return [blank, *lagged(self.actions, self.earlier(self.episode, rows, 3, self.moves.player == change.name))]
        action = ("mean_" if change.is_number else "") + lag_name(self.layout, 0)
        names = (f"others_{lag}{action}" if change.is_actor else lag + change.name for lag in LAGS)
        return [columns[name][rows] if name in columns else blank for name in names]

    def _controls(self, change: Change, rows: Indices) -> list[Floats]:
        others, origins = self.moves.variables.keys() - {change.name}, self._table.origins.items()
        names = {name for name, origin in origins if origin.node in others and not origin.is_level} | {SEASON}
        return [column[rows] for name, column in self._table.columns.items() if name in names and is_numeric(column)]

    def _check(self, change: Change, rows: Indices, seen: Floats, after: Any) -> None:
        name, known = change.name, seen[~np.isnan(seen)]
        if len(known) < _FEWEST_ROWS:
            raise _UnanswerableError(f"the log has under {_FEWEST_ROWS} rows for it with {name}")
        if np.count_nonzero(np.diff(known)) < _FEWEST_CHANGES:
            raise _UnanswerableError(f"{name} changed fewer than {_FEWEST_CHANGES} times in its rows")
        for other in sorted({*self.layout["numbers"]} - {name}) if change.is_number else ():
            both = np.column_stack([seen, self._table.columns[LAGS[1] + other][rows]])
            # In their levels and in their steps: two that only share a trend can be told apart.
            if all(abs(standardised(each)[0].prod(axis=1).mean()) > _TWINS for each in (both, np.diff(both, axis=0))):
                raise _UnanswerableError(f"{name} always moved with {other}, so their effects cannot be told apart")
        if change.is_number and not change.is_actor and not known.min() <= after <= known.max():
            notice(f"{name} = {after:.6g} is outside what was seen, {known.min():.6g} to {known.max():.6g}.")


def response(evidence: Floats, series: Indices, periods: int, echo: float = 0, level: float = _LEVEL) -> list[Floats]:
    """To one more unit of the input, which is 0 unless the test finds a reaction, and its margin.

    `evidence` has the action and then the regression's columns, in their order in time. Each series has its own level.
    """
    moved, is_graded, table = evidence[:, 0] != evidence[:, 1], len({*evidence[:, 0]}) > 2, evidence.copy()
    for rows in (series == number for number in np.unique(series)):
        standard, _, scales = standardised(table[rows])
        # Products of different sizes count alike.
        table[rows] = standard * np.nan_to_num(scales, posinf=0) / np.nan_to_num(scales[0], posinf=1)
    sizes = np.abs(table[:, 1:]).max(axis=0) + 1e-300
    action, (core, controls) = table[:, 0], np.split(table[:, 1:] / sizes, [_CORE.stop], axis=1)
    if not core[:, _INPUT].any():
        return [np.zeros(periods), np.full(periods, np.inf)]
    # The test's controls are chosen on changes, as one that merely wanders alike would lend the input its fit.
    # The estimate also allows for slow inputs, such as a cost, that show only in levels.
    useful = _chosen_beside(np.diff(core[:, _INPUT], axis=0), np.diff(controls, axis=0), np.diff(action), surcharges=3)
    table = np.hstack([core, controls[:, sorted({*useful, *_chosen_beside(core, controls, action, surcharges=-2)})]])
    # A price that seldom moves shows what it follows when it does. In any other, outliers would hide a reaction.
    is_sticky = is_graded and moved.mean() < 0.6
    rows = moved if is_sticky and moved.sum() >= _FEWEST_ROWS else np.ones(len(action), dtype=bool)
    action = robust_line(table, action)[2] if is_graded and not is_sticky else action

    def estimated(kept: Column) -> tuple[Floats, Floats]:
        design = table * np.append(kept, np.ones(table.shape[1] - len(kept)))
        inverse = np.linalg.pinv(design.T @ design, rcond=1e-11, hermitian=True)
        slopes = inverse @ design.T @ action
        spread = inverse[_CORE, _CORE] * ((action - design @ slopes) ** 2).sum() / max(len(action) - len(slopes) - 1, 1)
        draws = np.random.default_rng(0).multivariate_normal(slopes[_CORE], spread, _DRAWS, check_valid="ignore")
        paths = _path(np.vstack([slopes[_CORE], draws]) * design[:, _CORE].any(axis=0) / sizes[_CORE], periods, echo)
        return paths[0], np.quantile(np.abs(paths - paths[0]), 0.95, axis=0)

    effect, margin = estimated(np.ones(_CORE.stop))
    # With so few moves, one that happens to follow a move of the input would pass the test.
    is_thin = is_sticky and moved.sum() < _FEWEST_ROWS and (np.abs(effect) <= margin).all()
    if is_thin or not _is_significant(np.hstack([core, controls[:, useful]])[rows], action[rows], level):
        return [np.zeros(periods), np.abs(effect) + margin]
    # A lag that adds nothing only adds noise to the estimate.
    terms = _chosen_beside(table[rows, _CORE.stop :], core[rows], action[rows], surcharges=_SURCHARGES)
    kept = np.isin(np.arange(_CORE.stop), [*terms, 0] if is_sticky else terms)
    return [estimated(kept)[0] if kept[_INPUT].any() else effect, margin]


def _path(slopes: Floats, periods: int, echo: float = 0) -> Floats:
    """The response to a step, from the core's slopes along the last axis. The share `echo` comes back as input."""
    own, lags, found = slopes[..., _OWN].clip(-2, 2), slopes[..., _INPUT], [np.zeros(slopes.shape[:-1])] * 3
    for period in range(periods):
        carried = ((own + echo * lags[..., 1:]) * np.stack(found[:-4:-1], axis=-1)).sum(axis=-1)
        found.append(carried + (1 - echo) * lags[..., : period + 1].sum(axis=-1))
    return np.stack(found[3:], axis=-1)


def _residuals(table: Floats, values: Floats) -> Floats:
    """What least squares on the table and a constant leaves of the values."""
    design = np.column_stack([np.ones(len(table)), table])
    return np.asarray(values - design @ np.linalg.lstsq(design, values, rcond=1e-9)[0])


def _chosen_beside(given: Floats, candidates: Floats, action: Floats, surcharges: Floats | float) -> list[int]:
    return chosen_terms(_residuals(given, candidates), _residuals(given, action), surcharges)


def _is_significant(table: Floats, action: Floats, level: float) -> bool:
    """By the F test of all lags or of the best one, and against the same for shifted copies of the input."""
    others, lags, size = np.delete(table, _INPUT, axis=1), table[:, _INPUT], len(action)
    shifts = [0, *np.unique(np.linspace(_NEAREST_SHIFT, size - _NEAREST_SHIFT, _SHIFTS).astype(int))]
    left = _residuals(others, np.column_stack([action, *(np.roll(lags, shift, axis=0) for shift in shifts)]))
    inputs, action = left[:, 1:].reshape(size, -1, 4).swapaxes(0, 1), left[:, 0]
    products, grams = action @ inputs, inputs.swapaxes(1, 2) @ inputs + 1e-9 * np.eye(4)
    together = (np.linalg.solve(grams, products[..., None])[..., 0] * products).sum(axis=1)
    alone, count = (products**2 / np.diagonal(grams, 0, 1, 2)).max(axis=1), lags.any(axis=0).sum()

    def chance(explained: Floats, terms: int) -> Any:
        free = max(size - others.any(axis=0).sum() - terms - 1, 1)
        return fdtrc(terms, free, explained / terms * free / np.maximum(action @ action - explained, 1e-12))

    real, *copies = np.minimum(chance(together, count), count * chance(alone, 1))
    return bool(real < level and (np.array(copies) <= real).mean() <= _SHIFTS_AHEAD)
