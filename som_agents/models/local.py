"""Where users import `ChatLocal`. Its engine is in `som_agents.llm.local`."""

from som_agents.llm.local.chat import ChatLocal

__all__ = ["ChatLocal"]
