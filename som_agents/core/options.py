"""Checks options against the annotations of the function or class that takes them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, wraps
from typing import Annotated, Any, ParamSpec, TypeVar, get_type_hints
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from som_agents.core.errors import BadInput, unknown

P = ParamSpec("P")
R = TypeVar("R")

Seats = Annotated[int, Field(ge=2, le=100)]
Rounds = Annotated[int, Field(ge=1, le=10_000)]
Positive = Annotated[int, Field(ge=1, le=1_000_000_000)]
Share = Annotated[float, Field(ge=0, le=1)]
Recipe = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_recipes: WeakKeyDictionary[Any, Recipe] = WeakKeyDictionary()


def option_defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    """The options of a factory, which are its keyword-only parameters, with their defaults."""
    parameters = inspect.signature(factory).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def leaves(options: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The values at every depth of nested tables and lists, each with the name that it stands under."""
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from leaves(value, str(key))
    elif isinstance(options, list | tuple):
        for value in options:
            yield from leaves(value, name)
    else:
        yield name, options


@cache
def _validators(factory: Callable[..., Any]) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(getattr(factory, "func", factory), include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    # Wrapped in a tuple, because pydantic refuses a config for a bare dataclass.
    return {
        name: TypeAdapter(tuple[hints.get(name, Any)], config=config)  # type: ignore[misc,arg-type]
        for name in option_defaults(factory)
    }


def check_options(owner: str, factory: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options converted to their annotated types, or a `BadInput` that names the wrong one."""
    validators = _validators(factory)
    checked = {}
    for name, value in given.items():
        if name not in validators:
            raise unknown(f"{owner} option", name, validators)
        try:
            (checked[name],) = validators[name].validate_python((value,))
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise BadInput(f"{owner} cannot take {name}={value!r}. {cause}.") from None
    return checked


def checks_options(builder: Callable[P, R]) -> Callable[P, R]:
    """Make a builder check its keyword-only options on every call. What its `**keywords` take is its own affair."""
    owner = builder.__name__.replace("_", "-")
    parameters, declared = inspect.signature(builder).parameters, option_defaults(builder)
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    @wraps(builder)
    def build(*args: P.args, **kwargs: P.kwargs) -> R:
        options = {
            name: value for name, value in kwargs.items() if name in declared or not (is_open or name in parameters)
        }
        kwargs.update(check_options(owner, builder, options))
        built = builder(*args, **kwargs)
        with suppress(TypeError):  # It cannot be a weak key.
            _recipes[_original(built)] = (builder, args, kwargs)
        return built

    return build


def how_built(player: object) -> Recipe | None:
    """The builder, the arguments and the options that made a player, if that builder `checks_options`."""
    with suppress(TypeError):
        return _recipes.get(_original(player))
    return None


def _original(player: object) -> object:
    """The copies of a compiled graph, as `with_config` makes them, share its `builder`."""
    return getattr(player, "builder", player)
