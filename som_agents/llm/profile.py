"""What every provider's profile says, and the profile of a LangChain class that has none of its own."""

import asyncio
import logging
import os
import re
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from som_agents.core.concurrency import is_blocking, on_own_thread
from som_agents.llm.calls import Request
from som_agents.llm.schema import json_schema

log = logging.getLogger("som_agents")

Settings = dict[str, Any]
Messages = list[tuple[str, Any]]
Names = tuple[str, ...]
Call = tuple[BaseChatModel, Messages, dict[str, Any]]
"""A model, its input and the keywords of its `invoke`."""

SAMPLING = ("temperature", "top_p")
LIMIT_NAMES = ("max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict")
SCHEMA, ANY_JSON = "response_format", "json_object"
"""The setting that holds a JSON schema, whatever a provider calls it, and what it holds for JSON of any form."""
TIMEOUT = "som_agents_timeout"
"""The key in a model's metadata of the seconds for one whole request. Packages only limit each wait for bytes."""

_SECONDS_IF_NO_TIMEOUT = 600.0
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c]|/?(?:s|bos|eos|think|tool_\w+|(?:start|end)_of_\w+)>|\w+\|>)|\[(?=/?(?:INST|SYSTEM_PROMPT|THINK)\])"
)
"""The start of one, in the usual families of open models. Their servers read such tokens inside a message too."""
_first_loops: dict[int, "weakref.ref[asyncio.AbstractEventLoop] | None"] = {}
"""By each model's id, the event loop that its asynchronous client belongs to. None if that one is closed."""


class Profile:
    """How one provider is reached, which settings it takes, and how its LangChain class wants them."""

    provider = chat_class = sdk = default_url = ""
    """Its name in `init_chat_model`, its class, the package whose HTTP clients that can be given, and its address."""
    key_variables: Names = ()
    url_variables: Names = ()
    other_variables: Names = ()
    domains: Names = ()
    """Those to which its key may go."""
    url_field, limit_name = "base_url", "max_tokens"
    takes_seed = local = False
    top_logprobs = 0

    def __init__(self, model: Any) -> None:
        self.model: Any = model
        known_as = getattr(model, "model_name", None) or getattr(model, "model", None)
        self.name: str = model.name or (f"{'local:' * self.local}{known_as}" if known_as else model._llm_type)
        self.model_name = str(known_as or self.name)
        self.abilities: Mapping[str, Any] = model.profile or {}
        """What the provider's package lists for this model."""
        self.base_url = self._own_url() or self.usual_url()
        self.token_limit: int = next((n for name in LIMIT_NAMES if (n := getattr(model, name, None) or 0) > 0), 0)
        self._fields = type(model).model_fields
        self._noticed: set[str] = set()

    @classmethod
    def usual_url(cls) -> str:
        return next(filter(None, map(os.environ.get, cls.url_variables)), cls.default_url)

    @classmethod
    def is_own(cls, url: str) -> bool:
        """Whether the address is the provider's, or the one that its variables name."""
        host = re.match(r"https://([\w.-]+)(:443)?(/|$)", url.lower())
        is_in_domain = host and f".{host[1]}".endswith(tuple(f".{domain}" for domain in cls.domains))
        return bool(is_in_domain) or urlsplit(url)[:2] == urlsplit(cls.usual_url())[:2] != ("", "")

    @classmethod
    def arguments(cls, common: dict[str, Any]) -> dict[str, Any]:
        """The arguments of the class, from those that most classes take."""
        return common

    @classmethod
    def has_other_login(cls, options: Mapping[str, Any]) -> bool:
        """Whether the class, given these options, finds credentials other than a key."""
        return not cls.provider

    def _own_url(self) -> str:
        return url if isinstance(url := getattr(self.model, self.url_field, None), str) else ""

    @property
    def is_unknown_server(self) -> bool:
        """Whether what it takes can only be found by trying, as of vLLM, llama.cpp or a gateway."""
        return False

    @property
    def timeout(self) -> float:
        """The seconds for a whole request."""
        values = [(self.model.metadata or {}).get(TIMEOUT), *self._own_timeouts(), _SECONDS_IF_NO_TIMEOUT]
        return next(value for value in values if isinstance(value, int | float) and value > 0)

    def _own_timeouts(self) -> list[Any]:
        return [getattr(self.model, name, None) for name in ("request_timeout", "default_request_timeout", "timeout")]

    def notice(self, message: str, cause: str = "") -> None:
        """Tell the user, once for this model."""
        if message not in self._noticed:
            self._noticed.add(message)
            log.warning("%s %s%s.", self.name, message, f" ({cause})" if cause else "")

    def settings(self, request: Request, token_limit: int) -> Settings:
        """The settings to send, under the names that the server would complain of."""
        wanted = self.sampling(request) | dict.fromkeys(self.limit_names(), token_limit or None)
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
        return json_schema(request.form, local=self.local) if self.provider else None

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

    async def invoke(self, messages: Messages, settings: Settings) -> AIMessage:
        """Make one request within its time limit, from any thread or event loop."""
        if not self.local:
            messages = [(role, _CONTROL_TOKEN.sub("\\g<0>\u200b", text)) for role, text in messages]
        model, prompt, keywords = self.call(messages, settings)
        if self.model.rate_limiter:
            await self.model.rate_limiter.aacquire()
        if self.local:
            return await model.ainvoke(prompt, **keywords)
        try:
            async with asyncio.timeout(self.timeout):
                if not is_blocking() and self._may_use_this_loop():
                    try:
                        return await model.ainvoke(prompt, **keywords)
                    except Exception as error:  # Its owner may have used it on an earlier loop.
                        if "Event loop is closed" not in f"{error} {error.__cause__}":
                            raise
                        _first_loops[id(self.model)] = None
                return await on_own_thread(lambda: model.invoke(prompt, **keywords))
        except TimeoutError as error:
            raise TimeoutError(str(error) or f"no whole reply in {self.timeout:g} s") from None

    def _may_use_this_loop(self) -> bool:
        """A provider's asynchronous client works only on the loop that first used it. Its blocking one works on all."""
        loop, key = asyncio.get_running_loop(), id(self.model)
        if key not in _first_loops:
            _first_loops[key] = weakref.ref(loop)
            weakref.finalize(self.model, _first_loops.pop, key, None)
        return (first := _first_loops[key]) is not None and (first() is loop or not self.provider)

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
