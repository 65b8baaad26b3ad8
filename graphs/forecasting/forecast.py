"""A forecast of one rival's next action, and the joint scenarios of several."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from typing_extensions import TypedDict

_MOST_SHOWN = 6
_LEAST_WEIGHT_SHOWN = 0.01


class Occasion(TypedDict):
    """What is known before a rival acts."""

    legal: dict[str, Any]
    variables: dict[str, Any]
    advice: dict[str, Any]
    """The points of forecasters that are not computed from the rival's record, such as a model's."""


@dataclass(frozen=True)
class Forecast:
    """A distribution over `values`, with the weight and the point of each forecaster behind it."""

    values: list[Any]
    chances: list[float]
    weights: dict[str, float]
    points: dict[str, Any]
    ordered: bool = False
    """The values are numbers, in rising order."""

    @property
    def point(self) -> Any:
        """The median of numbers, else the likeliest value."""
        return self.quantile(0.5) if self.ordered else self.values[self.chances.index(max(self.chances))]

    def quantile(self, share: float) -> Any:
        for value, chance in zip(self.values, self.chances, strict=True):
            share -= chance
            if share <= 0:
                return value
        return self.values[-1]

    def likeliest(self, count: int) -> list[tuple[Any, float]]:
        return sorted(zip(self.values, self.chances, strict=True), key=lambda pair: -pair[1])[:count]

    def summary(self, always: Collection[str]) -> dict[str, Any]:
        """Plain JSON for a trace: the heaviest forecasters, those in `always`, and the distribution in brief."""
        ranked = sorted(self.weights, key=self.weights.__getitem__, reverse=True)
        shown = [
            name
            for rank, name in enumerate(ranked)
            if name in always or (rank < _MOST_SHOWN and self.weights[name] >= _LEAST_WEIGHT_SHOWN)
        ]
        summary: dict[str, Any] = {
            "weights": {name: round(self.weights[name], 3) for name in shown},
            "points": {name: self.points[name] for name in shown if name in self.points},
        }
        if self.ordered:
            return summary | {"low": self.quantile(0.1), "median": self.point, "high": self.quantile(0.9)}
        return summary | {"chances": [[value, round(chance, 3)] for value, chance in self.likeliest(_MOST_SHOWN)]}


def scenarios(forecasts: Mapping[str, Forecast], most: int, rng: Random) -> tuple[dict[str, list[Any]], list[float]]:
    """Each rival's action in each of at most `most` scenarios, and the scenarios' chances."""
    if len(forecasts) < 2:
        chances = next((forecast.chances for forecast in forecasts.values()), [1.0])
        if len(chances) <= most:
            return {rival: forecast.values for rival, forecast in forecasts.items()}, chances
    # Rivals often surprise in the same direction, so in half of the scenarios they share one draw.
    half = most // 2
    shared = (np.arange(half) + 0.5) / half
    generator = np.random.default_rng(rng.getrandbits(64))
    drawn = {}
    for rival, forecast in forecasts.items():
        picks = np.searchsorted(np.cumsum(forecast.chances), np.concatenate([shared, generator.permutation(shared)]))
        drawn[rival] = [forecast.values[pick] for pick in picks.tolist()]
    return drawn, [0.5 / half] * (2 * half)
