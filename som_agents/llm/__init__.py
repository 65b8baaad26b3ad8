"""The one way in which a method reaches its model."""

from som_agents.llm.client import Answer, ModelClient
from som_agents.llm.faults import NoAnswer

__all__ = ["Answer", "ModelClient", "NoAnswer"]
