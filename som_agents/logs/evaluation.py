"""Holds later data out, and scores an equation on it beside "same as last time"."""

from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.graphs.forecasting.tabular import equation as equations
from som_agents.graphs.forecasting.tabular.fitting import progress
from som_agents.graphs.forecasting.tabular.format import Equation
from som_agents.graphs.forecasting.tabular.history import (
    Column,
    Floats,
    Indices,
    Lookback,
    Moves,
    codes,
    is_numeric,
    label_key,
)
from som_agents.graphs.methods.som.equations import COVERAGE
from som_agents.results.statistics import interval

_SHARE_HELD_OUT = 0.2
_EPISODES_TO_HOLD_ONE_OUT = 5


def split(moves: Moves, rows: Indices, *, rounds: bool) -> tuple[Indices, Indices, str]:
    """The earlier rows, the later ones, and what the later ones are in words. `rows` are in their order in time."""
    episode = codes(moves.episode[rows])
    total = int(episode.max()) + 1
    later = progress(moves, rows, rounds=rounds) > 1 - _SHARE_HELD_OUT + 1e-9
    what = "the last fifth of the rounds" if rounds else "the last fifth of each player's actions"
    if total >= _EPISODES_TO_HOLD_ONE_OUT or (later.all() and total > 1):
        count = max(1, round(_SHARE_HELD_OUT * total))
        later, what = episode >= total - count, f"the last {count:,} of {total:,} episodes"
    elif later.all():
        later, what = np.arange(len(rows)) >= (1 - _SHARE_HELD_OUT) * len(rows), "a fifth of the only round"
    return rows[~later], rows[later], what


def continuing(past: Moves, new: Moves, *, rounds: bool) -> Moves:
    """Both, the new rows last. An episode goes on in them if its rounds do, and is otherwise a new one.

    Without `rounds`, it goes on if the new rows bring no history of their own.
    """
    ends: dict[str, float] = {}
    for episode, round in zip(past.episode.tolist(), past.round.tolist(), strict=True):
        ends[episode] = max(round, ends.get(episode, round))
    last = np.array([ends.get(episode, -np.inf) for episode in new.episode.tolist()])
    restarted = set(new.episode[new.round <= last if rounds else new.acted].tolist())
    episodes = np.array([f"\0{name}" if name in restarted else name for name in new.episode.tolist()], dtype=object)
    shift = 0 if rounds else np.maximum(last, 0)
    return past + replace(new, episode=episodes, round=new.round + shift)


def likeliest(equation: Equation, chances: Floats) -> Column:
    return np.asarray(np.array(equation["layout"]["options"], dtype=object)[chances.argmax(axis=1)])


def scores(equation: Equation, moves: Moves, rows: Indices) -> dict[str, Any]:
    """Over the rows that have an earlier action by the same player in their episode, as the baseline needs one."""
    found, actual = equations.forecast(equation, moves, rows), moves.action[rows]
    previous = Lookback(moves).own(rows)[:, 0]
    counted, episodes = previous >= 0, codes(moves.episode[rows])
    values = (
        found.value if is_numeric(actual) else np.array([*map(label_key, likeliest(equation, found.value))], object)
    )
    errors = {"error": _misses(values, actual), "last_value_error": _misses(moves.action[previous], actual)}
    if is_numeric(actual):
        low, high = equations.interval(equation, found, moves, rows, COVERAGE)
        slack = 1e-9 * np.abs(actual)
        errors |= {"coverage": ((low - slack <= actual) & (actual <= high + slack)).astype(float), "width": high - low}
    report: dict[str, Any] = {"rows": int(counted.sum())}
    for name, each in errors.items():
        report[name] = float(each[counted].mean()) if counted.any() else None
        report[f"{name}_interval"] = _interval(each[counted], episodes[counted])
    return report | {"all_rows": len(rows), "all_rows_error": float(errors["error"].mean())}


def _misses(guesses: Column, actual: Column) -> Floats:
    return np.asarray(np.abs(guesses - actual) if is_numeric(actual) else guesses != actual, dtype=float)


def _interval(values: Floats, episodes: Indices) -> list[float | None] | None:
    """95%, with the episode as the unit: rows of one episode are not independent."""
    counts, totals = np.bincount(episodes), np.bincount(episodes, values)
    counts, totals = counts[counts > 0], totals[counts > 0]
    if len(counts) < 3:
        return None
    # These have the rows' mean as their own, and its variance under unequal episodes.
    weighted = values.mean() + (totals - values.mean() * counts) / counts.mean()
    return list(interval(weighted.tolist(), (0, np.inf)))
