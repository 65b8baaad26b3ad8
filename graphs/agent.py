"""The agent contract: a compiled graph from `{view, memory}` to `{decision, memory}`.

Every method observes, learns from the events that its memory has not seen, predicts, and acts.
`task="learn"` or `task="predict"` stops it after that stage. building.py wires a method's steps after `observe`.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NotRequired, cast

from langgraph.channels import EphemeralValue
from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput, unknown
from som_agents.games.view import Event, View
from som_agents.graphs.episodes import EPISODE_STATE as EPISODE_STATE
from som_agents.graphs.episodes import position, relation
from som_agents.llm import ModelClient
from som_agents.llm.moves import move_prompt

Agent = CompiledStateGraph[Any, Any, Any, Any]
Task = Literal["learn", "predict", "act"]
Update = dict[str, Any]

STAGES: tuple[Task, ...] = ("learn", "predict", "act")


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


class Progress(TypedDict):
    """What an agent has made of the view. It tells an agent inside it, whose memory has the same place."""

    learned_to: int
    """The id of the last event that the memory had seen before this run."""
    new_game: bool
    archived: bool
    """Whether this agent, or one around it, keeps the transcripts of finished games in memory."""


class AgentInput(TypedDict):
    view: dict[str, Any]
    memory: NotRequired[dict[str, Any]]
    # Ephemeral, or a thread that once only learned would never act again.
    task: Annotated[NotRequired[Task], EphemeralValue(str)]
    # Moves of ours to suppose. A method that can weigh them gives the trace a "what_if".
    what_if: Annotated[NotRequired[list[Any] | None], EphemeralValue(list)]
    within: Annotated[NotRequired[Progress], EphemeralValue(dict)]


class AgentOutput(TypedDict):
    decision: Decision
    memory: dict[str, Any]


class AgentState(AgentOutput, Progress):
    view: dict[str, Any]
    stop_after: Task
    supposed: list[Any] | None
    consulted: list[str]
    """The agents among its steps that have run on this view."""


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


async def ask_for_move(client: ModelClient, state: AgentState, advice: str = "", step: str = "move") -> Update:
    """The update in which the model reasons its way to our move, from the history and this advice."""
    view = view_of(state)
    answer = await client.ask(view, step, move_prompt(client, view, past_of(state), advice), view.legal, reason=True)
    return decide(state, action=answer.value, reasoning=answer.reasoning)


def check_task(task: object) -> None:
    if task is not None and task not in STAGES:
        raise unknown("task", task, STAGES)


def observe(
    given: AgentInput, client: ModelClient | None, check: Callable[[View], object] | None, recalls_games: bool
) -> Update:
    """Every agent's first step: it checks the input, and finds which of the view's events are new."""
    if "view" not in given:
        raise BadInput('An agent needs a view: invoke it with {"view": view, "memory": memory}.')
    view = view_of(given)
    task = given.get("task") or ("learn" if view.over else "act" if given.get("what_if") is None else "predict")
    check_task(task)
    if task == "act" and view.seat not in view.to_move:
        raise BadInput(f"It is not the turn of {view.seat}. Ask with task='learn' or task='predict'.")
    if check:
        check(view)
    memory = _memory(given, view)
    progress = given.get("within") or _advance(view, memory)
    if client and recalls_games and not progress["archived"]:
        if view.over and progress["learned_to"] < view.last_event:
            memory["past"] = client.archive(view, memory.get("past", []))
        progress = {**progress, "archived": True}
    dropped = client.dropped(view, memory.get("past", [])) if client else 0
    decision = Decision(action=None, predictions={}, reasoning="", trace={}, history_dropped=dropped)
    start = {"stop_after": task, "supposed": given.get("what_if"), "consulted": []}
    return {"view": view, "memory": memory, "decision": decision, **progress, **start}


def _memory(given: AgentInput, view: View) -> dict[str, Any]:
    is_nested = "|" in get_config()["configurable"].get("checkpoint_ns", "")
    if "memory" not in given and is_nested and any(event["player"] == view.seat for event in view.history):
        raise BadInput(
            f"{view.seat} has moved before, but the agent was given no memory, so it would start empty at every turn. "
            'Give the parent graph\'s state a "memory" key and keep it, or use a Consultant with a store. '
            "To start afresh, pass memory={}."
        )
    if not isinstance(memory := given.get("memory") or {}, Mapping):
        raise BadInput(f"Memory is the dict that the agent last returned, or {{}}, not {memory!r:.80}.")
    return dict(memory)


def _advance(view: View, memory: dict[str, Any]) -> Progress:
    """Move the memory's place in the episode to the end of the view, and say where it stood."""
    standing = relation(view, memory, may_restart=True)
    learned_to = -1 if standing == "new" else min(memory["seen"], view.last_event)
    if standing == "new":
        memory.pop(EPISODE_STATE, None)
    if standing != "stale":
        memory.update(position(view))
    return Progress(learned_to=learned_to, new_game=standing == "new", archived=False)
