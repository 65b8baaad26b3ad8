"""Every game, method and scripted player by name, and how a spec becomes one.

A user's own is named as `python:class=module.Name`, or by an entry point of an installed package.
"""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel

from som_agents import games, graphs
from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import check_options, option_defaults
from som_agents.core.specs import format_spec, parse_spec
from som_agents.games import Game, board, negotiation, scripted
from som_agents.games.check import reporting
from som_agents.games.outside.bots import axelrod, roshambo
from som_agents.games.scripted import Script
from som_agents.graphs.agent import Agent
from som_agents.human import human
from som_agents.opponents.contract import Forecaster
from som_agents.retrieval.boards import nearest

GAMES: dict[str, type[Game]] = {
    "guess-average": games.GuessAverage,
    "survival-auction": games.SurvivalAuction,
    "undercover": games.Undercover,
    "tic-tac-toe": games.TicTacToe,
    "connect-four": games.ConnectFour,
    "negotiation": games.Negotiation,
    "matrix": games.Matrix,
    "openspiel": games.OpenSpiel,
    "textarena": games.TextArena,
}
METHODS: dict[str, Callable[..., Agent]] = {
    "direct": graphs.direct,
    "cot": graphs.cot,
    "persona": graphs.persona,
    "reflexion": graphs.reflexion,
    "self-refine": graphs.self_refine,
    "pcot": graphs.pcot,
    "tot": graphs.tot,
    "k-level": graphs.k_level,
    "som": graphs.som,
    "single-cot": graphs.single_cot,
    "multi-cot": graphs.multi_cot,
    "tree-cot": graphs.tree_cot,
    "entropy-cot": graphs.entropy_cot,
    "next-token": graphs.next_token,
    "strategist": graphs.strategist,
    "mixed": graphs.mixed,
}
SCRIPTED: dict[str, Callable[..., Script | Agent]] = {
    "random": scripted.random,
    "human": human,
    "all-in": scripted.all_in,
    "level0-fix": scripted.level0_fix,
    "level0-var": scripted.level0_var,
    "monotrend-fix": scripted.monotrend_fix,
    "monotrend-var": scripted.monotrend_var,
    "lastbids-fix": scripted.lastbids_fix,
    "lastbids-var": scripted.lastbids_var,
    "rule": scripted.rule,
    "time-based": negotiation.time_based,
    "firm": negotiation.firm,
    "mirror": negotiation.mirror,
    "minimax": board.minimax,
    "ranked": board.ranked,
    "nearest": nearest,
    "roshambo": roshambo,
    "axelrod": axelrod,
}

CLIENT_OPTIONS = option_defaults(graphs.ModelClient.__init__)
MODEL_OPTIONS = ("model", "teacher")
PYTHON = "python"
BASE = "base"
"""The option whose value is itself a spec."""


def make_game(spec: str | Game) -> Game:
    if isinstance(spec, Game):
        return spec
    name, options = parse_spec(spec)
    game = GAMES.get(name) or _own_game(name, options)
    with reporting(game):
        return game(**check_options(game.name, game, options))


def game_label(game: Game) -> str:
    defaults = option_defaults(type(game))
    return format_spec(game.name, {key: value for key, value in game.options.items() if value != defaults[key]})


@dataclass(frozen=True)
class PlayerSpec:
    """A method or scripted player with checked options, not yet given its model."""

    name: str
    options: dict[str, Any]
    client_options: dict[str, Any]
    model: str | None = None
    teacher: str | None = None
    """The model that plays this agent's warm-up games, if it is not its own."""
    own_builder: Callable[..., Any] | None = None
    """The builder of a method that is the user's own."""

    @classmethod
    def parse(cls, spec: str) -> "PlayerSpec":
        name, options = parse_spec(spec)
        if name in SCRIPTED:
            return cls(name, check_options(name, SCRIPTED[name], options), {})
        own = None if name in METHODS else _own_builder(name, options)
        if not positional(builder := own or METHODS[name]):
            return cls(name, check_options(spec, builder, options), {}, own_builder=own)
        known = [*option_defaults(builder), *MODEL_OPTIONS, *CLIENT_OPTIONS]
        for key in options.keys() - known:
            raise unknown(f"{name} option", key, known)
        models = {key: options.pop(key) for key in MODEL_OPTIONS if key in options}
        if not all(isinstance(model, str) and model for model in models.values()):
            raise BadInput(f"In {spec!r}, give a model's name, such as model=openai:gpt-4o.")
        client = {key: options.pop(key) for key in CLIENT_OPTIONS if key in options}
        client = check_options(name, graphs.ModelClient.__init__, client)
        if not own and isinstance(options.get(BASE), str):
            _base(options[BASE])  # A wrong one is refused before any model is made.
        return cls(name, check_options(name, builder, options), client, own_builder=own, **models)

    @property
    def uses_model(self) -> bool:
        if self.own_builder:
            return bool(positional(self.own_builder) and getattr(self.own_builder, "keywords", {}).get("llm", True))
        return self.name in METHODS and self.options.get("llm", True)

    def build(self, model: BaseChatModel | None) -> Agent | Script:
        client = graphs.ModelClient(model, **self.client_options) if model else None
        if self.own_builder:
            return _build_own(self.own_builder, [client] if client else [], self.options)
        if self.name in SCRIPTED:
            return SCRIPTED[self.name](**self.options)
        options = dict(self.options)
        if isinstance(options.get(BASE), str):
            options[BASE] = base = _base(options[BASE])
            if isinstance(base, PlayerSpec):
                options[BASE] = replace(base, client_options=self.client_options | base.client_options).build(model)
        return METHODS[self.name](client, **options)


def parse_predictor(spec: str) -> Forecaster | PlayerSpec:
    """As `PlayerSpec.parse`, but it may name a forecaster too, whose class is given the options."""
    name, options = parse_spec(spec)
    found = load(path) if (path := _own_path("methods", name, options)) else None
    if isinstance(found, Forecaster) and options:
        raise BadInput(f"{path} is a forecaster that is already made, so it takes no options.")
    if not (isinstance(found, type) and issubclass(found, Forecaster)):
        return found if isinstance(found, Forecaster) else PlayerSpec.parse(spec)
    for key, value in options.items():
        with suppress(TypeError, ValueError):  # What is not a number or a flag stays as it is.
            options[key] = json.loads(value)
    try:
        return found(**options)
    except Exception as error:  # The user's class may fail in any way.
        raise BadInput(f"The forecaster {path} could not be made: {type(error).__name__}: {error}") from error


def _base(spec: str) -> Forecaster | PlayerSpec:
    """What `base=SPEC` names. It shares the model of the agent that it serves."""
    base = parse_predictor(spec)
    if isinstance(base, PlayerSpec) and base.name in SCRIPTED:
        raise BadInput(f"{base.name} is a scripted player, which makes no predictions, so it cannot be a base.")
    if isinstance(base, PlayerSpec) and (base.model or base.teacher):
        raise BadInput(f"In base={spec}, leave the model out: a base uses that of its agent.")
    return base


def _build_own(builder: Callable[..., Any], clients: list[Any], options: dict[str, Any]) -> Agent | Script:
    name = getattr(builder, "__name__", builder)
    try:
        player: Agent | Script = builder(*clients, **options)
    except BadInput:
        raise
    except Exception as error:  # The user's code may fail in any way.
        raise BadInput(f"The method {name} could not be built: {type(error).__name__}: {error}") from error
    if not (hasattr(player, "ainvoke") or callable(player)):
        raise BadInput(f"The method {name} must return a compiled graph, and returned a {type(player).__name__}.")
    return player


def positional(builder: Callable[..., Any]) -> list[str]:
    """A builder's parameters other than its options: the model, or none."""
    parameters = inspect.signature(builder).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def is_graph(player: object) -> bool:
    return hasattr(player, "ainvoke") and not isinstance(player, type)


def installed(kind: Literal["games", "methods"]) -> dict[str, str]:
    """The paths of the entry points in the group `som_agents.games` or `som_agents.methods`. Nothing is imported."""
    return {point.name: f"{point.module}.{point.attr}" for point in entry_points(group=f"som_agents.{kind}")}


def _own_path(kind: Literal["games", "methods"], name: str, options: dict[str, Any]) -> str | None:
    """Takes `class` out of the options."""
    if name != PYTHON:
        return installed(kind).get(name)
    path = options.pop("class", None)
    if not isinstance(path, str) or "." not in path.replace(":", ".").strip("."):
        raise BadInput("Name your own code as python:class=my_module.MyName.")
    return path.replace(":", ".")


def _own_game(name: str, options: dict[str, Any]) -> type[Game]:
    if not (path := _own_path("games", name, options)):
        raise unknown("game", name, [*GAMES, *installed("games"), PYTHON])
    if not (isinstance(game := load(path), type) and issubclass(game, Game)):
        raise BadInput(f"{path} is not a game: it must be a subclass of som_agents.games.Game.")
    if missing := sorted(game.__abstractmethods__):
        raise BadInput(f"The game {path} must define {', '.join(missing)}.")
    if not isinstance(getattr(game, "name", None), str):
        raise BadInput(f'The game {path} must have a name, as in name = "my-game".')
    return game


def _own_builder(name: str, options: dict[str, Any]) -> Any:
    if not (path := _own_path("methods", name, options)):
        raise unknown("agent", name, [*METHODS, *SCRIPTED, *installed("methods"), PYTHON])
    if is_graph(method := load(path)):
        return partial(load, path)
    if not callable(method) or len(positional(method)) > 1:
        raise BadInput(
            f"{path} is not a method: it must be a compiled graph, or a function that returns one, "
            "and takes at most a model and then keyword-only options."
        )
    return method


def load(path: str) -> Any:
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
