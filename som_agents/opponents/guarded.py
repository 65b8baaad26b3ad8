"""Calls a forecaster, and holds it to the contract. Whatever it does wrong is reported under its name."""

import json
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from inspect import iscoroutinefunction
from typing import Any, TypeVar, cast

import orjson

from som_agents.core.errors import BadInput, IllegalMove, SomError
from som_agents.games.plain import LARGEST_NUMBER, NotPlain, plain
from som_agents.games.spaces import Space, is_number
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import Field, fields_of, legal_of

T = TypeVar("T")
Opinions = dict[str, dict[str, Forecast]]
"""By the key of a field, then by "forecaster/hypothesis"."""

MOST_HYPOTHESES, MOST_VALUES = 64, 10_000
GUESSED_LIMITS = "guessed_limits"
"""The option of a view that lists which of "min" and "max" are only guesses, so that a forecast may pass them."""


class BrokenForecaster(BadInput):
    def __init__(self, forecaster: Forecaster, fault: str) -> None:
        super().__init__(f"The forecaster {forecaster.name!r} {fault}")


def check_settings(forecaster: Any) -> None:
    if not isinstance(forecaster, Forecaster):
        is_class = isinstance(forecaster, type) and issubclass(forecaster, Forecaster)
        hint = f"Pass an instance: {forecaster.__name__}()." if is_class else "Subclass som_agents.graphs.Forecaster."
        raise BadInput(f"{forecaster!r:.80} is not a Forecaster. {hint}")
    if not (isinstance(forecaster.name, str) and forecaster.name and "/" not in forecaster.name):
        raise BrokenForecaster(forecaster, 'needs a name that is text, with no "/" in it.')
    if not (is_number(forecaster.prior) and 1e-6 <= forecaster.prior <= 1e6):
        raise BrokenForecaster(forecaster, f"needs a prior from 0.000001 to a million, not {forecaster.prior!r}.")
    if not (is_number(forecaster.cost) and forecaster.cost >= 0):
        raise BrokenForecaster(forecaster, f"needs a cost of 0 or more, not {forecaster.cost!r}.")
    for name in ("forecast", "update", "context"):
        if iscoroutinefunction(getattr(forecaster, name)):
            raise BrokenForecaster(forecaster, f"must define {name} with def, not async def. If it waits, set a cost.")


@contextmanager
def blamed(forecaster: Forecaster, method: str, view: View, given: Mapping[str, Any]) -> Iterator[None]:
    """Around a call of the user's code, which may fail in any way. It is `given` an opponent or an event."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SomError) and not isinstance(error, BadInput):
            raise
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, KeyError) and not given["variables"]:
            cause += ". If that is a variable: a past round has only the `variables` that its events were given."
        raise BrokenForecaster(forecaster, f"failed in {method}, in round {view.round}: {cause}") from error


async def ask(forecaster: Forecaster, view: View, opponent: str, state: State) -> Mapping[str, Forecast]:
    """What a costly forecaster says, by hypothesis."""
    with blamed(forecaster, "forecast", view, view.players[opponent]):
        made = await forecaster.aforecast(view, opponent, state)
    return _by_name(forecaster, made)


def context(forecaster: Forecaster, view: View, opponent: str, state: State) -> Hashable:
    with blamed(forecaster, "context", view, view.players[opponent]):
        found = forecaster.context(view, opponent, state)
    with suppress(TypeError):
        hash(found)
        return found
    raise BrokenForecaster(forecaster, f"must return a context that can be hashed, such as a tuple, not {found!r:.80}.")


def _by_name(forecaster: Forecaster, made: Any) -> Mapping[str, Forecast]:
    given = made if isinstance(made, dict | Mapping) else {forecaster.name: made}
    named = {name: each for name, each in given.items() if each is not None}
    if not all(isinstance(each, Forecast) for each in named.values()):
        raise BrokenForecaster(forecaster, f"must return a Forecast, as in Forecast([40]), or None, not {made!r:.80}.")
    if len(named) > MOST_HYPOTHESES or any(len(each.values) > MOST_VALUES for each in named.values()):
        raise BrokenForecaster(forecaster, f"may give {MOST_HYPOTHESES} forecasts of {MOST_VALUES:,} actions at most.")
    return named


def opinions(forecaster: Forecaster, made: Any, view: View, opponent: str, *, exact: bool) -> Opinions:
    """Its forecasts, field by field. Unless the view is `exact`, what is legal is a guess, and forecasts bend to it."""
    found, named, legal = Opinions(), _by_name(forecaster, made), legal_of(view, opponent)
    try:
        if "fields" in legal:
            _check_fields(named, legal)
        for field in fields_of(_opened(legal, view)) if named else ():
            for name, forecast in named.items():
                if (part := _part(forecast, field)) and (part := _legal(part, field.legal, exact)):
                    found.setdefault(field.key, {})[f"{forecaster.name}/{name}"] = part
    except (IllegalMove, NotPlain) as error:
        fault = f"forecast an illegal {legal.name} for {opponent} in round {view.round}: {error}."
        raise BrokenForecaster(forecaster, fault) from None
    return found


def _opened(legal: Space, view: View) -> Space:
    if legal["kind"] != "number" or not (guessed := view["options"].get(GUESSED_LIMITS)):
        return legal
    widest = {"min": -LARGEST_NUMBER, "max": LARGEST_NUMBER}
    return Space.of({**legal, **{end: widest[end] for end in guessed}, "whole": False})


def _check_fields(named: Mapping[str, Forecast], legal: Space) -> None:
    for value in (value for forecast in named.values() for value in forecast.values):
        if not (isinstance(value, Mapping) and value.keys() <= legal["fields"].keys()):
            hint = "" if isinstance(value, Mapping) else ". For single fields, use Forecast.by_field"
            raise IllegalMove(f"{value!r:.80} is not a record with fields among {', '.join(legal['fields'])}{hint}")


def _part(forecast: Forecast, field: Field) -> Forecast | None:
    if field.name is None:
        return forecast
    if forecast.fields:
        part = forecast.fields.get(field.name)
        return part and Forecast(part.values, part.chances, note=part.note or forecast.note)
    pairs = zip(map(field.of, forecast.values), forecast.chances, strict=True)
    return _of_pairs([(value, chance) for value, chance in pairs if value is not None], forecast.note)


def _legal(forecast: Forecast, legal: Space, exact: bool) -> Forecast | None:
    """A number need not be whole: 33.5 is a fair forecast of one."""
    low, high, options = legal.get("min", 0), legal.get("max", 0), legal.get("options", ())
    if not (is_numeric := legal["kind"] == "number") and all(type(v) is str and v in options for v in forecast.values):
        return forecast
    if is_numeric and all(type(v) in (int, float) and low <= v <= high for v in forecast.values):
        return forecast
    pairs = list(zip(plain(forecast.values, "A forecast"), forecast.chances, strict=True))
    if not is_numeric:
        return _of_pairs([(legal.check(v), chance) for v, chance in pairs if exact or legal.allows(v)], forecast.note)
    if exact and (wrong := [v for v, _ in pairs if not (is_number(v) and low <= v <= high)]):
        raise IllegalMove(f"{wrong[0]!r:.80} is not a number from {low} to {high}")
    return _of_pairs([(min(max(v, low), high), chance) for v, chance in pairs if is_number(v)], forecast.note)


def _of_pairs(pairs: list[tuple[Any, float]], note: str) -> Forecast | None:
    chances = [chance for _, chance in pairs]
    return Forecast([value for value, _ in pairs], chances, note=note) if any(chances) else None


def copied(value: T, forecaster: Forecaster, path: str) -> T:
    """A copy of plain JSON. Anything else is the fault of the forecaster that kept it."""
    with suppress(TypeError, ValueError):
        if (copy := orjson.loads(orjson.dumps(value))) == value:
            return cast(T, copy)
    try:  # orjson is faster, but takes no NumPy float and no huge integer, and does not say what is wrong.
        if (copy := json.loads(json.dumps(value, allow_nan=False))) != value:
            raise TypeError("it holds a tuple, or a key that is not text")
    except (TypeError, ValueError) as error:
        raise BrokenForecaster(forecaster, f"keeps {path} that is not JSON: {error}.") from None
    return cast(T, copy)
