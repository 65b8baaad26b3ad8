"""A loopback server for one provider's wire format, which a provider's real package is pointed at."""

import asyncio
import json
import random
import re

from aiohttp import web

from som_agents import chat_model
from som_agents.llm.schema import json_schema
from som_agents.llm.transport import Transport
from tests.support.models import fill
from tests.support.server import FakeServer
from tests.support.wires import Rejected, Said, require

KEY = "key-for-the-loopback-server"


class WireServer(FakeServer):
    """It answers with a random legal value. `script(body, said, number)` may change `said`, or raise `Rejected`.

    A script may also return a `(status, body)` to send as it is, or "drip" to send a byte at a time for ever.
    """

    route = "/{path:.*}"

    def __init__(self, wire, monkeypatch):
        super().__init__()
        self.wire = wire
        self.served, self.rejected = [], []
        self.seen, self.redirect = "", None
        # A model reads the form of its answer in the prompt. The server is told it, since not every schema says all.
        self._forms = {}
        send = Transport.send

        def noting(transport, request, *rest):
            self._forms[request.messages[-1][1]] = request.form
            return send(transport, request, *rest)

        monkeypatch.setattr(Transport, "send", noting)
        if wire.key_variable:
            monkeypatch.setenv(wire.key_variable, KEY)

    def table(self, **settings):
        options = self.wire.options | settings.pop("options", {})
        url = self.url.removesuffix("/v1") + self.wire.path
        table = {"model": f"{self.wire.prefix}:{self.wire.model}", "base_url": url, "options": options}
        return table | {"api_key_env": self.wire.key_variable} | settings

    def on(self, **settings):
        """The keywords that make a run use this server."""
        return {"model": "m", "models": {"m": self.table(**settings)}}

    def model(self, **settings):
        return chat_model(**self.table(**settings))

    async def _handle(self, request):
        wire, body = self.wire, await request.json()
        self.requests.append(body)
        self.seen += f"{request.url} {list(request.headers.items())} {body}"
        if self.redirect:
            return web.Response(status=307, headers={"Location": self.redirect + request.path_qs})
        try:
            require(re.fullmatch(wire.route, request.path), f"No route for {request.path}", 404)
            require(not wire.key_header or request.headers.get(wire.key_header, "").endswith(KEY), "Bad key", 401)
            wire.check(body, request)
            said = self._say(body)
            scripted = self.script(body, said, len(self.requests)) if self.script else None
        except Rejected as rejected:
            self.rejected.append(rejected.message)
            return web.json_response(wire.error(rejected), status=rejected.status)
        if scripted == "drip":
            await (response := web.StreamResponse(headers={"Content-Type": "application/json"})).prepare(request)
            while True:
                await response.write(b" ")
                await asyncio.sleep(0.02)
        status, reply = scripted or (200, wire.reply(body, said))
        if status == 200:
            self.served.append(body)
        return web.json_response(reply, status=status)

    def _say(self, body):
        prompts = self.wire.prompts(body)
        form = self._forms.get(prompts[-1]) or next(f for text, f in self._forms.items() if prompts[-1].endswith(text))
        rng = random.Random(f"{prompts}{self.wire.settings(body).get('seed')}")
        said = Said(json.dumps(fill(json_schema(form), rng)), prompt=sum(map(len, prompts)) // 4)
        self.wire.cache(body, said)
        return said
