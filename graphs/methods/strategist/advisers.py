"""The forecasters that cost model calls: K-Level and SOM, run as subgraphs side by side."""

from collections.abc import Mapping
from operator import or_
from typing import Annotated, Any

from langgraph.graph import END, START, StateGraph
from typing_extensions import TypedDict

from som_agents.games.view import Player
from som_agents.graphs.agent import Agent, AgentInput, Decision, Update, past_of, view_of
from som_agents.graphs.steps import Step, StepFunction

LEVELS, SOM = "k-level", "som"
_SOM_MEMORY = ("som", "som_game")
_SPECTATOR = "(spectator)"


class Advice(TypedDict):
    points: dict[str, dict[str, Any]]
    """By forecaster, then by rival."""
    memory: dict[str, Any]
    trace: dict[str, Any]


class _Request(TypedDict):
    view: dict[str, Any]
    memory: dict[str, Any]
    learned_to: int
    asking: dict[str, str]


class _Answers(TypedDict):
    advice: Annotated[dict[str, Advice], or_]


class _Panel(_Request, _Answers):
    pass


class _Consultation(_Panel, AgentInput):  # type: ignore[misc]
    decision: Decision


def adviser_of(forecaster: str) -> str | None:
    """The adviser behind a forecaster's name, or None for a cheap one."""
    return LEVELS if forecaster.startswith("level-") else SOM if forecaster == SOM else None


def panel(advisers: Mapping[str, Agent]) -> Agent:
    """A subgraph that runs the advisers named in "asking", and puts what they say in "advice"."""

    async def asked(state: _Request) -> list[str]:
        return [f"ask-{name}" for name in state["asking"]] or [END]

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(_Panel, input_schema=_Request, output_schema=_Answers)
    for name, agent in advisers.items():
        steps = (_pose_levels, _read_levels) if name == LEVELS else (_pose_som, _read_som)
        graph.add_node(f"ask-{name}", _consultation(name, agent, *steps))
    graph.add_conditional_edges(START, Step(asked), [*(f"ask-{name}" for name in advisers), END])
    return graph.compile(name="consult")


def _consultation(name: str, agent: Agent, pose: StepFunction, read: StepFunction) -> Agent:
    """The adviser gets a view, a memory and a decision of its own, and only its advice comes back."""
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(_Consultation, input_schema=_Request, output_schema=_Answers)
    graph.add_sequence([("pose", Step(pose)), (name, agent), ("read", Step(read))])
    return graph.add_edge(START, "pose").compile(name=f"ask-{name}")


async def _pose_levels(state: _Consultation) -> Update:
    view = view_of(state)
    # Where seats take turns, each is asked what it would do now, so that the levels still share their calls.
    movers = [player for player, entry in view.players.items() if entry["legal"]]
    view = view.replace(to_move=movers)
    if len(movers) == 2:
        # Seen from one of two seats, the levels alternate, and the rival would get only every other one.
        view = view.replace(players={**view.players, _SPECTATOR: Player(variables={}, legal=None)})
        view = view.as_seen_by(_SPECTATOR)
    return {"view": view, "memory": {"past": past_of(state)}, "task": "predict"}


async def _read_levels(state: _Consultation) -> Update:
    levels = state["decision"]["trace"]["levels"]
    points = {
        f"level-{level}": {position["seat"]: position["action"] for position in positions if "action" in position}
        for level, positions in sorted(levels.items())
    }
    return {"advice": {LEVELS: Advice(points=points, memory={}, trace=state["decision"]["trace"])}}


async def _pose_som(state: _Consultation) -> Update:
    memory = {key: state["memory"][key] for key in _SOM_MEMORY if key in state["memory"]}
    # It reflects on the latest events only. If it sat any out, its open predictions were for those.
    if "som_game" in memory and state["memory"].get("som_seen") != state["learned_to"]:
        memory["som_game"] = {**memory["som_game"], "pending": {}}
    return {"memory": memory | {"episode": state["view"]["episode"], "seen": state["learned_to"]}, "task": "predict"}


async def _read_som(state: _Consultation) -> Update:
    decision, memory = state["decision"], {key: state["memory"][key] for key in _SOM_MEMORY}
    memory["som_seen"] = state["memory"]["seen"]
    return {"advice": {SOM: Advice(points={SOM: decision["predictions"]}, memory=memory, trace=decision["trace"])}}
