"""Google's Gemini API. It caches prefixes unasked, and its package passes no logprobs on."""

import os
import re
from collections.abc import Mapping
from typing import Any

from som_agents.llm.calls import Request
from som_agents.llm.profiles.base import SCHEMA, Call, Messages, Profile, Settings
from som_agents.llm.schema import json_schema, without

_UNSUPPORTED = ("minLength", "maxLength", "pattern")
# The package strips sampling settings from these, though its own list of abilities says that they take them.
_FIXED_SAMPLING = re.compile(r"(models/)?gemini-(2\.5-(flash|pro)|3\.5-flash-lite|3\.[6-9]-flash)(-\d{3})?", re.I)
_SHORTEST_DEADLINE = 10


class Gemini(Profile):
    provider = "google_genai"
    chat_class = "ChatGoogleGenerativeAI"
    extra = "gemini"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    url_variables = ("GOOGLE_GEMINI_BASE_URL",)
    other_variables = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
    default_url = "https://generativelanguage.googleapis.com"
    price_list = "google"
    limit_name = "max_output_tokens"
    takes_seed = True

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        # The timeout is sent as the server's deadline, and `max_retries` counts the first try.
        return common | {"timeout": max(common["timeout"], _SHORTEST_DEADLINE), "max_retries": 1}

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        return bool(options.keys() & {"vertexai", "project", "credentials"} or os.getenv("GOOGLE_GENAI_USE_VERTEXAI"))

    @property
    def base_url(self) -> str | None:
        is_on_vertex = getattr(getattr(self.model, "client", None), "vertexai", False)
        return (
            "https://aiplatform.googleapis.com"
            if is_on_vertex and super().base_url == self.default_url
            else super().base_url
        )

    def has_fixed_sampling(self) -> bool:
        return bool(_FIXED_SAMPLING.fullmatch(self.model_name)) or super().has_fixed_sampling()

    def schema(self, request: Request) -> dict[str, Any]:
        return without(json_schema(request.form), _UNSUPPORTED)

    def call(self, messages: Messages, settings: Settings) -> Call:
        keywords = {name: value for name, value in settings.items() if name != SCHEMA}
        if SCHEMA in settings:
            keywords |= {"response_mime_type": "application/json", "response_json_schema": settings[SCHEMA]}
        return self.bare_model, messages, keywords
