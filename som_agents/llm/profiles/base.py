"""What every provider's profile says, and the profile of a LangChain class that has none of its own."""

import ipaddress
import logging
import os
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, ClassVar
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from pydantic import SecretStr

from som_agents.core.secrets import may_carry_secrets
from som_agents.llm.calls import Request
from som_agents.llm.schema import json_schema

log = logging.getLogger("som_agents")

Settings = dict[str, Any]
Messages = list[tuple[str, Any]]
Call = tuple[BaseChatModel, Messages, dict[str, Any]]
"""A model, its input and the keywords of its `invoke`."""

SAMPLING = ("temperature", "top_p")
LIMIT_NAMES = ("max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict")
SCHEMA = "response_format"
"""The setting that holds a JSON schema or `ANY_JSON`, whatever a provider calls it."""
ANY_JSON = "json_object"
TIMEOUT = "som_agents_timeout"
"""The key in a model's metadata of the seconds for one whole request. Packages only limit each wait for bytes."""

_SECONDS_IF_NO_TIMEOUT = 600.0
_SHORTEST_KEY = 8


class Profile:
    """How one provider is reached, which settings it takes, and how its LangChain class wants them."""

    provider: ClassVar[str] = ""
    """Its name in `init_chat_model`."""
    chat_class: ClassVar[str] = ""
    extra: ClassVar[str | None] = None
    """The extra of this package that installs the class."""
    key_variables: ClassVar[tuple[str, ...]] = ()
    url_variables: ClassVar[tuple[str, ...]] = ()
    other_variables: ClassVar[tuple[str, ...]] = ()
    default_url: ClassVar[str | None] = None
    url_field: ClassVar[str] = "base_url"
    price_list: ClassVar[str | None] = None
    """Its name in genai-prices."""
    limit_name: ClassVar[str] = "max_tokens"
    takes_seed: ClassVar[bool] = False
    top_logprobs: ClassVar[int] = 0
    local: ClassVar[bool] = False

    def __init__(self, model: BaseChatModel, name: str) -> None:
        self.model = model
        self.name = name
        self.model_name = str(getattr(model, "model_name", None) or getattr(model, "model", None) or name)
        self.abilities: Mapping[str, Any] = model.profile or {}
        """What the provider's package lists for this model."""
        self._fields = type(model).model_fields
        self._noticed: set[str] = set()

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        """The arguments of the class, from those that most classes take."""
        return common

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        """Whether the class, given these options, can do without a key."""
        return False

    @property
    def base_url(self) -> str | None:
        places = (getattr(self.model, self.url_field, None), *map(os.environ.get, self.url_variables))
        return next((url for url in places if url and isinstance(url, str)), self.default_url)

    @property
    def is_unknown_server(self) -> bool:
        """Whether what it takes can only be found by trying."""
        return False

    @property
    def token_limit(self) -> int | None:
        return next((limit for name in LIMIT_NAMES if (limit := getattr(self.model, name, None) or 0) > 0), None)

    @property
    def timeout(self) -> float | None:
        """The seconds for a whole request, which on a user's own model include that model's retries."""
        if seconds := (self.model.metadata or {}).get(TIMEOUT):
            return float(seconds)
        retries = getattr(self.model, "max_retries", 0)
        return (self.own_timeout() or _SECONDS_IF_NO_TIMEOUT) * (1 + (2 if retries is None else retries))

    def own_timeout(self) -> float | None:
        values = (getattr(self.model, name, None) for name in ("request_timeout", "default_request_timeout", "timeout"))
        return next((value for value in values if isinstance(value, int | float) and value > 0), None)

    def secrets(self) -> list[str]:
        return [key for key in _secrets(vars(self.model)) if len(key) >= _SHORTEST_KEY]

    def notice(self, message: str, cause: str = "") -> None:
        """Tell the user, once for this model."""
        if message not in self._noticed:
            self._noticed.add(message)
            log.warning("%s %s%s.", self.name, message, f" ({cause})" if cause else "")

    def settings(self, request: Request, token_limit: int | None) -> Settings:
        """The settings to send, under the names that the server would complain of."""
        wanted = self.sampling(request) | dict.fromkeys(self.limit_names(), token_limit)
        if self.takes_seed or ("seed" in self._fields and not self.provider):
            wanted["seed"] = getattr(self.model, "seed", None) if request.seed is None else request.seed
        wanted[SCHEMA] = self.schema(request)
        if request.entropy and self.top_logprobs:
            wanted |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {name: value for name, value in wanted.items() if value is not None}

    def sampling(self, request: Request) -> Settings:
        wanted = {name: getattr(self.model, name) for name in SAMPLING if name in self._fields}
        if request.temperature is not None and "temperature" in wanted:
            wanted["temperature"] = request.temperature
        if not self.has_fixed_sampling():
            return wanted
        if any(value is not None for value in wanted.values()):
            self.notice("takes no temperature or top_p, so they are not sent")
        return {}

    def has_fixed_sampling(self) -> bool:
        return self.abilities.get("temperature") is False

    def limit_names(self) -> list[str]:
        return [self.limit_name] if self.provider else [name for name in LIMIT_NAMES if name in self._fields][-1:]

    def schema(self, request: Request) -> dict[str, Any] | str | None:
        return json_schema(request.form) if self.provider else None

    def call(self, messages: Messages, settings: Settings) -> Call:
        """Fields are all that every class has in common, so the settings go on a copy of the model."""
        own = {name: settings.get(name) for name in (*SAMPLING, "seed", *self.limit_names()) if name in self._fields}
        return self.bare_model.model_copy(update=own), messages, {}

    @cached_property
    def bare_model(self) -> BaseChatModel:
        """A copy that shares the model's connections, and sends no setting that a call does not name."""
        ours = (*SAMPLING, *LIMIT_NAMES, "seed", "logprobs", "top_logprobs") if self.provider else ()
        # LangChain's cache would turn ten repeats of a prompt into one, and a wait for the rate limit is no timeout.
        update = {name: None for name in ours if name in self._fields} | {"cache": False, "rate_limiter": None}
        return self.model.model_copy(update=update)

    def normalize(self, message: AIMessage) -> None:
        """Put a reply's metadata in the form that OpenAI's class gives."""


def _secrets(value: object, is_secret: bool = False) -> Iterator[str]:
    """The keys among a model's fields, also inside its headers, query or body."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, Mapping):
        for name, part in value.items():
            yield from _secrets(part, is_secret or may_carry_secrets(name))
    elif is_secret and isinstance(value, str):
        yield value.removeprefix("Bearer ")


def response_format(schema: dict[str, Any] | str) -> dict[str, Any]:
    """OpenAI's way to ask for structured output, which most others follow."""
    if schema == ANY_JSON:
        return {"type": ANY_JSON}
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}


def with_response_format(settings: Settings) -> Settings:
    return {name: response_format(value) if name == SCHEMA else value for name, value in settings.items()}


def any_json(request: Request) -> str | None:
    """JSON mode, which servers refuse unless the prompt has the word."""
    return ANY_JSON if any("json" in text.lower() for _, text in request.messages) else None


@lru_cache(maxsize=256)
def host_of(url: str | None) -> str:
    try:
        return urlsplit(url if url and "//" in url else f"//{url or ''}").hostname or ""
    except ValueError:
        return ""


def is_loopback(url: str | None) -> bool:
    try:
        return ipaddress.ip_address(host_of(url)).is_loopback
    except ValueError:
        return host_of(url) == "localhost"
