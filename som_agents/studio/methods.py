"""A method as Studio wants it: options as an assistant's settings, and an example as its input."""

import json
from functools import cache, lru_cache
from typing import Annotated, Any, get_type_hints

from langgraph.channels import EphemeralValue
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, create_model
from typing_extensions import TypedDict

from som_agents.api import chat_model
from som_agents.arena.experiment import default_model
from som_agents.catalog import METHODS, PlayerSpec, make_game
from som_agents.core.options import option_defaults
from som_agents.core.specs import format_spec
from som_agents.games import View
from som_agents.games.scripted import random_move
from som_agents.graphs.agent import Agent, AgentOutput, Task, Update

_BOARD_METHODS = ("single-cot", "multi-cot", "tree-cot", "entropy-cot")


class ModelChoice(BaseModel):
    model: str = Field(default_factory=default_model, description="local:ID, or a provider's, such as openai:gpt-4o")
    base_url: str = Field(default="", description="An OpenAI-compatible server, if the model is on one")


class _State(TypedDict, total=False):
    view: dict[str, Any]
    memory: dict[str, Any]
    decision: dict[str, Any]
    task: Annotated[Task | None, EphemeralValue(str)]


_shared_model = cache(chat_model)


@lru_cache(maxsize=128)
def shared_player(spec: str, model: str, base_url: str) -> Any:
    player = PlayerSpec.parse(spec)
    return player.build(_shared_model(player.model or model, base_url=base_url or None) if player.uses_model else None)


def build_method(method: str, /, model: str = "", base_url: str = "", **options: Any) -> Agent:
    # A form sends every field, touched or not.
    defaults = json.loads(json.dumps(option_defaults(METHODS[method])))
    spec = format_spec(method, {key: value for key, value in options.items() if value != defaults[key]})
    agent = shared_player(spec, model or default_model(), base_url)
    example = _example_view(method)

    def take_input(state: _State) -> Update:
        return {"view": state.get("view") or example, "memory": state.get("memory", {}), "task": state.get("task")}

    inputs = create_model(
        "Input",
        view=(dict[str, Any], Field(json.loads(json.dumps(example)), description="What the seat sees")),
        task=(Task | None, Field(None, description="Stop after learning, or after predicting")),
    )
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        _State, context_schema=_settings_of(method), input_schema=inputs, output_schema=AgentOutput
    )
    graph.add_node("input", take_input).add_node(method, agent, input_schema=_State)
    return graph.add_edge(START, "input").add_edge("input", method).compile(name=method)


def _example_view(method: str) -> View:
    """Seat 0's view a little way into a game that the method can play."""
    game = make_game("tic-tac-toe" if method in _BOARD_METHODS else "survival-auction:seats=3")
    while len(game.history) < 3 or "P1" not in game.to_move():
        game.step({player: random_move(game.view(player), seed) for seed, player in enumerate(game.to_move())})
    return game.view("P1")


def _settings_of(method: str) -> type[BaseModel]:
    hints = get_type_hints(METHODS[method], include_extras=True)
    fields: dict[str, Any] = {"seed": (int | None, Field(None, description="Makes a decision repeatable"))}
    for name, default in option_defaults(METHODS[method]).items():
        try:
            if hints[name] is Any:  # A form gives a spec for it.
                hints[name] = str | None
            TypeAdapter(hints[name]).json_schema()
            fields[name] = (hints[name], default)
        except PydanticUserError:
            # It also takes an object, which a form cannot give.
            fields[name] = (str | None, default)
    return create_model("Settings", __base__=ModelChoice, **fields)
