"""Makes a LangChain chat model from its settings."""

import logging
import os
import re
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import InMemoryRateLimiter

from som_agents.core.errors import BadInput
from som_agents.core.secrets import NO_KEY, scrub
from som_agents.core.validation import validate
from som_agents.llm.local.chat import ChatLocal
from som_agents.llm.profile import SAMPLING, TIMEOUT
from som_agents.llm.providers import PROFILES, profile_of
from som_agents.llm.settings import ModelSettings

log = logging.getLogger("som_agents")

_ROOM_TO_THINK = 4096
_PLAIN_HEADERS = ("host", "accept", "connection", "content-", "user-agent", "x-stainless-")


def build_model(settings: ModelSettings, name: str | None = None, *, offline: bool = False) -> BaseChatModel:
    """A model that has made no connection and loaded no weights. `offline` ones need no key."""
    provider, model_name = settings.provider_and_name()
    if not model_name:
        raise BadInput(f"{settings.model!r} names no model.")
    arguments: dict[str, Any] = {"name": name or settings.model, "max_tokens": settings.max_tokens}
    arguments |= {key: value for key in SAMPLING if (value := getattr(settings, key)) is not None}
    if settings.requests_per_minute:
        rate = settings.requests_per_minute / 60
        limiter = InMemoryRateLimiter(requests_per_second=rate, check_every_n_seconds=min(0.1, 0.2 / rate))
        arguments["rate_limiter"] = limiter
    if provider == "local":
        return validate(ChatLocal, {"model": model_name, "temperature": 1, "top_p": 1} | arguments | settings.options)
    # The transport retries, where it is seen and counted.
    arguments |= {"timeout": settings.timeout, "max_retries": 0}
    if settings.base_url:
        arguments["base_url"] = settings.base_url
    if key := NO_KEY if offline else settings.api_key():
        arguments["api_key"] = key
    if model_name == settings.model and not settings.base_url:
        notice = "%s names no provider, so its calls go to %s. Write %s:%s, or put another first, such as ollama:."
        log.warning(notice, model_name, urlsplit(settings.server_url()).hostname or provider, provider, model_name)
    model = _from_provider(settings, provider, model_name, arguments)
    _finish(model, settings)
    return model


def _guarded_clients(settings: ModelSettings, sdk: str) -> dict[str, Any]:
    """HTTP clients that keep an account's headers to its provider.

    The SDKs add the environment's organization, project and custom headers to a request for any host, and httpx lets
    every header but Authorization follow a redirect.
    """
    own = () if settings.is_elsewhere() else settings.profile_class().other_variables
    foreign = "\n".join(os.environ.get(name, "") for name in PROFILES[sdk].other_variables if name not in own)

    def guard(request: Any) -> None:
        origin = request.url.scheme, request.url.netloc
        is_redirected = request.extensions.setdefault("first_origin", origin) != origin
        for name, value in list(request.headers.items()) if foreign.strip() or is_redirected else ():
            if not name.startswith(_PLAIN_HEADERS) and (is_redirected or value in foreign):
                del request.headers[name]

    async def guard_async(request: Any) -> None:
        guard(request)

    # A class takes either a proxy or clients.
    package, proxy = import_module(sdk), settings.options.get(f"{sdk}_proxy") or os.environ.get(f"{sdk.upper()}_PROXY")
    through = {"proxy": proxy} if proxy else {}
    return {
        "http_client": package.DefaultHttpxClient(event_hooks={"request": [guard]}, **through),
        "http_async_client": package.DefaultAsyncHttpxClient(event_hooks={"request": [guard_async]}, **through),
        f"{sdk}_proxy": None,
    }


def _from_provider(settings: ModelSettings, provider: str, name: str, common: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    kind, options = settings.profile_class(), settings.options
    ours = kind.arguments(common)
    # A table among the user's options adds to ours, so that their `client_kwargs` keep our timeout.
    both = [key for key in ours if isinstance(ours[key], dict) and isinstance(options.get(key), dict)]
    arguments = ours | options | {key: ours[key] | options[key] for key in both}
    try:
        if kind.sdk and not options.keys() & {"http_client", "http_async_client"}:
            arguments |= _guarded_clients(settings, kind.sdk)
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **arguments)
    except ImportError as error:
        package = re.search(r"langchain[-_][\w-]+", str(error))
        missing = package[0].replace("_", "-") if package else f"langchain-{provider}"
        raise BadInput(f"{settings.model} needs another package: pip install {missing}") from None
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
