"""SOM, Structured Opponent Modeling: a causal graph of how opponents decide, and examples for each of them."""

from som_agents.graphs.som.state import SomState
from som_agents.graphs.som.wiring import som
from som_agents.opponents.causal.opponent_model import OpponentModel

__all__ = ["OpponentModel", "SomState", "som"]
