"""One profile for each provider. None imports its provider's package until a model is made."""

from langchain_core.language_models import BaseChatModel

from som_agents.llm.profiles.base import Profile
from som_agents.llm.profiles.native import Anthropic, Gemini, Local, Ollama
from som_agents.llm.profiles.openai import Azure, DeepSeek, Groq, OpenAI, OpenRouter

PROFILES: dict[str, type[Profile]] = {
    kind.provider: kind for kind in (OpenAI, Azure, Anthropic, Gemini, DeepSeek, OpenRouter, Groq, Ollama, Local)
}
_BY_CLASS = {kind.chat_class: kind for kind in PROFILES.values()}


def profile_of(model: BaseChatModel) -> Profile:
    """The profile of the model's class, or of the nearest class that it extends."""
    kinds = (_BY_CLASS[base.__name__] for base in type(model).__mro__ if base.__name__ in _BY_CLASS)
    return Local(model) if model._llm_type == "som-local" else next(kinds, Profile)(model)
