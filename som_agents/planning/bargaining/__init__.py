"""Bargaining: the offer, acceptance or walk-away with the best expected final gain, and its message."""

from som_agents.planning.bargaining.messages import statement
from som_agents.planning.bargaining.negotiating import Negotiating, opponent_in, with_spaces

__all__ = ["Negotiating", "opponent_in", "statement", "with_spaces"]
