"""Ollama's own API. Its default context is short, and it drops in silence what does not fit."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from som_agents.llm.calls import Request
from som_agents.llm.faults import CallFailed
from som_agents.llm.profiles.base import SCHEMA, Call, Messages, Profile, Settings
from som_agents.llm.transcript import estimate_tokens


class Ollama(Profile):
    provider = extra = "ollama"
    chat_class = "ChatOllama"
    key_variables = ("OLLAMA_API_KEY",)
    url_variables = ("OLLAMA_HOST",)
    default_url = "http://localhost:11434"
    limit_name = "num_predict"
    takes_seed = True
    top_logprobs = 20

    _context = 8192

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(common)
        del arguments["max_retries"]
        client = {"timeout": arguments.pop("timeout")}
        if key := arguments.pop("api_key", None):
            client["headers"] = {"Authorization": f"Bearer {key}"}
        return arguments | {"num_predict": arguments.pop("max_tokens"), "client_kwargs": client}

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        """Only its cloud asks for a key."""
        return True

    def own_timeout(self) -> float | None:
        timeout = (getattr(self.model, "client_kwargs", None) or {}).get("timeout")
        return timeout if isinstance(timeout, int | float) else None

    def settings(self, request: Request, token_limit: int | None) -> Settings:
        prompt = sum(estimate_tokens(text) for _, text in request.messages)
        if (chosen := getattr(self.model, "num_ctx", None)) and prompt > chosen:
            raise CallFailed(
                f"A prompt of about {prompt:,} tokens does not fit the num_ctx of {self.name}, {chosen:,}, and Ollama "
                "would drop its start. Raise num_ctx, or give the agent a lower history_tokens."
            )
        # Each change loads the model again, so the context only ever doubles.
        while self._context < prompt + (token_limit or 0):
            self._context *= 2
        return super().settings(request, token_limit) | {"num_ctx": chosen or self._context}

    def call(self, messages: Messages, settings: Settings) -> Call:
        fields = {"format" if name == SCHEMA else name: value for name, value in settings.items()}
        return self.bare_model.model_copy(update=fields), messages, {}

    def normalize(self, message: AIMessage) -> None:
        if isinstance(tokens := message.response_metadata.get("logprobs"), list):
            plain = [token if isinstance(token, dict) else token.model_dump() for token in tokens]
            message.response_metadata["logprobs"] = {"content": plain}
