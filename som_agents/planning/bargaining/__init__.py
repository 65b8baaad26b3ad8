"""Bargaining: the offer, acceptance or walk-away with the best expected final gain."""

from som_agents.planning.bargaining.plan import Bargaining, Line

__all__ = ["Bargaining", "Line"]
