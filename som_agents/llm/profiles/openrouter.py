"""OpenRouter, which passes each setting on to the providers that take it, and says what a call cost."""

from typing import Any

from som_agents.llm.profiles.anthropic import with_cache_marks
from som_agents.llm.profiles.base import Call, Messages, Profile, Settings, with_response_format


class OpenRouter(Profile):
    provider = price_list = extra = "openrouter"
    chat_class = "ChatOpenRouter"
    key_variables = ("OPENROUTER_API_KEY",)
    url_variables = ("OPENROUTER_API_BASE",)
    default_url = "https://openrouter.ai/api/v1"
    url_field = "openrouter_api_base"
    takes_seed = True
    top_logprobs = 20

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        return common | {"timeout": max(1, round(common["timeout"] * 1000))}

    @property
    def is_unknown_server(self) -> bool:
        return True

    def own_timeout(self) -> float | None:
        milliseconds = super().own_timeout()
        return milliseconds and milliseconds / 1000

    def call(self, messages: Messages, settings: Settings) -> Call:
        keywords = with_response_format(settings)
        if not getattr(self.model, "max_retries", 0):
            # Told nothing, the SDK retries for an hour.
            keywords["retries"] = None
        if not self.own_timeout():
            # Or httpx gives up after five seconds.
            keywords["timeout_ms"] = round((self.timeout or 0) * 1000)
        is_claude = self.model_name.startswith("anthropic/")
        return self.bare_model, with_cache_marks(messages) if is_claude else messages, keywords
