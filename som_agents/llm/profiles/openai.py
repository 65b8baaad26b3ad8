"""OpenAI's chat and Responses APIs, and the providers and servers that speak its format."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import urlsplit

from som_agents.llm.calls import Request
from som_agents.llm.profiles.base import ANY_JSON, LIMIT_NAMES, SCHEMA, Call, Messages, Names, Profile, Settings
from som_agents.llm.profiles.native import with_cache_marks

OWN_HOST = "api.openai.com"

_ACCOUNT_HEADERS = ("OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")
_REASONING_MODEL = re.compile(r"o\d|gpt-5(?!.*chat)", re.I)


class OpenAI(Profile):
    provider = sdk = "openai"
    chat_class = "BaseChatOpenAI"
    key_variables: ClassVar[Names] = ("OPENAI_API_KEY",)
    url_variables: ClassVar[Names] = ("OPENAI_API_BASE", "OPENAI_BASE_URL")
    other_variables: ClassVar[Names] = _ACCOUNT_HEADERS
    domains: ClassVar[Names] = ("openai.com",)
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
        return super().call(with_cache_marks(messages) if is_claude else messages, settings | once)


def _any_json(request: Request) -> str | None:
    """JSON mode, which servers refuse unless the prompt has the word."""
    return ANY_JSON if any("json" in text.lower() for _, text in request.messages) else None
