"""Posts a run's requests to an OpenAI-compatible server with aiohttp, at a fifth of the CPU of `ChatOpenAI.ainvoke`.

The model's class still writes the request and reads the reply. What is left out is the way between them: LangChain's
callbacks, the SDK's checks of types, and httpx. A call that needs any of these takes the usual way.
"""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import var_child_runnable_config

from som_agents.llm.profiles.base import Call

if TYPE_CHECKING:
    from aiohttp import ClientSession

PLAIN_HTTP = "som_agents_plain_http"
"""Marks, in its metadata, a `ChatOpenAI` that we made, and whose HTTP client therefore has no settings of a user's."""

BODY_OPTIONS = frozenset(
    {"extra_body", "frequency_penalty", "logit_bias", "presence_penalty", "reasoning_effort", "seed"}
    | {"service_tier", "stop", "store", "verbosity"}
)
"""The arguments of `ChatOpenAI` that change only the body of a request."""

_IDLE_SECONDS = 4
"""Servers on uvicorn close a connection after 5."""
_LONGEST_HEADER = 65_536


class Rejected(Exception):
    """A reply with an error's status, under the attributes that the SDK's errors have."""

    def __init__(self, status: int, headers: Mapping[str, str], content: bytes) -> None:
        super().__init__(f"Error code: {status}")
        body: Any = content.decode(errors="replace").strip()
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
        self.status_code, self.headers = status, headers
        self.body = body.get("error", body) if isinstance(body, dict) else body


class _Route:
    def __init__(self, client: Any) -> None:
        self.client = client  # Kept, so that its id stays its own.
        self.url = f"{str(client.base_url).rstrip('/')}/chat/completions"
        headers = {**client.default_headers, **client.auth_headers}
        self.headers = {name: value for name, value in headers.items() if isinstance(value, str)}
        place = urlsplit(self.url)
        has_proxy = getproxies().keys() & {place.scheme, "all"} and not proxy_bypass(place.netloc)
        self.is_plain = not (has_proxy or place.username or place.query)
        self.tls = place.scheme == "http" or _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls(*certificates: str | None) -> ssl.SSLContext:
    """It trusts what the SDK does, which depends on these two variables."""
    from httpx2 import create_ssl_context

    return create_ssl_context()


class _Pool:
    def __init__(self) -> None:
        self.users = 0
        self.routes: dict[int, _Route] = {}
        self.session: ClientSession | None = None

    async def post(self, route: _Route, body: dict[str, Any]) -> bytes | None:
        """None after a redirect, where the SDK decides who may see the key."""
        import aiohttp

        if self.session is None:
            self.session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                timeout=aiohttp.ClientTimeout(),
                max_field_size=_LONGEST_HEADER,
            )
        data = json.dumps(body, separators=(",", ":")).encode()
        try:
            async with self.session.post(
                route.url, data=data, headers=route.headers, ssl=route.tls, allow_redirects=False
            ) as response:
                content = await response.read()
        except aiohttp.ClientPayloadError:
            raise ConnectionError("the reply broke off") from None
        except aiohttp.ClientResponseError:
            # Its status of 400 is aiohttp's own, for a reply that it could not parse.
            raise ConnectionError("a reply that is not HTTP") from None
        if response.status >= 400:
            raise Rejected(response.status, response.headers, content)
        route.is_plain &= response.status < 300
        return content if response.status < 300 else None


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@asynccontextmanager
async def plain_connections() -> AsyncIterator[None]:
    """Lets calls on this event loop use `post`. Runs may overlap, and the last to end closes the connections."""
    pool = _pools.setdefault(loop := asyncio.get_running_loop(), _Pool())
    pool.users += 1
    try:
        yield
    finally:
        pool.users -= 1
        if not pool.users and (session := _pools.pop(loop).session):
            await session.close()


async def post(call: Call) -> AIMessage | None:
    """The model's reply, or None if the call must go through its `ainvoke`."""
    model: Any
    model, messages, keywords = call
    pool = _pools.get(asyncio.get_running_loop())
    if not (pool and (model.metadata or {}).get(PLAIN_HTTP)) or model.streaming or _is_observed(model):
        return None
    client = model.root_async_client
    route = pool.routes.get(id(client)) or pool.routes.setdefault(id(client), _Route(client))
    if not route.is_plain:
        return None
    body = model._get_request_payload(messages, **keywords)
    if "messages" not in body:  # The class has chosen the Responses API.
        return None
    body.update(body.pop("extra_body", None) or {})
    content = await pool.post(route, body)
    return None if content is None else _message(model, content)


def _is_observed(model: Any) -> bool:
    """Whether a callback, a tracer or a stream of messages expects to hear of the call."""
    inherited = (var_child_runnable_config.get() or {}).get("callbacks")
    return bool(AsyncCallbackManager.configure(inherited, model.callbacks, model.verbose).handlers)


def _message(model: Any, content: bytes) -> AIMessage:
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        reply = content.decode(errors="replace")  # The class names it in its error.
    if isinstance(reply, dict):
        # As the SDK does with a field that is missing.
        reply.setdefault("choices", None)
        for choice in reply["choices"] if isinstance(reply["choices"], list) else ():
            if isinstance(choice, dict):
                choice.setdefault("message", None)
    result = model._create_chat_result(reply)
    message: AIMessage = (first := result.generations[0]).message
    message.response_metadata = result.llm_output | first.generation_info | message.response_metadata
    return message
