"""What the planner found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from som_agents.opponents.mixture import Mixture

LINE_LENGTH = 5

Line = list[dict[str, Any]]
"""The expected rounds, from the coming one on: in each, every player's action."""


@dataclass(frozen=True)
class Plan:
    action: Any
    payoff: float
    """What the action is expected to earn in the coming round."""
    value: float
    """What it is expected to earn in all, over `rounds` rounds."""
    forecasts: Mapping[str, Mixture]
    """The opponents' replies to it."""
    rounds: int = 1
    line: Line = field(default_factory=list)
    limit: str = ""
    """How the search was cut short, if it was."""
    played: Mapping[str, Any] = field(default_factory=dict)
    """The actions of those who came before us in this round. Their forecasts are for the next."""

    def trace(self) -> dict[str, Any]:
        plan = {"rounds": self.rounds, "value": round(self.value, 3), "line": self.line}
        return {"expected_payoff": round(self.payoff, 3), "plan": plan | ({"limit": self.limit} if self.limit else {})}
