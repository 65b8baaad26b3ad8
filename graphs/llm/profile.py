"""How to put a request's settings to one model, less those that it has rejected."""

import logging
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from som_agents.graphs.llm.calls import Request
from som_agents.graphs.llm.grammar import local_schema
from som_agents.graphs.llm.schema import json_schema

log = logging.getLogger("som_agents")

_SAMPLING = ("temperature", "top_p")
_MOST_TOP_LOGPROBS = 20
_LIMIT_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")


class Profile:
    def __init__(self, model: BaseChatModel, name: str) -> None:
        self.model = model
        self.name = name
        self.local = model._llm_type == "som-local"
        self.openai = any(base.__name__ == "BaseChatOpenAI" for base in type(model).__mro__)
        self.base_url: str | None = getattr(model, "openai_api_base", None)
        self.rejected: set[str] = set()
        self._copies: dict[tuple[object, ...], BaseChatModel] = {}
        self._fields = type(model).model_fields
        self._limit_field = next((name for name in _LIMIT_FIELDS if name in self._fields), None)
        self.token_limit: int | None = getattr(model, self._limit_field) if self._limit_field else None

    def secrets(self) -> list[str]:
        keys = (value.get_secret_value() for value in vars(self.model).values() if isinstance(value, SecretStr))
        return [key for key in keys if len(key) >= 8]

    def reject(self, setting: str, cause: str) -> None:
        if setting not in self.rejected:
            self.rejected.add(setting)
            log.warning("%s rejects %s, so it is no longer sent (%s).", self.name, setting, cause)

    def settings(self, request: Request, token_limit: int | None) -> dict[str, Any]:
        """The settings to send, under the names that the server would complain of."""
        wanted = {name: getattr(self.model, name) for name in _SAMPLING if name in self._fields}
        if request.temperature is not None and "temperature" in wanted:
            wanted["temperature"] = request.temperature
        if self.openai or "seed" in self._fields or self.local:
            wanted["seed"] = request.seed
        if self.openai or self.local:
            schema = {
                "name": "reply",
                "strict": True,
                "schema": (local_schema if self.local else json_schema)(request.form),
            }
            wanted["response_format"] = {"type": "json_schema", "json_schema": schema}
        if self.openai and request.entropy and "logprobs" not in self.rejected:
            wanted |= {"logprobs": True, "top_logprobs": _MOST_TOP_LOGPROBS}
        if self.openai:
            wanted["max_completion_tokens"] = token_limit
            # Ollama and others know only the old name, which OpenAI's reasoning models reject.
            wanted["max_tokens"] = token_limit if self.base_url else None
        elif self._limit_field:
            wanted[self._limit_field] = token_limit
        return {name: value for name, value in wanted.items() if value is not None and name not in self.rejected}

    def bind(self, settings: dict[str, Any]) -> tuple[BaseChatModel, dict[str, Any]]:
        """A copy of the model that shares its connections, and the arguments of its call."""
        if self.local:
            return self.model, settings
        # LangChain's cache would turn ten repeats of a prompt into one.
        update: dict[str, Any] = {"cache": False}
        update |= {name: settings.get(name) for name in _SAMPLING if name in self._fields}
        arguments: dict[str, Any] = {}
        if self.openai:
            # In extra_body, a cut-off or malformed reply comes back with its usage instead of raising.
            raw = {name: settings[name] for name in ("response_format", "max_tokens") if name in settings}
            arguments["extra_body"] = {**(getattr(self.model, "extra_body", None) or {}), **raw}
            update["max_tokens"] = settings.get("max_completion_tokens")
            update |= {name: settings[name] for name in ("logprobs", "top_logprobs") if name in settings}
        elif self._limit_field in settings:
            update[self._limit_field] = settings[self._limit_field]
        if "seed" in settings and self.openai:
            arguments["seed"] = settings["seed"]
        elif "seed" in settings or "seed" in self.rejected:
            update["seed"] = settings.get("seed")
        if not self.openai:
            return self.model.model_copy(update=update), arguments
        # LangChain serializes each new copy for its callbacks, at a tenth of the cost of a call.
        if (key := tuple(update.items())) not in self._copies:
            self._copies[key] = self.model.model_copy(update=update)
        return self._copies[key], arguments
