"""The state that every agent's steps pass on, and the functions that read and update it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, cast

from langgraph.channels import EphemeralValue
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from som_agents.games.view import Event, View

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
    """What an agent has made of the view, for an agent inside it, whose memory has the same place in the episode."""

    learned_to: int
    new_game: bool
    archived: bool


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


class AgentState(TypedDict):
    view: dict[str, Any]
    memory: dict[str, Any]
    decision: Decision
    stop_after: Task
    learned_to: int
    """The id of the last event that the memory had seen before this run."""
    new_game: bool
    archived: bool
    """Whether this agent, or one around it, keeps the transcripts of finished games in memory."""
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
