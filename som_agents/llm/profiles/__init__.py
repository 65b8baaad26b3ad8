"""One profile for each provider. None imports its provider's package."""

from langchain_core.language_models import BaseChatModel

from som_agents.llm.profiles.anthropic import Anthropic
from som_agents.llm.profiles.base import Profile
from som_agents.llm.profiles.gemini import Gemini
from som_agents.llm.profiles.groq import Groq
from som_agents.llm.profiles.local import Local
from som_agents.llm.profiles.ollama import Ollama
from som_agents.llm.profiles.openai import Azure, DeepSeek, OpenAI
from som_agents.llm.profiles.openrouter import OpenRouter

PROFILES: dict[str, type[Profile]] = {
    kind.provider: kind for kind in (OpenAI, Azure, Anthropic, Gemini, DeepSeek, OpenRouter, Groq, Ollama, Local)
}
_BY_CLASS = {kind.chat_class: kind for kind in PROFILES.values()}


def profile_of(model: BaseChatModel) -> Profile:
    """The profile of the model's class, or of the nearest class that it extends."""
    kinds = (_BY_CLASS[base.__name__] for base in type(model).__mro__ if base.__name__ in _BY_CLASS)
    kind = Local if model._llm_type == "som-local" else next(kinds, Profile)
    known_as = getattr(model, "model_name", None) or getattr(model, "model", None)
    where = "local:" if known_as and kind.local else ""
    return kind(model, model.name or f"{where}{known_as or model._llm_type}")
