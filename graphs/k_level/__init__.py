"""K-Level Reasoning: predict each opponent as a thinker one level below, and answer the predictions."""

from som_agents.graphs.k_level.wiring import k_level

__all__ = ["k_level"]
