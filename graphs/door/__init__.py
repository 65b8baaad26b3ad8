"""The one way in which a method reaches its model."""

from som_agents.graphs.door.door import Answer, Door
from som_agents.graphs.door.faults import NoAnswer

__all__ = ["Answer", "Door", "NoAnswer"]
