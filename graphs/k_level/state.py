"""What K-Level's steps pass on: at each level, the seats that must choose, and then their moves."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.agent import AgentState

Line = list[list[Any]]
"""Supposed `[player, action]` moves."""


class Position(TypedDict):
    """A seat that must choose at some level, after a line."""

    seat: str
    line: Line
    candidates: NotRequired[list[Any]]
    action: NotRequired[Any]
    reasoning: NotRequired[str]


class KLevelState(AgentState):
    levels: dict[str, list[Position]]


def view_after(view: View, line: Line) -> View:
    for player, action in line:
        view = game_of(view).after(view.as_seen_by(player), action)
    return view


def moves_at(state: KLevelState, level: int, line: Line, seat: str) -> dict[str, Any]:
    """What all but this seat play at a level, after a line."""
    positions = state["levels"][str(level)] if level else []
    return {p["seat"]: p["action"] for p in positions if p["line"] == line and p["seat"] != seat and "action" in p}
