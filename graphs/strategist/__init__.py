"""The strategist: forecasters for each opponent, weighed by their track record, and a plan through them."""

from som_agents.graphs.strategist.wiring import strategist

__all__ = ["strategist"]
