"""Every game, method and scripted player by name, and how a spec becomes one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents import games, graphs
from som_agents.games import Game, scripted
from som_agents.games.errors import BadInput, unknown
from som_agents.games.options import check_options, option_defaults
from som_agents.games.outside.roshambo import roshambo
from som_agents.games.scripted import Script
from som_agents.graphs.agent import Agent
from som_agents.specs import format_spec, parse_spec

GAMES: dict[str, type[Game]] = {
    "guess-average": games.GuessAverage,
    "survival-auction": games.SurvivalAuction,
    "undercover": games.Undercover,
    "openspiel": games.OpenSpiel,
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
    "strategist": graphs.strategist,
    "mixed": graphs.mixed,
}
SCRIPTED: dict[str, Callable[..., Script]] = {
    "random": scripted.random,
    "all-in": scripted.all_in,
    "level0-fix": scripted.level0_fix,
    "level0-var": scripted.level0_var,
    "monotrend-fix": scripted.monotrend_fix,
    "monotrend-var": scripted.monotrend_var,
    "lastbids-fix": scripted.lastbids_fix,
    "lastbids-var": scripted.lastbids_var,
    "roshambo": roshambo,
}

DOOR_OPTIONS = option_defaults(graphs.Door.__init__)
MODEL_OPTIONS = ("model", "teacher")


def make_game(spec: str | Game) -> Game:
    if isinstance(spec, Game):
        return spec
    name, options = parse_spec(spec)
    if name not in GAMES:
        raise unknown("game", name, GAMES)
    return GAMES[name](**check_options(name, GAMES[name], options))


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
    door_options: dict[str, Any]
    model: str | None = None
    teacher: str | None = None
    """The model that plays this agent's warm-up games, if it is not its own."""

    @classmethod
    def parse(cls, spec: str) -> "PlayerSpec":
        name, options = parse_spec(spec)
        if name in SCRIPTED:
            return cls(name, check_options(name, SCRIPTED[name], options), {})
        if name not in METHODS:
            raise unknown("agent", name, [*METHODS, *SCRIPTED])
        known = [*option_defaults(METHODS[name]), *MODEL_OPTIONS, *DOOR_OPTIONS]
        for key in options.keys() - known:
            raise unknown(f"{name} option", key, known)
        models = {key: options.pop(key) for key in MODEL_OPTIONS if key in options}
        if not all(isinstance(model, str) and model for model in models.values()):
            raise BadInput(f"In {spec!r}, give a model's name, such as model=openai:gpt-4o.")
        door = {key: options.pop(key) for key in DOOR_OPTIONS if key in options}
        door = check_options(name, graphs.Door.__init__, door)
        return cls(name, check_options(name, METHODS[name], options), door, **models)

    @property
    def uses_model(self) -> bool:
        return self.name in METHODS and self.options.get("llm", True)

    def build(self, model: BaseChatModel | None) -> Agent | Script:
        if self.name in SCRIPTED:
            return SCRIPTED[self.name](**self.options)
        door = graphs.Door(model, **self.door_options) if model else None
        return METHODS[self.name](door, **self.options)
