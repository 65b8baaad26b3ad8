"""The one way in which a method reaches its model."""

from som_agents.graphs.llm.client import Answer, ModelClient
from som_agents.graphs.llm.faults import NoAnswer

__all__ = ["Answer", "ModelClient", "NoAnswer"]
