"""The strategist: forecasters for each rival, weighted by their track record, and the response to them."""

from som_agents.graphs.methods.strategist.graph import strategist

__all__ = ["strategist"]
