"""The graph factories that langgraph.json lists: one for each method, `match` and `consultant`."""

from som_agents.catalog import METHODS
from som_agents.studio.consultant import consultant
from som_agents.studio.match import match
from som_agents.studio.methods import factory_for

__all__ = ["consultant", "match"]

globals().update({name.replace("-", "_"): factory_for(name) for name in METHODS})
