"""Forecasters for free text, records and lists, which seldom repeat exactly: a near miss earns credit too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.games.spaces import Space, is_number
from som_agents.graphs.forecasting.forecast import Forecast, Occasion
from som_agents.graphs.forecasting.track_record import scored, weights_of

_REMEMBERED = 8
_SHARPNESS = 4


def learn(record: Mapping[str, Any], occasion: Occasion, action: Any, table: list[Any]) -> dict[str, Any]:
    weights = record.get("weights", {})
    if points := _points(record, occasion):
        likeness = np.array([[_likeness(point, action)] for point in points.values()])
        weights = scored(weights, list(points), np.exp(_SHARPNESS * likeness))
    return {**record, "weights": weights, "recent": [*record.get("recent", []), action][-_REMEMBERED:]}


def forecast(record: Mapping[str, Any], occasion: Occasion) -> Forecast | None:
    """A distribution over the forecasters' points, or None if none of them has one yet."""
    points = _points(record, occasion)
    if not points:
        return None
    weights = weights_of(record.get("weights", {}), list(points), 1)[:, 0]
    shares = dict(zip(points, (weights / weights.sum()).tolist(), strict=True))
    values = list({repr(point): point for point in points.values()}.values())
    chances = [sum(shares[name] for name in points if points[name] == value) for value in values]
    return Forecast(values, chances, shares, points)


def _points(record: Mapping[str, Any], occasion: Occasion) -> dict[str, Any]:
    points = dict(occasion["advice"])
    if recent := record.get("recent"):
        points["last"] = recent[-1]
        points["typical"] = max(recent, key=lambda one: sum(_likeness(one, other) for other in recent))
    legal = Space.of(occasion["legal"])
    return {name: point for name, point in points.items() if legal.allows(point)}


def _likeness(one: Any, other: Any) -> float:
    """From 0 to 1: the share of common words, the nearness of numbers, or the mean over the parts."""
    if one == other:
        return 1.0
    if is_number(one) and is_number(other):
        return float(1 - abs(one - other) / (abs(one) + abs(other)))
    if isinstance(one, str) and isinstance(other, str):
        words, others = set(one.casefold().split()), set(other.casefold().split())
        return len(words & others) / max(1, len(words | others))
    if isinstance(one, list) and isinstance(other, list):
        return sum(map(_likeness, one, other)) / max(len(one), len(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(_likeness(one[field], other[field]) for field in one if field in other) / len(one | other)
    return 0.0
