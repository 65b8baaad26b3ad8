"""Makes a LangChain chat model from its settings."""

import logging
import os
import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import InMemoryRateLimiter

from som_agents.core.errors import BadInput, unknown
from som_agents.models.settings import ModelSettings

log = logging.getLogger("som_agents")

_KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}


def split_provider(settings: ModelSettings) -> tuple[str | None, str]:
    """The provider, if the settings name one, and the model's own name."""
    if settings.is_local:
        return "local", settings.model.removeprefix("local:")
    from langchain.chat_models.base import _BUILTIN_PROVIDERS, _attempt_infer_model_provider

    prefix, colon, name = settings.model.partition(":")
    if colon and prefix in _BUILTIN_PROVIDERS:
        return prefix, name
    if settings.base_url:
        return "openai", settings.model
    provider = _attempt_infer_model_provider(settings.model)
    if provider is None and colon:
        raise unknown("model provider", prefix, ["local", *_BUILTIN_PROVIDERS])
    if provider is None:
        raise BadInput(
            f"Say where the model {settings.model!r} runs: local:{settings.model} for this machine, "
            f"a provider as in openai:{settings.model}, or the server's base URL."
        )
    return provider, settings.model


def build_model(settings: ModelSettings, name: str | None = None, *, offline: bool = False) -> BaseChatModel:
    """A model that has made no connection and loaded no weights. `offline` ones need no key."""
    provider, model_name = split_provider(settings)
    if not model_name:
        raise BadInput(f"{settings.model!r} names no model.")
    arguments: dict[str, Any] = {
        "name": name or settings.model,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_tokens": settings.max_tokens,
    }
    if settings.requests_per_minute:
        rate = settings.requests_per_minute / 60
        arguments["rate_limiter"] = InMemoryRateLimiter(
            requests_per_second=rate, check_every_n_seconds=min(0.1, 0.2 / rate)
        )
    if provider == "local":
        from som_agents.models.local import ChatLocal

        for key in settings.options.keys() - ChatLocal.model_fields:
            raise unknown("option of a local model", key, ChatLocal.model_fields)
        return ChatLocal(model=model_name, **arguments | settings.options)
    # The client retries, where it is seen and counted.
    arguments |= {"timeout": settings.timeout, "max_retries": 0}
    if settings.base_url:
        arguments["base_url"] = settings.base_url
    if provider == "openai":
        arguments["stream_usage"] = True
    if api_key := "unused" if offline else _api_key(settings, provider):
        arguments["api_key"] = api_key
    return _from_provider(settings, provider, model_name, arguments | settings.options)


def environment_variables(settings: ModelSettings) -> list[str]:
    """Those that say where a model is served, and with which key."""
    provider = split_provider(settings)[0]
    usual = [f"{provider}_{name}".upper() for name in ("api_key", "base_url", "api_base")]
    return [] if settings.is_local else [settings.api_key_env or usual[0], *usual[1:]]


def _api_key(settings: ModelSettings, provider: str | None) -> str | None:
    variable = settings.api_key_env or _KEY_VARIABLES.get(provider or "")
    if variable is None:
        return None
    if key := os.environ.get(variable, "").strip():
        return key
    if not settings.api_key_env and (settings.base_url or os.environ.get(f"{provider}_BASE_URL".upper())):
        return "unused"
    raise BadInput(f"{settings.model} needs an API key. Set {variable}, or choose a local: model.")


def _from_provider(
    settings: ModelSettings, provider: str | None, name: str, arguments: dict[str, Any]
) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **arguments)
    except ImportError as error:
        package = re.search(r"langchain[-_][\w-]+", str(error))
        install = package[0].replace("_", "-") if package else f"langchain-{provider}"
        raise BadInput(f"{settings.model} needs another package: pip install {install}") from None
    except Exception as error:  # Each provider has errors of its own for a missing key or setting.
        causes = [e["msg"] for e in error.errors()] if hasattr(error, "errors") else [str(error)]
        raise BadInput(f"Cannot set up {settings.model}: {' '.join(causes)[:300]}") from None
    for setting in ("temperature", "top_p"):
        if getattr(model, setting, None) is None:
            log.warning("%s takes no %s, so it is not sent.", settings.model, setting)
    return model
