"""Finds a user's own game or method: by `python:class=module.Name`, or by an installed package's entry point."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal

from som_agents.core.errors import BadInput, unknown
from som_agents.games import Game
from som_agents.opponents.contract import Forecaster

Kind = Literal["games", "methods"]

PYTHON = "python"


def installed(kind: Kind) -> dict[str, EntryPoint]:
    """The entry points in the group `som_agents.games` or `som_agents.methods`. Nothing is imported."""
    return {point.name: point for point in entry_points(group=f"som_agents.{kind}")}


def find_game(name: str, options: dict[str, Any]) -> type[Game] | None:
    """The game that a spec names, if there is one. Takes `class` out of the options."""
    if not (path := _path("games", name, options)):
        return None
    game = _load(path)
    if not (isinstance(game, type) and issubclass(game, Game)):
        raise BadInput(f"{path} is not a game: it must be a subclass of som_agents.games.Game.")
    if missing := sorted(game.__abstractmethods__):
        raise BadInput(f"The game {path} must define {', '.join(missing)}.")
    if not isinstance(getattr(game, "name", None), str):
        raise BadInput(f'The game {path} must have a name, as in name = "my-game".')
    return game


def find_method(name: str, options: dict[str, Any]) -> Callable[..., Any] | None:
    """The builder that a spec names, if there is one. Takes `class` out of the options."""
    if not (path := _path("methods", name, options)):
        return None
    method = _load(path)
    if hasattr(method, "ainvoke") and not isinstance(method, type):
        return _Built(path).build
    if not callable(method) or len(positional(method)) > 1:
        raise BadInput(
            f"{path} is not a method: it must be a compiled graph, or a function that returns one, "
            "and takes at most a model and then keyword-only options."
        )
    builder: Callable[..., Any] = method
    return builder


def find_forecaster(name: str, options: dict[str, Any]) -> Forecaster | None:
    """The forecaster that a spec names, if it names one. The other options go to its class."""
    found = _load(path) if (path := _path("methods", name, options)) else None
    if not (isinstance(found, type) and issubclass(found, Forecaster)):
        if isinstance(found, Forecaster) and options:
            raise BadInput(f"{path} is a forecaster that is already made, so it takes no options.")
        return found if isinstance(found, Forecaster) else None
    for key, value in options.items():
        with suppress(TypeError, ValueError):  # What is not a number or a flag stays as it is.
            options[key] = json.loads(value)
    try:
        return found(**options)
    except Exception as error:  # The user's class may fail in any way.
        raise BadInput(f"The forecaster {path} could not be made: {type(error).__name__}: {error}") from error


def positional(builder: Callable[..., Any]) -> list[str]:
    """A builder's parameters other than its options: the model, or none."""
    parameters = inspect.signature(builder).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def is_builder(player: Any) -> bool:
    """Whether this makes a player from at most a model. A script, which is a player, takes a view and a seed."""
    if hasattr(player, "ainvoke") and not isinstance(player, type):
        return False
    try:
        inspect.signature(player).bind("view", "seed")
    except TypeError:
        return len(positional(player)) <= 1
    except ValueError:  # It has no signature to read.
        pass
    return False


class _Built:
    """A graph that is already compiled, by its path, which unlike the graph can be sent to another process."""

    def __init__(self, path: str) -> None:
        self.path = path

    def build(self) -> Any:
        return _load(self.path)


def _path(kind: Kind, name: str, options: dict[str, Any]) -> str | None:
    if name != PYTHON:
        point = installed(kind).get(name)
        return f"{point.module}.{point.attr}" if point else None
    path = options.pop("class", None)
    if not isinstance(path, str) or "." not in path.replace(":", ".").strip("."):
        raise BadInput("Name your own code as python:class=my_module.MyName.")
    return path.replace(":", ".")


def _load(path: str) -> Any:
    module_name, _, name = path.rpartition(".")
    # A console script, unlike `python`, does not look in the current folder. Last, so that it shadows nothing.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = import_module(module_name)
    except Exception as error:  # The user's module may fail in any way.
        absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        hint = " It must be installed, or lie in the current folder." if absent else ""
        raise BadInput(f"Cannot import {module_name} ({type(error).__name__}: {error}).{hint}") from error
    if not hasattr(module, name):
        raise unknown(f"name in {module_name},", name, [known for known in vars(module) if not known.startswith("_")])
    return getattr(module, name)
