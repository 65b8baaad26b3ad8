"""Mixes the members' forecasts period by period, with weights and intervals that learn from each period's actions.

Each actor has its own weights, which are drawn back towards those of all actors, as these are towards the prior.
An interval is adaptive conformal: the quantiles of the latest errors, each in units of the size expected of it.
"""

from typing import NamedTuple

import numpy as np

from som_agents.opponents.learned.format import Record, rounded
from som_agents.opponents.learned.history import Column, Floats, Indices, codes, ratio
from som_agents.opponents.track_record import reweighed

_RATES, _TRIM, _SHARE, _POOLED_PACE = (0.1, 0.5, 2.0), 0.25, 0.04, 0.2
_VOTES, _SHARPNESS, _EVEN_SHARE, _WORST_LOSS = 10, 25, 0.05, 6
_FADE, _POOLED_FADE, _BORROWED_ROWS, _MISSES_KEPT, _ACTORS_KEPT = 0.93, 0.985, 3, 400, 5000


class Guesses(NamedTuple):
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
    history: Floats
    """How many of the actor's earlier actions each row rests on."""

    def losses(self, values: Floats) -> Floats:
        """By row and member."""
        return loss(values, self.actions[:, None]) / self.sizes[:, None]


class Estimates(NamedTuple):
    value: Floats
    """By row: a number, or the chance of each option."""
    quantiles: Floats
    weights: Floats
    guesses: Guesses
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


def follow(record: Record, guesses: Guesses, shares: Floats) -> Estimates:
    """Each row is forecast before its period's actions are scored. `shares` are those of the quantiles."""
    names = [*dict.fromkeys(["", *record["actors"], *guesses.keys.tolist()])]
    slots = codes(np.array([*names, *guesses.keys], dtype=object))[len(names) :]
    # First actions are harder to forecast, so their errors are kept apart.
    kinds, rate = np.where(guesses.history == 0, 0, slots), record["rate"]
    pooled, error, misses = np.array(record["pooled"]), record["error"], np.array(record["misses"])
    stored = np.array([record["actors"].get(name, [np.nan] * len(pooled) + [0, 0]) for name in names])
    weights, errors, losses = stored[:, :-2], stored[:, -2:], guesses.losses(guesses.values)
    value, used, order = np.zeros(guesses.actions.shape), np.zeros(losses.shape), guesses.time.argsort(kind="stable")
    quantiles, expected, scales = np.zeros((len(value), len(shares))), np.ones(len(value)), np.ones(len(value))

    def weights_of(slots: Indices) -> Floats:
        return np.where(np.isnan(weights[slots]), pooled, weights[slots])

    for rows in np.split(order, np.flatnonzero(np.diff(guesses.time[order])) + 1):
        value[rows], used[rows] = combined(guesses.values[rows], weights_of(slots[rows]), record["trim"])
        if is_number := guesses.actions.shape[1] == 1:
            discord = np.nansum(used[rows] * loss(guesses.values[rows], value[rows, None]), axis=1)
            expected[rows] = _expected_error(errors[kinds[rows]], max(error, 1e-12))
            scales[rows] = expected[rows] * guesses.sizes[rows] + discord / 2
            ends = np.interp(shares * (len(misses) + 1) - 1, np.arange(len(misses)), np.sort(misses))
            ends = np.where(shares < 0.5, ends.clip(max=0), ends.clip(min=0))
            quantiles[rows] = value[rows] + scales[rows, None] * ends
        acted = rows[~np.isnan(guesses.actions[rows, 0])]
        if len(acted) and rate:
            regrets = losses[acted] - np.fmin.reduce(losses[acted], axis=1, keepdims=True)
            regrets = (regrets / expected[acted, None]).clip(max=_WORST_LOSS)
            weights[slots[acted]] = reweighed(weights_of(slots[acted]), np.exp(-rate * regrets), pooled, _SHARE)
            # One that abstains does as well as the mixture. The rows of one period are not independent.
            total = np.where(np.isnan(regrets), np.nansum(used[acted] * regrets, axis=1)[:, None], regrets).sum(axis=0)
            evidence = np.exp(-rate * _POOLED_PACE * (total - total.min()) / np.sqrt(len(acted)))
            pooled = reweighed(pooled, evidence, np.array(record["prior"]), _SHARE / 4)
        if len(acted) and is_number:
            miss = guesses.actions[acted, 0] - value[acted, 0]
            misses, size = np.append(misses, miss / scales[acted])[-_MISSES_KEPT:], np.abs(miss) / guesses.sizes[acted]
            errors[kinds[acted]] = _FADE * errors[kinds[acted]] + np.column_stack([size, np.ones(len(acted))])
            error += float(size.mean() - error) * (1 - _POOLED_FADE ** len(acted))
    kept = np.append(0, np.arange(len(names))[-_ACTORS_KEPT:])
    actors = {names[slot]: rounded([*row, *errors[slot]], 5) for slot, row in zip(kept, weights_of(kept), strict=True)}
    after: Record = {**record, "pooled": rounded(pooled), "actors": actors, "error": error}
    return Estimates(value, quantiles, used, guesses, {**after, "misses": rounded(misses, 4)})


def _expected_error(errors: Floats, pooled: float) -> Floats:
    """An actor's own recent mean, drawn towards everyone's."""
    total, count = errors.T
    own = np.maximum(total / np.maximum(count, 1) / pooled, 0.03)
    return np.asarray(pooled * own ** (count / (count + _BORROWED_ROWS)))


def votes(guesses: Guesses) -> Floats:
    """Caruana's ensemble selection: add whichever member helps the mean most, and keep the best mean."""
    values, each = guesses.values, guesses.losses(guesses.values)
    means = np.nan_to_num(ratio(np.nansum(each, axis=0), (~np.isnan(each)).sum(axis=0)), nan=np.inf)
    # Where a member abstains, the best of those that do not stands in.
    spoken = np.where(np.isnan(values[..., 0]), np.inf, means).argmin(axis=1)
    values = np.where(np.isnan(values), values[np.arange(len(values)), spoken][:, None], values)
    tallies, losses = [np.zeros(len(means))], list[float]()
    for count in range(1, _VOTES + 1):
        total = np.einsum("m,rmo->ro", tallies[-1], values)[:, None]
        tried = np.where(np.isinf(means), np.inf, guesses.losses((total + values) / count).mean(axis=0))
        tallies.append(tallies[-1] + np.eye(len(means))[np.argmax(tried <= tried.min() + 1e-12)])
        losses.append(tried.min())
    best = tallies[1 + int(np.argmax(np.array(losses) <= min(losses) * 1.001 + 1e-12))]
    # The selection fits the noise in these rows, so members that did about as well as the best also get a share.
    near = ((means.min() + 1e-12) / (means + 1e-12)) ** _SHARPNESS
    return np.asarray((best / best.sum() + near / near.sum()) / 2)


def earned(guesses: Guesses, shares: Floats) -> Estimates:
    """The record that these forecasts of unseen rows earn, at the rate of learning that forecasts them best."""
    prior = rounded((1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE / len(shares))
    error = float(guesses.losses(combined(guesses.values, np.array([prior]), _TRIM)[0][:, None]).mean())
    start = Record(prior=prior, pooled=prior, actors={}, rate=0, trim=_TRIM, error=error, misses=[-2, 2])
    if guesses.history.all():
        # No first action was forecast, so one counts as no easier than a guess of the median.
        known = guesses.actions[:, 0] / guesses.sizes
        start["actors"][""] = [*prior, 100 * float(np.abs(known - np.median(known)).mean()), 100]
    tried = [follow({**start, "rate": rate}, guesses, np.zeros(0)) for rate in _RATES]
    return min(tried, key=lambda found: float(guesses.losses(found.value[:, None]).mean()))
