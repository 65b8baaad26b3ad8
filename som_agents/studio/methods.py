"""A method as Studio wants it: options as an assistant's settings, and an example as its input."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache
from typing import Any, get_type_hints

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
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
    task: Task | None


@cache
def shared_model(name: str, base_url: str) -> BaseChatModel:
    return chat_model(name, base_url=base_url or None)


def factory_for(method: str) -> Callable[[RunnableConfig], Awaitable[Agent]]:
    """Options such as K change a graph's shape, so the server builds one for each assistant."""

    async def factory(config: RunnableConfig) -> Agent:
        names = {*ModelChoice.model_fields, *option_defaults(METHODS[method])}
        given = {key: value for key, value in config.get("configurable", {}).items() if key in names}
        # Building imports libraries and reads files, which the server forbids on its event loop.
        return await asyncio.to_thread(_build, method, json.dumps(given, sort_keys=True))

    return factory


@lru_cache(maxsize=128)
def _build(method: str, settings: str) -> Agent:
    # A form sends every field, touched or not.
    defaults = json.loads(json.dumps(option_defaults(METHODS[method])))
    given = {key: value for key, value in json.loads(settings).items() if value not in (None, "", defaults.get(key))}
    choice = ModelChoice(**{key: given.pop(key) for key in ModelChoice.model_fields if key in given})
    spec = PlayerSpec.parse(format_spec(method, given))
    agent: Any = spec.build(shared_model(choice.model, choice.base_url) if spec.uses_model else None)
    example = example_view(method)

    def take_input(state: _State) -> Update:
        return {"view": state.get("view") or example, "memory": state.get("memory", {})}

    def forget_task(state: _State) -> Update:
        return {"task": None}

    inputs = create_model(
        "Input",
        view=(dict[str, Any], Field(json.loads(json.dumps(example)), description="What the seat sees")),
        task=(Task | None, Field(None, description="Stop after learning, or after predicting")),
    )
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        _State, context_schema=_settings_of(method), input_schema=inputs, output_schema=AgentOutput
    )
    graph.add_node("input", take_input).add_node(method, agent, input_schema=_State).add_node("output", forget_task)
    return graph.add_edge(START, "input").add_edge("input", method).add_edge(method, "output").compile(name=method)


def example_view(method: str) -> View:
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
