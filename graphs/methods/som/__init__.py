"""SOM, Structured Opponent Modeling: a causal graph of how rivals decide, and examples for each rival."""

from som_agents.graphs.methods.som.graph import som
from som_agents.graphs.methods.som.opponent_model import OpponentModel

__all__ = ["OpponentModel", "som"]
