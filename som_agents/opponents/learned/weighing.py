"""Mixes the members' forecasts period by period, with weights and intervals that learn from each period's actions.

Each actor has its own weights, which are drawn back towards those of all actors, as these are towards the prior.
An interval is adaptive conformal: the quantiles of the latest errors, each in units of the size expected of it.
"""

from dataclasses import dataclass

import numpy as np

from som_agents.opponents.learned.format import Record
from som_agents.opponents.learned.history import Column, Floats, Indices, codes, ratio
from som_agents.opponents.learned.regression import rounded
from som_agents.opponents.track_record import reweighed

PERCENTILES = np.arange(1, 100) / 100

_RATES, _TRIM, _SHARE, _POOLED_PACE = (0.1, 0.5, 2.0), 0.25, 0.04, 0.2
_VOTES, _SHARPNESS, _EVEN_SHARE, _WORST_LOSS = 10, 25, 0.05, 6
_FADE, _POOLED_FADE, _BORROWED_ROWS, _MISSES_KEPT, _ACTORS_KEPT = 0.93, 0.985, 3, 400, 5000


@dataclass(frozen=True)
class Guesses:
    """What the members said of some rows."""

    values: Floats
    """By row, member and output. NaN where a member abstains."""
    actions: Floats
    """By row and output. NaN where the action is not known."""
    keys: Column
    """Whose weights each row takes."""
    time: Indices
    sizes: Floats
    """The unit in which each row's error counts."""
    is_first: Column

    def __getitem__(self, rows: Column) -> "Guesses":
        return Guesses(*(column[rows] for column in vars(self).values()))

    def losses(self, values: Floats | None = None) -> Floats:
        """By row and member, of these values or of the members' own."""
        return loss(self.values if values is None else values, self.actions[:, None]) / self.sizes[:, None]


@dataclass(frozen=True)
class Mixed:
    value: Floats
    """By row and output."""
    misses: Floats
    """By row, the quantiles of the error that were asked for."""
    weights: Floats
    record: Record
    """After these rows."""


def loss(values: Floats, actions: Floats) -> Floats:
    """The absolute error of numbers, or the log loss of chances, over the last axis."""
    if actions.shape[-1] == 1:
        return np.asarray(np.abs(values - actions)[..., 0])
    return np.asarray(-np.log((values * actions).sum(axis=-1) + 1e-4))


def combined(values: Floats, weights: Floats, trim: float) -> tuple[Floats, Floats]:
    """The forecast, and the weights of those that gave one. Numbers take a trimmed mean, against strays."""
    weights = (weights + 1e-12) * ~np.isnan(values[..., 0])
    weights, values = weights / (weights.sum(axis=1, keepdims=True) + 1e-300), np.nan_to_num(values)
    if values.shape[2] > 1:
        return (weights[..., None] * values).sum(axis=1), weights
    order = np.arange(len(values))[:, None], values[..., 0].argsort(axis=1)
    upper = weights[order].cumsum(axis=1)
    kept = upper.clip(trim, 1 - trim) - (upper - weights[order]).clip(trim, 1 - trim)
    middle = values[order][np.arange(len(values)), kept.argmax(axis=1)]
    return middle + (kept[..., None] * (values[order] - middle[:, None])).sum(axis=1) / (1 - 2 * trim), weights


class _Tracker:
    """A record while it learns. The first row of its tables is for first actions, which are harder to forecast."""

    def __init__(self, record: Record, keys: Column) -> None:
        self._record, self._names = record, [*dict.fromkeys(["", *record["actors"], *keys.tolist()])]
        self.slots = codes(np.array([*self._names, *keys], dtype=object))[len(self._names) :]
        self._pooled, self._error, self._misses = np.array(record["pooled"]), record["error"], record["misses"]
        stored = np.array([record["actors"].get(name, [np.nan] * len(self._pooled) + [0, 0]) for name in self._names])
        self._weights, self._errors = stored[:, :-2], stored[:, -2:]

    def weights(self, slots: Indices | slice) -> Floats:
        return np.where(np.isnan(self._weights[slots]), self._pooled, self._weights[slots])

    def expected(self, slots: Indices) -> Floats:
        """The size of an actor's next error: its own recent mean, drawn towards everyone's."""
        (total, count), pooled = self._errors[slots].T, max(self._error, 1e-12)
        own = np.maximum(total / np.maximum(count, 1) / pooled, 0.03)
        return np.asarray(pooled * own ** (count / (count + _BORROWED_ROWS)))

    def quantiles(self, shares: Floats) -> Floats:
        return np.interp(shares * (len(self._misses) + 1) - 1, np.arange(len(self._misses)), np.sort(self._misses))

    def reweigh(self, slots: Indices, losses: Floats, used: Floats) -> None:
        if not (rate := self._record["rate"]):
            return
        regrets = (losses - np.fmin.reduce(losses, axis=1, keepdims=True)).clip(max=_WORST_LOSS)
        self._weights[slots] = reweighed(self.weights(slots), np.exp(-rate * regrets), self._pooled, _SHARE)
        # One that abstains does as well as the mixture. The rows of one period are not independent.
        regrets = np.where(np.isnan(regrets), np.nansum(used * regrets, axis=1, keepdims=True), regrets).sum(axis=0)
        evidence = np.exp(-rate * _POOLED_PACE * (regrets - regrets.min()) / np.sqrt(len(slots)))
        self._pooled = reweighed(self._pooled, evidence, np.array(self._record["prior"]), _SHARE / 4)

    def recalibrate(self, slots: Indices, errors: Floats, misses: Floats) -> None:
        self._misses = [*self._misses, *misses.tolist()][-_MISSES_KEPT:]
        self._errors[slots] = _FADE * self._errors[slots] + np.column_stack([errors, np.ones(len(slots))])
        self._error += float(errors.mean() - self._error) * (1 - _POOLED_FADE ** len(slots))

    def record(self) -> Record:
        rows = [*zip(self._names, np.hstack([self.weights(slice(None)), self._errors]).tolist(), strict=True)]
        actors = {name: rounded(row, 5) for name, row in [rows[0], *rows[-_ACTORS_KEPT:]]}
        pooled, misses = rounded(self._pooled), rounded(self._misses, 4)
        return {**self._record, "pooled": pooled, "actors": actors, "error": self._error, "misses": misses}


def follow(record: Record, guesses: Guesses, shares: Floats = PERCENTILES[:0]) -> Mixed:
    """Each row is forecast before its period's actions are scored."""
    tracker, order = _Tracker(record, guesses.keys), np.argsort(guesses.time, kind="stable")
    value, used = np.zeros(guesses.actions.shape), np.zeros(guesses.values.shape[:2])
    quantiles, expected, scales = np.zeros((len(value), len(shares))), np.ones(len(value)), np.ones(len(value))
    losses, kinds = guesses.losses(), np.where(guesses.is_first, 0, tracker.slots)
    for rows in np.split(order, np.flatnonzero(np.diff(guesses.time[order])) + 1):
        value[rows], used[rows] = combined(guesses.values[rows], tracker.weights(tracker.slots[rows]), record["trim"])
        if is_number := value.shape[1] == 1:
            discord = np.nansum(used[rows] * loss(guesses.values[rows], value[rows, None]), axis=1)
            expected[rows] = tracker.expected(kinds[rows])
            scales[rows] = expected[rows] * guesses.sizes[rows] + discord / 2
            quantiles[rows] = scales[rows, None] * tracker.quantiles(shares)
        if len(acted := rows[~np.isnan(guesses.actions[rows, 0])]):
            tracker.reweigh(tracker.slots[acted], losses[acted] / expected[acted, None], used[acted])
            if is_number:
                errors = guesses.actions[acted, 0] - value[acted, 0]
                tracker.recalibrate(kinds[acted], np.abs(errors) / guesses.sizes[acted], errors / scales[acted])
    return Mixed(value, quantiles, used, tracker.record())


def votes(guesses: Guesses) -> Floats:
    """Caruana's ensemble selection: add whichever member helps the mean most, and keep the best mean."""
    values, tallies, losses = guesses.values, [np.zeros(guesses.values.shape[1])], []
    each = guesses.losses()
    means = np.nan_to_num(ratio(np.nansum(each, axis=0), (~np.isnan(each)).sum(axis=0)), nan=np.inf)
    # Where a member abstains, the best of those that do not stands in.
    spoken = np.where(np.isnan(values[..., 0]), np.inf, means).argmin(axis=1)
    values = np.where(np.isnan(values), values[np.arange(len(values)), spoken][:, None], values)
    for count in range(1, _VOTES + 1):
        total = np.einsum("m,rmo->ro", tallies[-1], values)[:, None]
        tried = guesses.losses((total + values) / count).mean(axis=0)
        tried[np.isinf(means)] = np.inf
        tallies.append(tallies[-1] + np.eye(len(tried))[np.argmax(tried <= tried.min() + 1e-12)])
        losses.append(tried.min())
    best = tallies[1 + int(np.argmax(np.array(losses) <= min(losses) * 1.001 + 1e-12))]
    # The selection fits the noise in these rows, so members that did about as well as the best also get a share.
    near = ((means.min() + 1e-12) / (means + 1e-12)) ** _SHARPNESS
    return np.asarray(best / best.sum() + near / near.sum()) / 2


def earned(guesses: Guesses, shares: Floats) -> Mixed:
    """The record that these forecasts of unseen rows earn, at the rate of learning that forecasts them best."""
    prior = rounded((1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE / len(shares))
    error = float(guesses.losses(combined(guesses.values, np.array([prior]), _TRIM)[0][:, None]).mean())
    # Where no first action was forecast, one counts as no easier than a guess of the median.
    known = guesses.actions[:, 0] / guesses.sizes
    first = [] if guesses.is_first.any() else [[*prior, 100 * float(np.abs(known - np.median(known)).mean()), 100]]
    start = Record(prior=prior, pooled=prior, actors={}, rate=0, trim=_TRIM, error=error, misses=[-2, 2])
    tried = [follow({**start, "actors": dict(zip([""], first, strict=False)), "rate": r}, guesses) for r in _RATES]
    return min(tried, key=lambda mixed: guesses.losses(mixed.value[:, None]).mean())
