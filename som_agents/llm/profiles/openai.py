"""OpenAI's chat and Responses APIs, Azure, DeepSeek, and any other server that speaks OpenAI's format."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from langchain_core.messages import AIMessage

from som_agents.llm.calls import Request
from som_agents.llm.profiles.base import (
    LIMIT_NAMES,
    SCHEMA,
    Call,
    Messages,
    Profile,
    Settings,
    any_json,
    host_of,
    response_format,
    with_response_format,
)

OWN_HOST = "api.openai.com"

_REASONING_MODEL = re.compile(r"o\d|gpt-5(?!.*chat)", re.I)


class OpenAI(Profile):
    provider = price_list = "openai"
    chat_class = "BaseChatOpenAI"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    url_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_BASE", "OPENAI_BASE_URL")
    other_variables: ClassVar[tuple[str, ...]] = ("OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID")
    default_url: ClassVar[str | None] = "https://api.openai.com/v1"
    limit_name = "max_completion_tokens"
    takes_seed = True
    top_logprobs = 20

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        # Or a streamed reply from another server has no token counts.
        return common | {"stream_usage": True}

    @property
    def base_url(self) -> str | None:
        client = getattr(self.model, "root_async_client", None)
        return str(client.base_url).rstrip("/") if client else getattr(self.model, "openai_api_base", None)

    @property
    def is_unknown_server(self) -> bool:
        """vLLM, llama.cpp, LM Studio, a gateway, …"""
        return self.provider == "openai" and not host_of(self.base_url).endswith(OWN_HOST)

    @property
    def uses_responses(self) -> bool:
        return bool(getattr(self.model, "use_responses_api", None))

    def has_fixed_sampling(self) -> bool:
        reasoning = getattr(self.model, "reasoning", None) or {}
        if "none" in (reasoning.get("effort"), getattr(self.model, "reasoning_effort", None)):
            return False
        return bool(_REASONING_MODEL.match(self.model_name)) or super().has_fixed_sampling()

    def limit_names(self) -> list[str]:
        if self.uses_responses:
            return ["max_output_tokens"]
        # Some servers know only the old name and ignore the new one. OpenAI's reasoning models reject the old.
        needs_old_name = self.is_unknown_server and not _REASONING_MODEL.match(self.model_name)
        return [self.limit_name, "max_tokens"] if needs_old_name else [self.limit_name]

    def settings(self, request: Request, token_limit: int | None) -> Settings:
        settings = super().settings(request, token_limit)
        lacks = ["logprobs", "top_logprobs"] if self.uses_responses or self.has_fixed_sampling() else []
        lacks += ["seed"] if self.uses_responses else []
        return {name: value for name, value in settings.items() if name not in lacks}

    def call(self, messages: Messages, settings: Settings) -> Call:
        if self.uses_responses:
            keywords = {name: value for name, value in settings.items() if name != SCHEMA}
            if SCHEMA in settings:
                keywords["text"] = {
                    "format": {"type": "json_schema", **response_format(settings[SCHEMA])["json_schema"]}
                }
            return self.bare_model, messages, keywords
        # In extra_body the limit keeps its name, and a malformed reply comes back with its usage instead of raising.
        keywords = with_response_format(settings)
        raw = {name: keywords.pop(name) for name in (SCHEMA, *LIMIT_NAMES) if name in keywords}
        keywords["extra_body"] = {**(getattr(self.model, "extra_body", None) or {}), **raw}
        return self.bare_model, messages, keywords

    def normalize(self, message: AIMessage) -> None:
        if isinstance(message.content, list):
            # On the Responses API a model may think aloud in messages of their own.
            message.content = [b for b in message.content if isinstance(b, str) or b.get("phase") != "commentary"]


class Azure(OpenAI):
    provider = "azure_openai"
    chat_class = "AzureChatOpenAI"
    key_variables = ("AZURE_OPENAI_API_KEY", "OPENAI_API_KEY")
    url_variables = ("AZURE_OPENAI_ENDPOINT",)
    other_variables = ("OPENAI_API_VERSION", "AZURE_OPENAI_AD_TOKEN")
    default_url = None
    price_list = "azure"
    top_logprobs = 5

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        arguments = super().arguments(common)
        if "/openai" not in arguments.get("base_url", "/openai"):
            arguments["azure_endpoint"] = arguments.pop("base_url")
        return arguments

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        by_token = any(name.startswith("azure_ad_") for name in options)
        return by_token or bool(os.environ.keys() & {"AZURE_OPENAI_AD_TOKEN", "AZURE_FEDERATED_TOKEN_FILE"})


class DeepSeek(OpenAI):
    """It has JSON mode but no schemas, and its logprobs may be only 0 and −9999."""

    provider = price_list = extra = "deepseek"
    chat_class = "ChatDeepSeek"
    key_variables = ("DEEPSEEK_API_KEY",)
    url_variables = ("DEEPSEEK_API_BASE",)
    other_variables = ()
    default_url = "https://api.deepseek.com/v1"
    limit_name = "max_tokens"
    takes_seed = False
    top_logprobs = 0

    def schema(self, request: Request) -> dict[str, Any] | str | None:
        return super().schema(request) if self.uses_responses else any_json(request)
