"""The providers that have a format of their own, and a model that runs in this process."""

import os
import re
from collections.abc import Mapping
from typing import Any

from som_agents.llm.calls import Request
from som_agents.llm.faults import CallFailed
from som_agents.llm.profiles.base import SCHEMA, Call, Messages, Profile, Settings
from som_agents.llm.schema import json_schema
from som_agents.llm.transcript import estimate_tokens

_CLAUDES_WITHOUT_SCHEMAS = re.compile(r"claude-(3|(opus|sonnet)-4(-0|-\d{8})?$)")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern")
_CACHED = {"cache_control": {"type": "ephemeral"}}
# The package strips sampling settings from these, though its own list of abilities says that they take them.
_FIXED_GEMINIS = re.compile(r"(models/)?gemini-(2\.5-(flash|pro)|3\.5-flash-lite|3\.[6-9]-flash)(-\d{3})?", re.I)
_SHORTEST_DEADLINE = 10


class Local(Profile):
    provider = "local"
    takes_seed = local = True


class Anthropic(Profile):
    """It has no seeds or logprobs, and caches only the prefixes that a request marks."""

    provider = sdk = "anthropic"
    chat_class = "ChatAnthropic"
    key_variables = ("ANTHROPIC_API_KEY",)
    url_variables = ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL")
    other_variables = ("ANTHROPIC_CUSTOM_HEADERS",)
    domains = ("anthropic.com",)
    default_url = "https://api.anthropic.com"
    url_field = "anthropic_api_url"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # The limit must exceed a budget for thinking, which it includes.
        if self.token_limit <= (budget := (model.thinking or {}).get("budget_tokens", 0)):
            self.token_limit += budget

    def has_fixed_sampling(self) -> bool:
        return (self.model.thinking or {}).get("type", "disabled") != "disabled" or super().has_fixed_sampling()

    def sampling(self, request: Request) -> Settings:
        wanted = super().sampling(request)
        if wanted.get("temperature") is None:
            return wanted
        if wanted["top_p"] is not None:
            self.notice("takes only one of temperature and top_p, so top_p is not sent")
        if wanted["temperature"] > 1:
            self.notice("takes a temperature of at most 1, so that is sent")
        return {"temperature": min(wanted["temperature"], 1.0)}

    def schema(self, request: Request) -> dict[str, Any] | None:
        # It takes few bounds, and a schema that changed with each bid's would be compiled anew and empty the cache.
        return None if _CLAUDES_WITHOUT_SCHEMAS.match(self.model_name) else json_schema(request.form, without=_BOUNDS)

    def schema_keywords(self, schema: Any) -> dict[str, Any]:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def call(self, messages: Messages, settings: Settings) -> Call:
        return super().call(with_cache_marks(messages), settings)


def with_cache_marks(messages: Messages) -> Messages:
    """Mark the end of the rules, and that of the history, which is the first prompt's longest paragraph."""
    first = [role for role, _ in messages].index("user")
    rules = [(role, [{"type": "text", "text": text} | _CACHED]) for role, text in messages[:first] if text.strip()]
    return [*rules, ("user", _history_blocks(messages[first][1])), *messages[first + 1 :]]


def _history_blocks(prompt: str) -> str | list[dict[str, Any]]:
    """A block for each line, since a longer history finds a shorter one in the cache only where a block ends."""
    paragraphs = prompt.rstrip().split("\n\n")[:-1]
    if not (history := max(paragraphs, key=len, default="")).strip():
        return prompt
    lines = re.findall(r"\s*\S[^\n]*", prompt[: prompt.index(history) + len(history)])
    *earlier, last, rest = ({"type": "text", "text": text} for text in (*lines, prompt[sum(map(len, lines)) :]))
    return [*earlier, last | _CACHED, rest]


class Gemini(Profile):
    """It caches prefixes unasked, and its package passes no logprobs on."""

    provider = "google_genai"
    chat_class = "ChatGoogleGenerativeAI"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    url_variables = ("GOOGLE_GEMINI_BASE_URL",)
    other_variables = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
    domains = ("googleapis.com",)
    default_url = "https://generativelanguage.googleapis.com"
    limit_name = "max_output_tokens"
    takes_seed = True

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        # The key would follow a redirect. These are httpx's and aiohttp's names for that.
        client = {"follow_redirects": False, "allow_redirects": False}
        return common | {"timeout": max(common["timeout"], _SHORTEST_DEADLINE), "client_args": client}

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        by_variable = os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "").lower() in ("1", "true", "yes")
        return by_variable or any(map(options.get, ("vertexai", "project", "credentials")))

    def _own_url(self) -> str:
        is_on_vertex = getattr(self.model.client, "vertexai", False) and self.usual_url() == self.default_url
        return super()._own_url() or ("https://aiplatform.googleapis.com" if is_on_vertex else "")

    def has_fixed_sampling(self) -> bool:
        return bool(_FIXED_GEMINIS.fullmatch(self.model_name)) or super().has_fixed_sampling()

    def schema(self, request: Request) -> dict[str, Any]:
        return json_schema(request.form, without=("minLength", "maxLength", "pattern"))

    def schema_keywords(self, schema: Any) -> dict[str, Any]:
        return {"response_mime_type": "application/json", "response_json_schema": schema}

    def without_retries(self) -> dict[str, Any]:
        return {"max_retries": 1}  # It counts the first try.


class Ollama(Profile):
    """Its default context is short, and it drops in silence what does not fit."""

    provider = "ollama"
    chat_class = "ChatOllama"
    key_variables = ("OLLAMA_API_KEY",)
    url_variables = ("OLLAMA_HOST",)
    domains = ("ollama.com",)
    default_url = "http://localhost:11434"
    limit_name = "num_predict"
    takes_seed = True
    top_logprobs = 20
    _context = 8192

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        del common["max_retries"]
        # Given no header, the package sends OLLAMA_API_KEY to any host.
        client = {"timeout": common.pop("timeout"), "headers": {"Authorization": f"Bearer {common.pop('api_key')}"}}
        return {"num_predict": common.pop("max_tokens"), "client_kwargs": client} | common

    def _own_timeouts(self) -> list[Any]:
        return [(self.model.client_kwargs or {}).get("timeout")]

    def settings(self, request: Request, token_limit: int) -> Settings:
        prompt = sum(estimate_tokens(text) for _, text in request.messages)
        if (chosen := self.model.num_ctx) and prompt > chosen:
            raise CallFailed(
                f"A prompt of about {prompt:,} tokens does not fit the num_ctx of {self.name}, {chosen:,}, and Ollama "
                "would drop its start. Raise num_ctx, or give the agent a lower history_tokens."
            )
        # Each change loads the model again, so the context only ever doubles.
        while self._context < prompt + token_limit:
            self._context *= 2
        return super().settings(request, token_limit) | {"num_ctx": chosen or self._context}

    def call(self, messages: Messages, settings: Settings) -> Call:
        fields = {"format" if name == SCHEMA else name: value for name, value in settings.items()}
        return self.bare_model.model_copy(update=fields), messages, {}
