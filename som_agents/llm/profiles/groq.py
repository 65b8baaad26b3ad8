"""Groq. It rejects logprobs, and only some of its models take a schema."""

from typing import Any

from som_agents.llm.calls import Request
from som_agents.llm.profiles.base import Call, Messages, Profile, Settings, any_json, with_response_format


class Groq(Profile):
    provider = price_list = extra = "groq"
    chat_class = "ChatGroq"
    key_variables = ("GROQ_API_KEY",)
    url_variables = ("GROQ_API_BASE", "GROQ_BASE_URL")
    default_url = "https://api.groq.com"
    url_field = "groq_api_base"
    limit_name = "max_completion_tokens"
    takes_seed = True

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        # The class has no field for top_p.
        others = {name: value for name, value in common.items() if name != "top_p"}
        return others | ({"model_kwargs": {"top_p": common["top_p"]}} if "top_p" in common else {})

    def sampling(self, request: Request) -> Settings:
        return super().sampling(request) | {"top_p": getattr(self.model, "model_kwargs", {}).get("top_p")}

    def schema(self, request: Request) -> dict[str, Any] | str | None:
        is_known_to_lack = self.abilities and not self.abilities.get("structured_output")
        return any_json(request) if is_known_to_lack else super().schema(request)

    def call(self, messages: Messages, settings: Settings) -> Call:
        return self.bare_model, messages, {"top_p": None} | with_response_format(settings)
