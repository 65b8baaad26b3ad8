"""The ensemble's forecast for one opponent, and the joint scenarios of several."""

from collections.abc import Collection, Mapping
from random import Random
from typing import Any

import numpy as np

from som_agents.opponents.contract import Forecast

_MOST_SHOWN = 6
_LEAST_WEIGHT_SHOWN = 0.01


class Mixture(Forecast):
    """A forecast, with the weight and the forecast of each hypothesis behind it, by "forecaster/hypothesis"."""

    def __init__(
        self,
        values: list[Any],
        chances: list[float],
        weights: Mapping[str, float],
        members: Mapping[str, Forecast],
        *,
        ordered: bool = False,
    ) -> None:
        super().__init__(values, chances)
        self.weights, self.members = weights, members
        self.ordered = ordered
        """The values are numbers."""
        self.parts: dict[str, Mixture] = {}
        """Of a record, the mixture of each field."""

    @classmethod
    def of_record(cls, point: Any, parts: dict[str, "Mixture"]) -> "Mixture":
        weights: dict[str, float] = {}
        for part in parts.values():
            weights |= {name: weights.get(name, 0) + weight / len(parts) for name, weight in part.weights.items()}
        mixture = cls([point], [1.0], weights, {})
        mixture.parts, mixture.fields = parts, dict(parts)
        return mixture

    @property
    def point(self) -> Any:
        return self.point_of(self)

    @property
    def leader(self) -> str:
        return max(self.weights, key=self.weights.__getitem__)

    def point_of(self, forecast: Forecast) -> Any:
        """The median of numbers, else the likeliest value."""
        return forecast.quantile(0.5) if self.ordered else forecast.likeliest(1)[0][0]

    def summary(self, always: Collection[str] = ()) -> dict[str, Any]:
        """Plain JSON for a trace: the heaviest hypotheses, all of the forecasters in `always`, and the distribution."""
        shown: dict[str, str] = {}
        for rank, key in enumerate(sorted(self.weights, key=self.weights.__getitem__, reverse=True)):
            forecaster, _, name = key.partition("/")
            if forecaster in always or (rank < _MOST_SHOWN and self.weights[key] >= _LEAST_WEIGHT_SHOWN):
                shown[key if name in shown else name] = key
        members = {name: self.members[key] for name, key in shown.items() if key in self.members}
        summary: dict[str, Any] = {
            "weights": {name: round(self.weights[key], 3) for name, key in shown.items()},
            "points": {name: self.point_of(member) for name, member in members.items()},
        }
        if notes := {name: member.note for name, member in members.items() if member.note}:
            summary["notes"] = notes
        if self.parts:
            summary["fields"] = {field: part.summary(always) for field, part in self.parts.items()}
        if self.ordered and len(self.values) == len(self.weights) == 1:  # A lone number claims no interval.
            return summary | {"median": self.point}
        if self.ordered:
            steps = self.quantiles([step / 20 for step in range(1, 20)])
            return summary | {"low": steps[1], "median": steps[9], "high": steps[17], "quantiles": steps}
        return summary | {"chances": [[value, round(chance, 3)] for value, chance in self.likeliest(_MOST_SHOWN)]}


def scenarios(forecasts: Mapping[str, Forecast], most: int, rng: Random) -> tuple[dict[str, list[Any]], list[float]]:
    """Each opponent's action in each of at most `most` scenarios, and the scenarios' chances."""
    if len(forecasts) < 2:
        chances = next((forecast.chances for forecast in forecasts.values()), [1.0])
        if len(chances) <= most:
            return {opponent: forecast.values for opponent, forecast in forecasts.items()}, chances
    # Opponents often surprise in the same direction, so in half of the scenarios they share one draw.
    half = most // 2
    shared = (np.arange(half) + 0.5) / half
    generator = np.random.default_rng(rng.getrandbits(64))
    drawn = {}
    for opponent, forecast in forecasts.items():
        picks = np.searchsorted(np.cumsum(forecast.chances), np.concatenate([shared, generator.permutation(shared)]))
        drawn[opponent] = [forecast.values[pick] for pick in picks.tolist()]
    return drawn, [0.5 / half] * (2 * half)
