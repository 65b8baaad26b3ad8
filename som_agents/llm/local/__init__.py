"""Hugging Face models that run in this process. Nothing heavy is imported before the first call."""

from som_agents.llm.local.chat import ChatLocal

__all__ = ["ChatLocal"]
