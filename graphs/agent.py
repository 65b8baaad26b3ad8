"""The agent contract: a compiled graph from `{view, memory}` to `{decision, memory}`.

Every method observes, learns from the events that its memory has not seen, predicts, and acts.
`task="learn"` or `task="predict"` stops it after that stage. Any agent can be a step of another.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from langchain_core.runnables import Runnable
from langgraph.config import get_config
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from som_agents.core.concurrency import Step, StepFunction
from som_agents.core.errors import BadInput, unknown
from som_agents.games.view import View
from som_agents.graphs.episodes import EPISODE_STATE, position, relation
from som_agents.graphs.nesting import STAGE, Nested, is_agent, learning_step, require_stage
from som_agents.graphs.state import (
    STAGES,
    Agent,
    AgentInput,
    AgentOutput,
    AgentState,
    Decision,
    Progress,
    Task,
    Update,
    decide,
    past_of,
    unseen,
    view_of,
)
from som_agents.llm import ModelClient
from som_agents.llm.context import Context

__all__ = [
    "EPISODE_STATE",
    "Agent",
    "AgentInput",
    "AgentOutput",
    "AgentState",
    "Decision",
    "Task",
    "Update",
    "build_agent",
    "decide",
    "past_of",
    "unseen",
    "view_of",
]

Steps = Sequence[StepFunction | Runnable[Any, Any]]


def build_agent(
    name: str,
    door: ModelClient | None,
    *,
    learn: Steps = (),
    predict: Steps = (),
    act: Steps,
    routes: Mapping[str, Callable[[Any], str]] | None = None,
    state: type = AgentState,
    check: Callable[[View], object] | None = None,
    recalls_games: bool = True,
    checkpointer: Checkpointer = None,
) -> Agent:
    """An agent made of steps in a row. A step is a function from the state to an update, a subgraph, or an agent.

    The function may be plain or async. An agent learns from every view, and adds what it gives at that stage to the
    decision. What a step keeps under `memory["episode_state"][name]` lasts for one episode, and the rest carries over.

    Args:
        name: The method's name.
        door: The method's model client, or None if it has no model.
        learn: The steps that learn from the `unseen` events.
        predict: The steps that set the decision's `predictions`.
        act: The steps that set its `action`.
        routes: By a step's name, a function from the state to the name of the step that follows it.
        state: A subclass of `AgentState`, if the steps hand each other further keys.
        check: Raises `BadInput` for a view that the method cannot play, before any call.
        recalls_games: Whether memory keeps the transcripts of finished games for later prompts.
        checkpointer: Keeps the state, and so the memory, from one call to the next in a thread.

    Example:
        >>> from som_agents.games import GuessAverage
        >>> def lowest(state):
        ...     return decide(state, action=view_of(state).legal["min"])
        >>> agent = build_agent("lowest", None, act=[lowest])
        >>> agent.invoke({"view": GuessAverage().view("P1"), "memory": {}})["decision"]["action"]
        1
    """
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        state, context_schema=Context, input_schema=AgentInput, output_schema=AgentOutput
    )
    graph.add_node("observe", Step(_observer(door, check, recalls_games), quick=True), input_schema=AgentInput)
    stages: dict[str, Task] = {"observe": "learn"}
    nested: list[Nested] = []
    for stage, steps in zip(STAGES, (learn, predict, act), strict=True):
        if not isinstance(steps, Sequence):
            raise BadInput(f"{name} needs a list of steps, as in {stage}=[step].")
        for step in steps:
            node = _node(step, stage, nested, stages)
            graph.add_node(node.get_name(), node, metadata={STAGE: stage})
            stages[node.get_name()] = stage
    routes, end = routes or {}, END
    for source in routes.keys() - stages.keys():
        raise unknown(f"step of {name} to route from,", source, stages)
    if any(routes or each.stage != "learn" for each in nested):
        end = "learn-if-unasked"
        graph.add_node(end, learning_step(nested)).add_edge(end, END)
    graph.add_edge(START, "observe")
    for source, target in pairwise([*stages, end]):
        if source in routes:
            graph.add_conditional_edges(source, routes[source], _targets(routes[source], stages, end))
        elif stages.get(target, stages[source]) == stages[source]:
            graph.add_edge(source, target)
        else:
            graph.add_conditional_edges(source, _gate(target, stages[target], end), [target, end])
    return graph.compile(checkpointer, name=name)


def _node(step: Any, stage: Task, nested: list[Nested], taken: Mapping[str, Task]) -> Runnable[Any, Any]:
    """The step as a node. An agent is added to `nested`."""
    if not (isinstance(step, Runnable) or callable(step)):
        raise BadInput(f"A step is a function of the state, a subgraph or an agent, not {step!r:.80}.")
    node = step if isinstance(step, Runnable) else Step(step)
    name = node.get_name()
    if is_agent(step):
        require_stage(step, stage)
        name += f"-{len(nested) + 1}" if name in taken else ""
        nested.append(Nested(step, name, stage, shares_memory=not nested))
        return nested[-1].step()
    if name in taken:
        raise BadInput(f"Two steps are named {name!r}. Give each function a name of its own.")
    return node


def _targets(route: Callable[[Any], str], steps: Mapping[str, Task], end: str) -> dict[Any, str]:
    """Where a route may lead: to the names of its `Literal`, or else to any step."""
    returned = getattr(route, "__annotations__", {}).get("return")
    names = get_args(returned) if get_origin(returned) is Literal else (*steps, END)
    return {name: end if name == END else name for name in names}


def _gate(target: str, stage: Task, end: str) -> Step:
    def wanted(state: Mapping[str, Any]) -> str:
        return target if STAGES.index(state["stop_after"]) >= STAGES.index(stage) else end

    return Step(wanted, quick=True)


def _refuse_amnesia(view: View) -> None:
    """Nested in a graph whose state has no memory, an agent would start empty at every turn, in silence."""
    is_nested = "|" in get_config()["configurable"].get("checkpoint_ns", "")
    if is_nested and any(event["player"] == view.seat for event in view.history):
        raise BadInput(
            f"{view.seat} has moved before, but the agent was given no memory, so it would start empty at every turn. "
            'Give the parent graph\'s state a "memory" key and keep it, or use a Consultant with a store. '
            "To start afresh, pass memory={}."
        )


def _observer(client: ModelClient | None, check: Callable[[View], object] | None, recalls: bool) -> StepFunction:
    def observe(given: AgentInput) -> Update:
        if "view" not in given:
            raise BadInput('An agent needs a view: invoke it with {"view": view, "memory": memory}.')
        view = view_of(given)
        task = given.get("task") or ("learn" if view.over else "act" if given.get("what_if") is None else "predict")
        if task not in STAGES:
            raise unknown("task", task, STAGES)
        if task == "act" and view.seat not in view.to_move:
            raise BadInput(f"It is not the turn of {view.seat}. Ask with task='learn' or task='predict'.")
        if check:
            check(view)
        if "memory" not in given:
            _refuse_amnesia(view)
        if not isinstance(given.get("memory") or {}, Mapping):
            raise BadInput(f"Memory is the dict that the agent last returned, or {{}}, not {given['memory']!r:.80}.")
        memory = dict(given.get("memory") or {})
        progress = given.get("within") or _advance(view, memory)
        if client and recalls and not progress["archived"] and view.over and progress["learned_to"] < view.last_event:
            memory["past"] = client.archive(view, memory.get("past", []))
        dropped = client.dropped(view, memory.get("past", [])) if client else 0
        decision = Decision(action=None, predictions={}, reasoning="", trace={}, history_dropped=dropped)
        return {
            "view": view,
            "memory": memory,
            "decision": decision,
            "stop_after": task,
            **progress,
            "archived": progress["archived"] or bool(client and recalls),
            "consulted": [],
            "supposed": given.get("what_if"),
        }

    return observe


def _advance(view: View, memory: dict[str, Any]) -> Progress:
    """Move the memory's place in the episode to the end of the view, and say where it stood."""
    standing = relation(view, memory, may_restart=True)
    learned_to = -1 if standing == "new" else min(memory["seen"], view.last_event)
    if standing == "new":
        memory.pop(EPISODE_STATE, None)
    if standing != "stale":
        memory.update(position(view))
    return Progress(learned_to=learned_to, new_game=standing == "new", archived=False)
