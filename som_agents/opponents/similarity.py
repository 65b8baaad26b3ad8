"""The forecaster for free text and lists, and how near two such values are."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.spaces import is_number
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast, State
from som_agents.opponents.fields import Field, FieldForecaster


class Repetition(FieldForecaster):
    """The opponent says again what it said last."""

    family = "other"

    def forecast_field(self, view: View, opponent: str, field: Field, state: State) -> Mapping[str, Forecast]:
        said = field.values_in(view, opponent, view.history[-8 * len(view.players) :])[-1:]
        return {"last": Forecast(said)} if said and field.legal.allows(said[0]) else {}


def similarity(one: Any, other: Any) -> float:
    """From 0 to 1: the share of common words, the nearness of numbers, or the mean over the parts."""
    if one == other:
        return 1.0
    if is_number(one) and is_number(other):
        return float(1 - abs(one - other) / (abs(one) + abs(other)))
    if isinstance(one, str) and isinstance(other, str):
        words, others = set(one.casefold().split()), set(other.casefold().split())
        return len(words & others) / max(1, len(words | others))
    if isinstance(one, list) and isinstance(other, list):
        return sum(map(similarity, one, other)) / max(len(one), len(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(similarity(one[field], other[field]) for field in sorted(one) if field in other) / len(one | other)
    return 0.0
