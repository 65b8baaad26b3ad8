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
_FADE, _POOLED_FADE, _BORROWED_ROWS, _MISSES_KEPT = 0.93, 0.985, 3, 400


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


def follow(record: Record, guesses: Guesses, shares: Floats = PERCENTILES[:0]) -> Mixed:
    """Each row is forecast before its period's actions are scored."""
    names = [*dict.fromkeys(["", *record["actors"], *guesses.keys.tolist()])]
    slots = codes(np.array([*names, *guesses.keys], dtype=object))[len(names) :]
    prior, pooled, error, misses = (
        np.array(record["prior"]),
        np.array(record["pooled"]),
        record["error"],
        record["misses"],
    )
    state = np.array([record["actors"].get(name, [np.nan] * len(prior) + [0, 0]) for name in names], dtype=float)
    value, used = np.zeros(guesses.actions.shape), np.zeros(guesses.values.shape[:2])
    quantiles, order = np.zeros((len(value), len(shares))), np.argsort(guesses.time, kind="stable")
    is_number, rate = value.shape[1] == 1, record["rate"]
    losses = loss(guesses.values, guesses.actions[:, None]) / guesses.sizes[:, None]
    for rows in np.split(order, np.flatnonzero(np.diff(guesses.time[order])) + 1):
        own, sizes = slots[rows], guesses.sizes[rows]
        weights = np.where(np.isnan(state[own, :-2]), pooled, state[own, :-2])
        value[rows], used[rows] = combined(guesses.values[rows], weights, record["trim"])
        # An episode's first actions share one record of errors, as they are harder to forecast than the rest.
        kind = np.where(guesses.is_first[rows], 0, own)
        expected = _expected(state[kind, -2], state[kind, -1], error) if is_number else np.ones(len(rows))
        if is_number:
            discord = np.nansum(used[rows] * loss(guesses.values[rows], value[rows, None]), axis=1)
            scales = expected * sizes + discord / 2
            quantiles[rows] = scales[:, None] * np.interp(
                shares * (len(misses) + 1) - 1, np.arange(len(misses)), np.sort(misses)
            )
        if not (acted := ~np.isnan(guesses.actions[rows, 0])).any():
            continue
        rows, own, kind = rows[acted], own[acted], kind[acted]
        regrets = (losses[rows] - np.fmin.reduce(losses[rows], axis=1, keepdims=True)) / expected[acted, None]
        regrets = regrets.clip(max=_WORST_LOSS)
        state[own, :-2] = reweighed(weights[acted], np.exp(-rate * regrets), pooled, _SHARE * bool(rate))
        together = np.where(np.isnan(regrets), np.nansum(used[rows] * regrets, axis=1, keepdims=True), regrets)
        pace = rate * _POOLED_PACE / np.sqrt(len(rows))
        pooled = reweighed(
            pooled,
            np.exp(-pace * (together - together.mean()).sum(axis=0).clip(-50, 50)),
            prior,
            _SHARE / 4 * bool(rate),
        )
        if is_number:
            errors = guesses.actions[rows, 0] - value[rows, 0]
            misses, errors = (
                [*misses, *(errors / scales[acted]).tolist()][-_MISSES_KEPT:],
                np.abs(errors) / sizes[acted],
            )
            state[kind, -2:] = _FADE * state[kind, -2:] + np.column_stack([errors, np.ones(len(rows))])
            error += (errors.mean() - error) * (1 - _POOLED_FADE ** len(rows))
    state[:, :-2] = np.where(np.isnan(state[:, :-2]), pooled, state[:, :-2])
    actors = {name: rounded(row, 5) for name, row in zip(names, state.tolist(), strict=True)}
    after: Record = {
        **record,
        "pooled": rounded(pooled),
        "actors": actors,
        "error": float(error),
        "misses": rounded(misses, 4),
    }
    return Mixed(value, quantiles, used, after)


def _expected(total: Floats, count: Floats, pooled: float) -> Floats:
    """The size of an actor's next error: its own recent mean, drawn towards everyone's."""
    pooled, trust = max(pooled, 1e-12), count / (count + _BORROWED_ROWS)
    return np.asarray(pooled * np.maximum(total / np.maximum(count, 1) / pooled, 0.03) ** trust)


def votes(guesses: Guesses) -> Floats:
    """Caruana's ensemble selection: add whichever member helps the mean most, and keep the best mean."""
    values, tallies, losses = guesses.values, [np.zeros(guesses.values.shape[1])], []
    each = loss(values, guesses.actions[:, None]) / guesses.sizes[:, None]
    means = np.nan_to_num(ratio(np.nansum(each, axis=0), (~np.isnan(each)).sum(axis=0)), nan=np.inf)
    # Where a member abstains, the best of those that do not stands in.
    spoken = np.where(np.isnan(values[..., 0]), np.inf, means).argmin(axis=1)
    values = np.where(np.isnan(values), values[np.arange(len(values)), spoken][:, None], values)
    for count in range(1, _VOTES + 1):
        total = np.einsum("m,rmo->ro", tallies[-1], values)[:, None]
        tried = (loss((total + values) / count, guesses.actions[:, None]) / guesses.sizes[:, None]).mean(axis=0)
        tried[np.isinf(means)] = np.inf
        tallies.append(tallies[-1] + np.eye(len(tried))[np.argmax(tried <= tried.min() + 1e-12)])
        losses.append(tried.min())
    best = tallies[1 + int(np.argmax(np.array(losses) <= min(losses) * 1.001 + 1e-12))]
    # The selection fits the noise in these rows, so members that did about as well as the best also get a share.
    near = ((means.min() + 1e-12) / (means + 1e-12)) ** _SHARPNESS
    return np.asarray(best / best.sum() + near / near.sum()) / 2


def earned(guesses: Guesses, shares: Floats) -> Mixed:
    """The record that these forecasts of unseen rows earn, at the rate of learning that forecasts them best."""
    prior = (1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares)
    value = combined(guesses.values, prior[None], _TRIM)[0]
    error = float((loss(value, guesses.actions) / guesses.sizes).mean())
    start = Record(
        prior=rounded(prior), pooled=rounded(prior), actors={}, rate=0, trim=_TRIM, error=error, misses=[-2, 2]
    )
    tried = [follow({**start, "rate": rate}, guesses) for rate in _RATES]
    return min(tried, key=lambda mixed: (loss(mixed.value, guesses.actions) / guesses.sizes).mean())
