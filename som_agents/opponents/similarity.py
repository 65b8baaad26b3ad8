"""The forecaster for free text and lists, and how near two such values are."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, State
from som_agents.opponents.fields import Field, FieldForecaster, recent_values, remember

_REMEMBERED = 8


class Repetition(FieldForecaster):
    """The opponent says what it said last, or what is typical of it."""

    family = "other"

    def forecast_field(self, view: View, opponent: str, field: Field, state: State) -> Mapping[str, Forecast]:
        if not (recent := recent_values(view, opponent, field, state.episode, _REMEMBERED)):
            return {}
        points = {"last": recent[-1], "typical": max(recent, key=lambda one: sum(similarity(one, o) for o in recent))}
        return {name: Forecast([point]) for name, point in points.items() if field.legal.allows(point)}

    def update_field(self, view: View, event: Event, field: Field, value: Any, state: State) -> None:
        recent = recent_values(view, event["player"], field, state.episode, _REMEMBERED)
        remember(state.episode, event, [*recent, value], _REMEMBERED)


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
