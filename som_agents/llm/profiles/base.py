"""What every provider's profile says, and the profile of a LangChain class that has none of its own."""

import logging
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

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


class Profile:
    """How one provider is reached, which settings it takes, and how its LangChain class wants them."""

    provider: ClassVar[str] = ""
    """Its name in `init_chat_model`."""
    chat_class: ClassVar[str] = ""
    sdk: ClassVar[str | None] = None
    """The package whose HTTP clients the class can be given."""
    key_variables: ClassVar[tuple[str, ...]] = ()
    url_variables: ClassVar[tuple[str, ...]] = ()
    other_variables: ClassVar[tuple[str, ...]] = ()
    domains: ClassVar[tuple[str, ...]] = ()
    """Those to which its key may go."""
    default_url: ClassVar[str | None] = None
    url_field: ClassVar[str] = "base_url"
    limit_name: ClassVar[str] = "max_tokens"
    takes_seed: ClassVar[bool] = False
    top_logprobs: ClassVar[int] = 0
    local: ClassVar[bool] = False

    def __init__(self, model: Any) -> None:
        self.model: Any = model
        known_as = getattr(model, "model_name", None) or getattr(model, "model", None)
        self.name: str = model.name or (f"{'local:' * self.local}{known_as}" if known_as else model._llm_type)
        self.model_name = str(known_as or self.name)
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
        """Whether the class, given these options, finds credentials other than a key."""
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

    @cached_property
    def timeout(self) -> float | None:
        """The seconds for a whole request."""
        values = [(self.model.metadata or {}).get(TIMEOUT), *self.own_timeouts(), _SECONDS_IF_NO_TIMEOUT]
        return None if self.local else next(v for v in values if isinstance(v, int | float) and v > 0)

    def own_timeouts(self) -> list[Any]:
        return [getattr(self.model, name, None) for name in ("request_timeout", "default_request_timeout", "timeout")]

    def notice(self, message: str, cause: str = "") -> None:
        """Tell the user, once for this model."""
        if message not in self._noticed:
            self._noticed.add(message)
            log.warning("%s %s%s.", self.name, message, f" ({cause})" if cause else "")

    def settings(self, request: Request, token_limit: int | None) -> Settings:
        """The settings to send, under the names that the server would complain of."""
        wanted = self.sampling(request) | dict.fromkeys(self.limit_names(), token_limit)
        if request.temperature == 1 and wanted.get("top_p"):
            wanted["top_p"] = 1.0  # Such a request samples the model's own distribution.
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

    def schema_keywords(self, schema: Any) -> dict[str, Any]:
        """OpenAI's way to ask for structured output, which most others follow."""
        strict = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        return {SCHEMA: {"type": ANY_JSON} if schema == ANY_JSON else strict}

    def call(self, messages: Messages, settings: Settings) -> Call:
        if not self.provider:
            # Fields are all that every class has in common, so the settings go on a copy of the model.
            names = self._fields.keys() & {*SAMPLING, "seed", *self.limit_names()}
            return self.bare_model.model_copy(update={name: settings.get(name) for name in names}), messages, {}
        keywords = dict(settings)
        keywords |= self.schema_keywords(keywords.pop(SCHEMA)) if SCHEMA in settings else {}
        return self.bare_model, messages, keywords

    @cached_property
    def bare_model(self) -> BaseChatModel:
        """A copy that shares the model's connections, and sends no setting that a call does not name."""
        ours = (*SAMPLING, *LIMIT_NAMES, "seed", "logprobs", "top_logprobs") if self.provider and not self.local else ()
        # LangChain's cache would turn ten repeats of a prompt into one, and a wait for the rate limit is no timeout.
        update = {name: None for name in ours if name in self._fields} | {"cache": False, "rate_limiter": None}
        copy: BaseChatModel = self.model.model_copy(update=update | self.without_retries())
        return copy

    def without_retries(self) -> dict[str, Any]:
        """The fields that make the class send each request once. Its own retries would be paid for unseen."""
        return {"max_retries": 0} if "max_retries" in self._fields else {}


def host_of(url: str | None) -> str:
    try:
        return urlsplit(url if url and "//" in url else f"//{url or ''}").hostname or ""
    except ValueError:
        return ""
