"""What the strategist's steps hand each other."""

from operator import or_
from typing import Annotated, Any

from typing_extensions import TypedDict

from som_agents.graphs.agent import AgentState


class Answer(TypedDict):
    """What one adviser said."""

    forecasts: list[list[Any]]
    """Each has the opponent, the hypothesis, the values, their chances and the note."""
    memory: dict[str, Any]
    trace: dict[str, Any]


class Question(AgentState):
    asking: dict[str, str]
    """The advisers to ask, each with the reason."""


class StrategistState(Question):
    answers: dict[str, Answer]
    planned: dict[str, Any] | None
    """The fields of the decision, if code could choose the move."""


class Answers(TypedDict):
    answers: Annotated[dict[str, Answer], or_]
