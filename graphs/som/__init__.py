"""SOM, Structured Opponent Modeling: a causal graph of how rivals decide, and examples for each rival."""

from som_agents.graphs.som.opponent_model import OpponentModel
from som_agents.graphs.som.wiring import som

__all__ = ["OpponentModel", "som"]
