"""The strategist: forecasters for each opponent, weighed by their track record, and a plan through them."""

from som_agents.graphs.methods.strategist.alone import forecasting_agent
from som_agents.graphs.methods.strategist.graph import strategist

__all__ = ["forecasting_agent", "strategist"]
