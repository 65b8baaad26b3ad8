"""The profile of each provider. None imports its provider's package until a model is made."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from som_agents.llm.calls import Request
from som_agents.llm.faults import CallFailed
from som_agents.llm.profile import ANY_JSON, LIMIT_NAMES, SCHEMA, Call, Messages, Names, Profile, Settings
from som_agents.llm.schema import json_schema
from som_agents.llm.transcript import estimate_tokens

OWN_HOST = "api.openai.com"

_REASONING_MODEL = re.compile(r"o\d|gpt-5(?!.*chat)", re.I)
_CLAUDES_WITHOUT_SCHEMAS = re.compile(r"claude-(3|(opus|sonnet)-4(-0|-\d{8})?$)")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern")
_CACHED = {"cache_control": {"type": "ephemeral"}}
# The package strips sampling settings from these, though its own list of abilities says that they take them.
_FIXED_GEMINIS = re.compile(r"(models/)?gemini-(2\.5-(flash|pro)|3\.5-flash-lite|3\.[6-9]-flash)(-\d{3})?", re.I)
_SHORTEST_DEADLINE = 10


class OpenAI(Profile):
    provider = sdk = "openai"
    chat_class = "BaseChatOpenAI"
    key_variables: Names = ("OPENAI_API_KEY",)
    url_variables: Names = ("OPENAI_API_BASE", "OPENAI_BASE_URL")
    other_variables: Names = ("OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")
    domains: Names = ("openai.com",)
    default_url = "https://api.openai.com/v1"
    limit_name = "max_completion_tokens"
    takes_seed = True
    top_logprobs = 20

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        # Or a streamed reply from another server has no token counts.
        return common | {"stream_usage": True}

    def _own_url(self) -> str:
        client = self.model.root_async_client
        return str(client.base_url).rstrip("/") if client else self.model.openai_api_base or ""

    @property
    def is_unknown_server(self) -> bool:
        return self.provider == "openai" and not (urlsplit(self.base_url).hostname or "").endswith(OWN_HOST)

    def has_fixed_sampling(self) -> bool:
        if "none" in ((self.model.reasoning or {}).get("effort"), self.model.reasoning_effort):
            return False
        return bool(_REASONING_MODEL.match(self.model_name)) or super().has_fixed_sampling()

    def limit_names(self) -> list[str]:
        if self.model.use_responses_api:
            return ["max_output_tokens"]
        # Some servers know only the old name and ignore the new one. OpenAI's reasoning models reject the old.
        needs_old_name = self.is_unknown_server and not _REASONING_MODEL.match(self.model_name)
        return [self.limit_name, "max_tokens"] if needs_old_name else [self.limit_name]

    def settings(self, request: Request, token_limit: int) -> Settings:
        lacks = ["logprobs", "top_logprobs"] if self.model.use_responses_api or self.has_fixed_sampling() else []
        lacks += ["seed"] if self.model.use_responses_api else []
        return {name: value for name, value in super().settings(request, token_limit).items() if name not in lacks}

    def call(self, messages: Messages, settings: Settings) -> Call:
        model, messages, keywords = super().call(messages, settings)
        if not self.model.use_responses_api:
            # There the limit keeps its name, and a malformed reply comes back with its usage instead of raising.
            raw = {name: keywords.pop(name) for name in (SCHEMA, *LIMIT_NAMES) if name in keywords}
            keywords["extra_body"] = {**(self.model.extra_body or {}), **raw}
        elif SCHEMA in keywords:
            keywords["text"] = {"format": {"type": "json_schema", **keywords.pop(SCHEMA)["json_schema"]}}
        return model, messages, keywords

    def without_retries(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name in ("client", "async_client"):
            if getattr(root := getattr(self.model, f"root_{name}"), "max_retries", 0):
                root = root.with_options(max_retries=0)
                fields |= {f"root_{name}": root, name: root.chat.completions}
        return fields


class Azure(OpenAI):
    provider = "azure_openai"
    chat_class = "AzureChatOpenAI"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    url_variables = ("AZURE_OPENAI_ENDPOINT",)
    other_variables = ("OPENAI_API_VERSION", "AZURE_OPENAI_AD_TOKEN")
    domains = ("openai.azure.com", "cognitiveservices.azure.com", "ai.azure.com", "api.cognitive.microsoft.com")
    default_url = ""
    top_logprobs = 5

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        if "/openai" not in common.get("base_url", "/openai"):
            common["azure_endpoint"] = common.pop("base_url")
        # The class would add the environment's token to a key, and take OpenAI's key for want of one.
        return super().arguments(common) | {"azure_ad_token" if "api_key" in common else "api_key": None}

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        by_token = any(name.startswith("azure_ad_") for name in options)
        return by_token or bool(os.environ.keys() & {"AZURE_OPENAI_AD_TOKEN", "AZURE_FEDERATED_TOKEN_FILE"})


class DeepSeek(OpenAI):
    """It has JSON mode but no schemas, and its logprobs may be only 0 and −9999."""

    provider = "deepseek"
    chat_class = "ChatDeepSeek"
    key_variables = ("DEEPSEEK_API_KEY",)
    url_variables = ("DEEPSEEK_API_BASE",)
    other_variables = ()
    domains = ("deepseek.com",)
    default_url = "https://api.deepseek.com/v1"
    limit_name = "max_tokens"
    takes_seed = False
    top_logprobs = 0

    def schema(self, request: Request) -> dict[str, Any] | str | None:
        return super().schema(request) if self.model.use_responses_api else _any_json(request)


class Groq(Profile):
    """It rejects logprobs, and only some of its models take a schema."""

    provider = sdk = "groq"
    chat_class = "ChatGroq"
    key_variables = ("GROQ_API_KEY",)
    url_variables = ("GROQ_API_BASE", "GROQ_BASE_URL")
    other_variables = ("GROQ_CUSTOM_HEADERS",)
    domains = ("groq.com",)
    default_url = "https://api.groq.com"
    url_field = "groq_api_base"
    limit_name = "max_completion_tokens"
    takes_seed = True

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        # The class has no field for top_p.
        return ({"model_kwargs": {"top_p": common.pop("top_p")}} if "top_p" in common else {}) | common

    def sampling(self, request: Request) -> Settings:
        return super().sampling(request) | {"top_p": self.model.model_kwargs.get("top_p")}

    def schema(self, request: Request) -> dict[str, Any] | str | None:
        is_known_to_lack = self.abilities and not self.abilities.get("structured_output")
        return _any_json(request) if is_known_to_lack else super().schema(request)

    def call(self, messages: Messages, settings: Settings) -> Call:
        return super().call(messages, {"top_p": None} | settings)


class OpenRouter(Profile):
    """It passes each setting on to the providers that take it, and says what a call cost."""

    provider = "openrouter"
    chat_class = "ChatOpenRouter"
    key_variables = ("OPENROUTER_API_KEY",)
    url_variables = ("OPENROUTER_API_BASE",)
    domains = ("openrouter.ai",)
    default_url = "https://openrouter.ai/api/v1"
    url_field = "openrouter_api_base"
    takes_seed = is_unknown_server = True
    top_logprobs = 20

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        return common | {"timeout": max(1, round(common["timeout"] * 1000))}

    def _own_timeouts(self) -> list[Any]:
        return [(self.model.request_timeout or 0) / 1000]

    def call(self, messages: Messages, settings: Settings) -> Call:
        # Told nothing, the SDK retries for an hour, and httpx gives up after five seconds.
        once = {"retries": None, "timeout_ms": round(self.timeout * 1000)}
        is_claude = self.model_name.startswith("anthropic/")
        return super().call(_with_cache_marks(messages) if is_claude else messages, settings | once)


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
        return super().call(_with_cache_marks(messages), settings)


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


class Local(Profile):
    provider = "local"
    takes_seed = local = True


PROFILES: dict[str, type[Profile]] = {
    kind.provider: kind for kind in (OpenAI, Azure, Anthropic, Gemini, DeepSeek, OpenRouter, Groq, Ollama, Local)
}
_BY_CLASS = {kind.chat_class: kind for kind in PROFILES.values()}


def profile_of(model: BaseChatModel) -> Profile:
    """The profile of the model's class, or of the nearest class that it extends."""
    kinds = (_BY_CLASS[base.__name__] for base in type(model).__mro__ if base.__name__ in _BY_CLASS)
    return Local(model) if model._llm_type == "som-local" else next(kinds, Profile)(model)


def _any_json(request: Request) -> str | None:
    """JSON mode, which servers refuse unless the prompt has the word."""
    return ANY_JSON if any("json" in text.lower() for _, text in request.messages) else None


def _with_cache_marks(messages: Messages) -> Messages:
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
