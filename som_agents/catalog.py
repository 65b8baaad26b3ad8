"""Every game, method and scripted player by name, and how a spec becomes one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents import games, graphs, plugins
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
BASE = "base"
"""The option whose value is itself a spec."""


def make_game(spec: str | Game) -> Game:
    if isinstance(spec, Game):
        return spec
    name, options = parse_spec(spec)
    game = GAMES.get(name) or plugins.find_game(name, options)
    if game is None:
        raise unknown("game", name, [*GAMES, *plugins.installed("games"), plugins.PYTHON])
    with reporting(game):
        return game(**check_options(game.name, game, options))


def game_label(game: str | Game) -> str:
    if isinstance(game, str):
        return game.strip()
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
        own = None if name in METHODS else plugins.find_method(name, options)
        builder = own or METHODS.get(name)
        if builder is None:
            raise unknown("agent", name, [*METHODS, *SCRIPTED, *plugins.installed("methods"), plugins.PYTHON])
        if not plugins.positional(builder):
            return cls(name, check_options(spec, builder, options), {}, own_builder=own)
        known = [*option_defaults(builder), *MODEL_OPTIONS, *CLIENT_OPTIONS]
        for key in options.keys() - known:
            raise unknown(f"{name} option", key, known)
        models = {key: options.pop(key) for key in MODEL_OPTIONS if key in options}
        if not all(isinstance(model, str) and model for model in models.values()):
            raise BadInput(f"In {spec!r}, give a model's name, such as model=openai:gpt-4o.")
        client = {key: options.pop(key) for key in CLIENT_OPTIONS if key in options}
        client = check_options(name, graphs.ModelClient.__init__, client)
        if name in METHODS and isinstance(options.get(BASE), str):
            _base(options[BASE])  # A wrong one is refused before any model is made.
        return cls(name, check_options(name, builder, options), client, own_builder=own, **models)

    @property
    def uses_model(self) -> bool:
        if self.own_builder:
            wants_model = getattr(self.own_builder, "keywords", {}).get("llm", True)
            return bool(plugins.positional(self.own_builder) and wants_model)
        return self.name in METHODS and self.options.get("llm", True)

    def build(self, model: BaseChatModel | None) -> Agent | Script:
        if self.name in SCRIPTED and not self.own_builder:
            return SCRIPTED[self.name](**self.options)
        client = graphs.ModelClient(model, **self.client_options) if model else None
        if self.own_builder:
            return _build_own(self.own_builder, [client] if client else [], self.options)
        options = dict(self.options)
        if isinstance(options.get(BASE), str):
            options[BASE] = base = _base(options[BASE])
            if isinstance(base, PlayerSpec):
                options[BASE] = replace(base, client_options=self.client_options | base.client_options).build(model)
        return METHODS[self.name](client, **options)


def parse_predictor(spec: str) -> Forecaster | PlayerSpec:
    return plugins.find_forecaster(*parse_spec(spec)) or PlayerSpec.parse(spec)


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
