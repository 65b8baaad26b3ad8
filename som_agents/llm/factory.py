"""Makes a LangChain chat model from its settings."""

import logging
import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import InMemoryRateLimiter

from som_agents.core.errors import BadInput, unknown
from som_agents.core.secrets import scrub
from som_agents.core.validation import validate
from som_agents.llm.profiles import profile_of
from som_agents.llm.profiles.base import SAMPLING, TIMEOUT
from som_agents.llm.providers import api_key, notices, profile_class, split_provider
from som_agents.llm.settings import ModelSettings

log = logging.getLogger("som_agents")

_ROOM_TO_THINK = 4096


def build_model(settings: ModelSettings, name: str | None = None, *, offline: bool = False) -> BaseChatModel:
    """A model that has made no connection and loaded no weights. `offline` ones need no key."""
    provider, model_name = split_provider(settings)
    if not model_name:
        raise BadInput(f"{settings.model!r} names no model.")
    arguments: dict[str, Any] = {"name": name or settings.model, "max_tokens": settings.max_tokens}
    arguments |= {key: value for key in SAMPLING if (value := getattr(settings, key)) is not None}
    if settings.requests_per_minute:
        rate = settings.requests_per_minute / 60
        arguments["rate_limiter"] = InMemoryRateLimiter(
            requests_per_second=rate, check_every_n_seconds=min(0.1, 0.2 / rate)
        )
    if provider == "local":
        return _local(model_name, dict.fromkeys(SAMPLING, 1.0) | arguments, settings.options)
    # The transport retries, where it is seen and counted.
    arguments |= {"timeout": settings.timeout, "max_retries": 0}
    if settings.base_url:
        arguments["base_url"] = settings.base_url
    if key := "unused" if offline else api_key(settings):
        arguments["api_key"] = key
    for notice in notices(settings):
        log.warning("%s", notice)
    model = _from_provider(settings, _merged(profile_class(settings).arguments(arguments), settings.options))
    _finish(model, settings)
    return model


def _local(name: str, arguments: dict[str, Any], options: dict[str, Any]) -> BaseChatModel:
    from som_agents.llm.local import ChatLocal

    for key in options.keys() - ChatLocal.model_fields:
        raise unknown("option of a local model", key, ChatLocal.model_fields)
    return validate(ChatLocal, {"model": name, **arguments, **options})


def _merged(ours: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A table among the user's options adds to ours, so that their `client_kwargs` keep our timeout."""
    both = {key for key in ours if isinstance(ours[key], dict) and isinstance(options.get(key), dict)}
    return ours | options | {key: ours[key] | options[key] for key in both}


def _from_provider(settings: ModelSettings, arguments: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    provider, name = split_provider(settings)
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **arguments)
    except ImportError as error:
        package = re.search(r"langchain[-_][\w-]+", str(error))
        install = f"pip install {package[0].replace('_', '-') if package else f'langchain-{provider}'}"
        if extra := profile_class(settings).extra:
            install += f", which the {extra} extra holds: in a clone, pip install '.[{extra}]'"
        raise BadInput(f"{settings.model} needs another package: {install}") from None
    except Exception as error:  # Each provider has errors of its own for a missing key or setting.
        causes = [e["msg"] for e in error.errors()] if hasattr(error, "errors") else [str(error)]
        raise BadInput(f"Cannot set up {settings.model}: {scrub(' '.join(causes))[:300]}") from None
    return model


def _finish(model: BaseChatModel, settings: ModelSettings) -> None:
    """Set what depends on the class that was made."""
    model.metadata = {**(model.metadata or {}), TIMEOUT: settings.timeout}
    profile, fields = profile_of(model), type(model).model_fields
    # Some classes have a default of their own.
    if settings.temperature is None and "temperature" in fields and "temperature" not in settings.options:
        model.temperature = None  # type: ignore[attr-defined]
    if profile.abilities.get("reasoning_output") and "max_tokens" not in settings.model_fields_set:
        for field in {"max_tokens", "max_output_tokens"} & fields.keys() - settings.options.keys():
            setattr(model, field, _ROOM_TO_THINK)
    lost = [name for name in SAMPLING if getattr(settings, name) is not None and getattr(model, name, None) is None]
    if lost and not profile.provider:
        log.warning("%s takes no %s, so it is not sent.", settings.model, " or ".join(lost))
