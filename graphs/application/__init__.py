"""An agent inside an application that has no `Game`: as a node, as a tool, or called directly."""

from som_agents.graphs.application.consultant import Consultant
from som_agents.graphs.application.consultation import TooLate

__all__ = ["Consultant", "TooLate"]
