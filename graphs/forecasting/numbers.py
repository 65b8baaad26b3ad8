"""Forecasters for a rival whose action is a number.

Each gives a point. The forecast is a mixture of logistic curves of several widths around those
points, cut off at the legal range, and of "anything", which is even over that range.
"""

from collections.abc import Mapping
from statistics import fmean, mode
from typing import Any

import numpy as np

from som_agents.games.spaces import is_number
from som_agents.graphs.forecasting.forecast import Forecast, Occasion
from som_agents.graphs.forecasting.track_record import Floats, scored, weights_of

_REMEMBERED = 20
_MOST_VARIABLES = 12
# As shares of the size of the rival's numbers. The first stands for an exact hit.
_WIDTHS = np.array([0, 0.006, 0.015, 0.035, 0.08, 0.2])
_DRAWS = 512
_PICKS = (np.arange(_DRAWS) + 0.5) / _DRAWS
# Steps of the golden ratio cover the interval evenly in any stretch, so a forecast needs no seed.
_SPREAD = (0.5 + np.arange(_DRAWS) * (5**0.5 - 1) / 2) % 1
_NOISE = np.log(_SPREAD / (1 - _SPREAD))


def learn(record: Mapping[str, Any], occasion: Occasion, action: Any, table: list[Any]) -> dict[str, Any]:
    """The record after the rival's action. `table` has everyone's latest actions, the agent's first."""
    if not is_number(action):
        return dict(record)
    legal, cues = occasion["legal"], _cues(record, occasion)
    points = _points(record, occasion, cues)
    low, high = min(legal["min"], action), max(legal["max"], action)
    half_step, widths = _widths(record, legal)
    # What a curve puts beyond the legal range falls on its end.
    edges = [action - half_step if action > low else -np.inf, action + half_step if action < high else np.inf]
    offsets = np.array(edges)[:, None, None] - np.array(list(points.values()), dtype=float)[:, None]
    below, above = np.tanh(offsets / widths / 2) / 2
    anything = np.full(len(widths), 2 * half_step / (high - low + 2 * half_step))
    numbers = [number for number in table if is_number(number)] or [action]
    return {
        **record,
        "weights": scored(record.get("weights", {}), [*points, "anything"], np.vstack([above - below, anything])),
        "recent": [*record.get("recent", []), action][-_REMEMBERED:],
        "opening": record["opening"] if record.get("recent") else action,
        "table": {"table-mean": fmean(numbers), "table-top": max(numbers), "my-last": numbers[0]},
        "ratios": {name: _ratio(record.get("ratios", {}).get(name), action, cue) for name, cue in cues.items()},
    }


def forecast(record: Mapping[str, Any], occasion: Occasion) -> Forecast:
    legal = occasion["legal"]
    points = _points(record, occasion, _cues(record, occasion))
    names = [*points, "anything"]
    weights = weights_of(record.get("weights", {}), names, len(_WIDTHS))
    weights /= weights.sum()
    picked = np.searchsorted(weights.cumsum(), _PICKS)
    forecaster, width = np.divmod(picked, len(_WIDTHS))
    draws = np.array([*points.values(), 0], dtype=float)[forecaster] + _NOISE * _widths(record, legal)[1][width]
    margin = 0.5 * legal["whole"]
    even = legal["min"] - margin + _SPREAD * (legal["max"] - legal["min"] + 2 * margin)
    draws = np.where(forecaster == len(points), even, draws)
    values, counts = np.unique(draws.round() if legal["whole"] else draws, return_counts=True)
    chances: dict[float, float] = {}
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        nearest = _nearest(value, legal)
        chances[nearest] = chances.get(nearest, 0) + count / _DRAWS
    shares = dict(zip(names, weights.sum(axis=1).tolist(), strict=True))
    return Forecast(list(chances), list(chances.values()), shares, points, ordered=True)


def _points(record: Mapping[str, Any], occasion: Occasion, cues: Mapping[str, float]) -> dict[str, Any]:
    recent, legal = record.get("recent", []), occasion["legal"]
    points = {"middle": (legal["min"] + legal["max"]) / 2}
    if recent:
        points |= {"last": recent[-1], "mean": fmean(recent), "highest": legal["max"]}
        points |= {f"follows:{name}": cue for name, cue in cues.items()}
    elif "opening" in record:
        points["opening"] = record["opening"]
    if len(recent) > 1:
        points["step"] = 2 * recent[-1] - recent[-2]
        points["trend"] = _trend(recent[-8:])
    if len(recent) > 2:
        points["commonest"] = mode(reversed(recent))
        points["cycle"] = recent[-min(range(2, len(recent) // 2 + 2), key=lambda lag: _lag_error(recent, lag))]
    for name, (products, squares) in record.get("ratios", {}).items():
        if recent and squares and name in cues:
            points[f"scales:{name}"] = cues[name] * products / squares
    points |= occasion["advice"]
    return {name: _nearest(point, legal) for name, point in points.items() if is_number(point)}


def _cues(record: Mapping[str, Any], occasion: Occasion) -> dict[str, float]:
    """The numbers that a rival may go by: its public variables, and what was last played."""
    variables = [(name, value) for name, value in occasion["variables"].items() if is_number(value)]
    return dict(variables[:_MOST_VARIABLES]) | (record["table"] if record.get("recent") else {})


def _ratio(sums: list[float] | None, action: float, cue: float) -> list[float]:
    """Fading sums for a least-squares line through zero."""
    products, squares = sums or (0.0, 0.0)
    return [0.7 * products + action * cue, 0.7 * squares + cue * cue]


def _trend(recent: list[float]) -> float:
    """The next value on the least-squares line."""
    middle = (len(recent) - 1) / 2
    slope = sum((i - middle) * x for i, x in enumerate(recent)) / sum((i - middle) ** 2 for i in range(len(recent)))
    return fmean(recent) + slope * (middle + 1)


def _lag_error(recent: list[float], lag: int) -> float:
    return fmean(abs(now - then) for now, then in zip(recent[lag:], recent, strict=False))


def _widths(record: Mapping[str, Any], legal: Mapping[str, Any]) -> tuple[float, Floats]:
    """Half the gap between two actions that count as different, and the curves' widths."""
    span = legal["max"] - legal["min"]
    # A legal range can be far wider than the numbers that anyone plays.
    size = min(span, 2 * max(map(abs, record.get("recent", [])), default=0) or span)
    half_step = 0.5 if legal["whole"] else size / 1000 or 1e-9
    return half_step, np.maximum(_WIDTHS * size, half_step / 4)


def _nearest(value: float, legal: Mapping[str, Any]) -> Any:
    return min(max(round(value) if legal["whole"] else value, legal["min"]), legal["max"])
