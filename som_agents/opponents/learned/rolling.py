"""Forecasts several periods ahead: each period's forecast stands in for its action in the next."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from som_agents.opponents.learned.equation import Estimates, forecast
from som_agents.opponents.learned.format import Equation
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, codes, label_key

MOST_PERIODS = 52

_PATHS, _MOST_SAMPLED_ROWS = 40, 20_000
_DRIFT = 0.05
"""The least that the variance grows in a period, as a share of the first's: no rule is sure to last."""


def periods_ahead(moves: Moves, rows: Indices) -> Indices:
    """For each row, how many of its player's turns it lies after that player's last known action, or 0."""
    seat, time = codes(codes(moves.episode) * len(moves) + codes(moves.player)), np.unique(moves.round, False, True)[1]
    last = np.full(len(moves), -1)
    np.maximum.at(last, seat[moves.acted], time[moves.acted])
    keys = seat * len(moves) + time
    turns = np.unique(keys[time > last[seat]])
    return np.asarray(np.searchsorted(turns, keys[rows], "right") - np.searchsorted(turns, seat[rows] * len(moves)))


def rolled(equation: Equation, moves: Moves, rows: Indices) -> Estimates:
    """As `forecast`, where a row may follow rows whose action is not known yet."""
    found, ahead = forecast(equation, moves, rows), periods_ahead(moves, rows)
    # A model of the first release was promised its forecasts as they were.
    if "rules" not in equation or ahead.max(initial=0) < 2:
        return found
    episode = codes(moves.episode)
    kept = np.flatnonzero(np.isin(episode, episode[rows[ahead > 1]]))
    future = np.flatnonzero((ahead > 0) & np.isin(rows, kept))
    moves, asked = moves[kept], np.searchsorted(kept, rows[future])
    if equation["layout"]["options"]:
        found.value[future] = _mean_chances(equation, moves, asked)
    else:
        found.value[future], found.spread[future] = _numbers(equation, moves, asked, ahead[future])
    return found


def _periods(moves: Moves, rows: Indices) -> Iterator[Indices]:
    """The places in `rows` of each episode's first round, then of its second. Beyond the limit, all go together."""
    episode = codes(moves.episode[rows]) * len(rows)
    keys = episode + np.unique(moves.round[rows], return_inverse=True)[1]
    rounds = np.unique(keys)
    period = np.minimum(np.searchsorted(rounds, keys) - np.searchsorted(rounds, episode), MOST_PERIODS)
    yield from (np.flatnonzero(period == number) for number in range(period.max() + 1))


def _numbers(equation: Equation, moves: Moves, rows: Indices, ahead: Indices) -> tuple[Floats, Floats]:
    """A second path, on which every first forecast is one spread higher, shows how much of a miss carries over."""
    path, shocked = (replace(moves, action=moves.action.copy()) for _ in range(2))
    values, spreads, size = np.zeros(len(rows)), np.zeros(len(rows)), len(moves)
    shock, variance, width = np.zeros(size + 1), np.zeros(size + 1), np.zeros(size + 1)
    for places in _periods(moves, rows):
        now, is_first = rows[places], ahead[places] == 1
        found, other, before = forecast(equation, path, now), forecast(equation, shocked, now), Lookback(path).own(now)
        before = np.where(is_first, size, before[:, 0])
        shock[now] = np.where(shock[before] > 0, shock[before], np.maximum(found.spread, equation["whole"]))
        carried = np.minimum(((other.value - found.value) / shock[now]) ** 2, ahead[places] ** 2)
        variance[now] = np.where(is_first, 1, np.maximum(variance[before], 1) + np.maximum(carried, _DRIFT))
        unit = np.abs(found.value) + 1e-12 if equation["layout"].get("wide") else 1
        growth = np.sqrt(variance[now] / np.maximum(variance[before], 1))
        width[now] = np.maximum(found.spread / unit * np.sqrt(variance[now]), width[before] * growth)
        values[places], spreads[places] = found.value, width[now] * unit
        path.action[now], shocked.action[now] = found.value, other.value + is_first * shock[now]
    return values, spreads


def _mean_chances(equation: Equation, moves: Moves, rows: Indices) -> Floats:
    """Over sampled paths, each of which is a copy of the episodes."""
    options = np.array([label_key(option) for option in equation["layout"]["options"] or []], dtype=object)
    count, rng = max(1, min(_PATHS, _MOST_SAMPLED_ROWS // len(moves))), np.random.default_rng(0)
    paths = moves[np.tile(np.arange(len(moves)), count)]
    paths = replace(paths, episode=np.tile(codes(moves.episode), count) * count + np.arange(count).repeat(len(moves)))
    chances = np.zeros((len(rows), len(options)))
    for places in _periods(moves, rows):
        now = (rows[places] + len(moves) * np.arange(count)[:, None]).ravel()
        found = forecast(equation, paths, now).value
        chances[places] = found.reshape(count, len(places), -1).mean(axis=0)
        # Evenly spaced draws, so that a few paths already have each option in its right share.
        draws = (rng.permuted(np.tile(np.arange(count)[:, None], len(places)), axis=0).ravel() + 0.5) / count
        paths.action[now] = options[(found.cumsum(axis=1)[:, :-1] < draws[:, None]).sum(axis=1)]
    return chances
