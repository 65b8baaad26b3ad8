"""The agent contract: a compiled graph from `{view, memory}` to `{decision, memory}`.

Every method observes, learns from the events that its memory has not seen, predicts, and acts.
`task="learn"` or `task="predict"` stops it after that stage.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, NotRequired, cast, get_args

from langgraph.channels import EphemeralValue
from langgraph.config import get_config
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from som_agents.core.concurrency import Step, StepFunction
from som_agents.core.errors import BadInput, unknown
from som_agents.games.view import Event, View
from som_agents.graphs.episodes import EPISODE_STATE as EPISODE_STATE
from som_agents.graphs.episodes import position, relation
from som_agents.llm import ModelClient
from som_agents.llm.context import Context

Agent = CompiledStateGraph[Any, Any, Any, Any]
Task = Literal["learn", "predict", "act"]
Update = dict[str, Any]


class Decision(TypedDict):
    action: Any
    """None if the agent was asked only to learn or to predict."""
    predictions: dict[str, Any]
    """Each opponent's next action, for the opponents that the method predicted."""
    reasoning: str
    trace: dict[str, Any]
    """What the method did and changed. Each method documents its own keys."""
    history_dropped: int
    """Rounds left out of the prompts to keep to the token budget."""


class AgentInput(TypedDict):
    view: dict[str, Any]
    memory: NotRequired[dict[str, Any]]
    # Ephemeral, or a thread that once only learned would never act again.
    task: Annotated[NotRequired[Task], EphemeralValue(str)]
    # Moves of ours to suppose. A method that can weigh them gives the trace a "what_if".
    what_if: Annotated[NotRequired[list[Any] | None], EphemeralValue(list)]


class AgentOutput(TypedDict):
    decision: Decision
    memory: dict[str, Any]


class AgentState(TypedDict):
    view: dict[str, Any]
    memory: dict[str, Any]
    decision: Decision
    stop_after: Task
    learned_to: int
    """The id of the last event that the memory had seen before this run."""
    new_game: bool
    supposed: list[Any] | None


def view_of(state: Mapping[str, Any]) -> View:
    """The view in a step's state. After a checkpoint the state holds only its JSON form.

    Args:
        state: What the step was given.

    Example:
        >>> view_of({"view": {"rules": "Wait.", "seat": "us", "players": {"us": {}}}}).seat
        'us'
    """
    return View.of(state["view"])


def past_of(state: Mapping[str, Any]) -> list[list[str]]:
    """The transcripts of earlier games, for the client."""
    return cast(list[list[str]], state["memory"].get("past", []))


def unseen(state: Mapping[str, Any]) -> list[Event]:
    """The view's events that the memory had not seen before this run, oldest first: those for a step to learn.

    Args:
        state: What the step was given.

    Example:
        >>> async def count(state):
        ...     return {"memory": {**state["memory"], "events": state["memory"].get("events", 0) + len(unseen(state))}}
    """
    return view_of(state).since(state["learned_to"])


def decide(state: Mapping[str, Any], *, trace: Mapping[str, Any] | None = None, **fields: Any) -> Update:
    """A state update that sets these fields of the decision, and adds to its trace.

    Args:
        state: What the step was given.
        trace: Keys to add to the decision's trace.
        **fields: Any of `action`, `predictions` and `reasoning`.

    Example:
        >>> decide({"decision": {"action": None, "trace": {"asked": 2}}}, action=40, trace={"level": 1})
        {'decision': {'action': 40, 'trace': {'asked': 2, 'level': 1}}}
    """
    decision = state["decision"]
    return {"decision": {**decision, **fields, "trace": {**decision["trace"], **(trace or {})}}}


def build_agent(
    name: str,
    door: ModelClient | None,
    *,
    learn: Sequence[StepFunction | Agent] = (),
    predict: Sequence[StepFunction | Agent] = (),
    act: Sequence[StepFunction | Agent],
    routes: Mapping[str, Callable[[Any], str]] | None = None,
    state: type = AgentState,
    check: Callable[[View], object] | None = None,
    recalls_games: bool = True,
) -> Agent:
    """An agent made of steps in a row. A step is an async function from the state to an update, or a subgraph.

    What a step keeps under `memory["episode_state"][name]` lasts for one episode. The rest of memory carries over.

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

    Example:
        >>> from som_agents.games import GuessAverage
        >>> async def lowest(state):
        ...     return decide(state, action=view_of(state).legal["min"])
        >>> agent = build_agent("lowest", None, act=[lowest])
        >>> agent.invoke({"view": GuessAverage().view("P1"), "memory": {}})["decision"]["action"]
        1
    """
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        state, context_schema=Context, input_schema=AgentInput, output_schema=AgentOutput
    )
    graph.add_node("observe", Step(_observer(door, check, recalls_games)), input_schema=AgentInput)
    stages: dict[str, Task] = {"observe": "learn"}
    for stage, steps in zip(get_args(Task), (learn, predict, act), strict=True):
        for step in steps:
            node = step if isinstance(step, CompiledStateGraph) else Step(step)
            graph.add_node(node.get_name(), node)
            stages[node.get_name()] = stage
    graph.add_edge(START, "observe")
    for source, target in pairwise([*stages, END]):
        if routes and source in routes:
            graph.add_conditional_edges(source, routes[source])
        elif stages.get(target, stages[source]) == stages[source]:
            graph.add_edge(source, target)
        else:
            graph.add_conditional_edges(source, _gate(target, stages[target]), [target, END])
    return graph.compile(name=name)


def _gate(target: str, stage: Task) -> Step:
    order = get_args(Task)

    async def wanted(state: Mapping[str, Any]) -> str:
        return target if order.index(state["stop_after"]) >= order.index(stage) else END

    return Step(wanted)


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
    async def observe(given: AgentInput) -> Update:
        if "view" not in given:
            raise BadInput('An agent needs a view: invoke it with {"view": view, "memory": memory}.')
        view = view_of(given)
        task = given.get("task") or ("learn" if view.over else "act" if given.get("what_if") is None else "predict")
        if task not in get_args(Task):
            raise unknown("task", task, get_args(Task))
        if task == "act" and view.seat not in view.to_move:
            raise BadInput(f"It is not the turn of {view.seat}. Ask with task='learn' or task='predict'.")
        if check:
            check(view)
        if "memory" not in given:
            _refuse_amnesia(view)
        if not isinstance(given.get("memory") or {}, Mapping):
            raise BadInput(f"Memory is the dict that the agent last returned, or {{}}, not {given['memory']!r:.80}.")
        memory = dict(given.get("memory") or {})
        standing = relation(view, memory, may_restart=True)
        learned_to = -1 if standing == "new" else min(memory["seen"], view.last_event)
        if standing == "new":
            memory.pop(EPISODE_STATE, None)
        if standing != "stale":
            memory.update(position(view))
        if client and recalls and view.over and learned_to < view.last_event:
            memory["past"] = client.archive(view, memory.get("past", []))
        dropped = client.dropped(view, memory.get("past", [])) if client else 0
        decision = Decision(action=None, predictions={}, reasoning="", trace={}, history_dropped=dropped)
        return {
            "view": view,
            "memory": memory,
            "decision": decision,
            "stop_after": task,
            "learned_to": learned_to,
            "new_game": standing == "new",
            "supposed": given.get("what_if"),
        }

    return observe
