"""An action as one or more fields. A record is forecast field by field, and any other action is its only field."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from som_agents.games.spaces import Space
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, Forecasts, State

T = TypeVar("T")

MOST_OPTIONS = 80
"""A longer list of options is treated like free text."""


class Field(NamedTuple):
    name: str | None
    """None for an action that is not a record."""
    legal: Space
    key: str
    """Where what is learned of it is kept: "bid:number", "move.price:number"."""

    def of(self, action: Any) -> Any:
        """The field's value in anyone's action, or None."""
        if self.name is None:
            return action
        return action.get(self.name) if isinstance(action, Mapping) else None

    def values_in(self, view: View, opponent: str, events: Iterable[Event]) -> list[Any]:
        """Its values in those events that are the opponent's, and of the kind that it takes next."""
        own = (opponent, legal_of(view, opponent).name)
        values = (self.of(event["action"]) for event in events if (event["player"], event["kind"]) == own)
        return [value for value in values if value is not None]


def family_of(legal: Mapping[str, Any]) -> str:
    fits = legal["kind"] in ("number", "choice") and len(legal.get("options", ())) <= MOST_OPTIONS
    return str(legal["kind"]) if fits else "other"


def fields_of(legal: Space) -> list[Field]:
    if "fields" not in legal:
        return [Field(None, legal, f"{legal.name}:{family_of(legal)}")]
    return [Field(name, space, f"{legal.name}.{name}:{family_of(space)}") for name, space in legal["fields"].items()]


def for_the_last_view(function: Callable[[View, str], T]) -> Callable[[View, str], T]:
    """Keeps the last result, because several forecasters ask the same of one view in a row."""
    last: list[tuple[View, tuple[int, str], T]] = []

    @wraps(function)
    def cached(view: View, about: str) -> T:
        key = (len(view["history"]), about)
        for known, known_key, result in last:
            if known is view and known_key == key:
                return result
        last[:] = [(view, key, result := function(view, about))]
        return result

    return cached


def legal_of(view: View, player: str) -> Space:
    legal: Space | None = view["players"][player]["legal"]
    assert legal is not None, "only a player who is still in the game is forecast"
    return legal


def latest_actions(view: View) -> dict[str, Any]:
    """The last action of each player who is still in the game and has acted lately."""
    events = view.history[-4 * len(view.players) :]
    return {event["player"]: event["action"] for event in events if view.players[event["player"]]["legal"]}


class FieldForecaster(Forecaster, ABC):
    """Forecasts each field of one family on its own, with a state for each."""

    family: str

    @abstractmethod
    def forecast_field(self, view: View, opponent: str, field: Field, state: State) -> Mapping[str, Forecast]: ...

    def update_field(self, view: View, event: Event, field: Field, value: Any, state: State) -> None:
        """Learn from the field's value in one real action."""

    def forecast(self, view: View, opponent: str, state: State) -> Forecasts:
        by_name: dict[str, dict[str, Forecast]] = {}
        for field in self._fields(view, opponent):
            own = State(state.opponent.get(field.key, {}), state.episode.get(field.key, {}), state.memory)
            made = self.forecast_field(view, opponent, field, own)
            if field.name is None:
                return made
            for name, forecast in made.items():
                by_name.setdefault(name, {})[field.name] = forecast
        return {name: Forecast.by_field(parts) for name, parts in by_name.items()}

    def update(self, view: View, event: Event, state: State) -> None:
        for field in self._fields(view, event["player"]):
            if (value := field.of(event["action"])) is not None:
                own = State(state.opponent.setdefault(field.key, {}), state.episode.setdefault(field.key, {}))
                self.update_field(view, event, field, value, own)

    def _fields(self, view: View, opponent: str) -> list[Field]:
        return [field for field in fields_of(legal_of(view, opponent)) if field.key.endswith(self.family)]
