"""An OpenAI-compatible server on loopback. Its answer depends only on the messages and the seed."""

import asyncio
import json
import random
import threading

from aiohttp import web

from tests.support.models import fill

FAULTS = ("429", "500", "503", "drop", "half", "cut-off", "timeout", "garbage")


class FakeServer:
    """`fault(body)` may name one of FAULTS, or give a `(status, message)` to refuse the request with.

    `script(body)` may give the reply's text.
    """

    route = "/v1/chat/completions"

    def __init__(self, *, fault=None, script=None, latency=0.0, tls=None):
        self.fault, self.script, self.latency, self._tls = fault, script, latency, tls
        self.requests = []
        self.keys = set()
        self.headers = {}
        self.in_flight = self.most_in_flight = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application()
        app.router.add_post(self.route, self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.keys.add(request.headers.get("Authorization"))
        self.headers = request.headers
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.latency)
            return await self._respond(request, body, self.fault(body) if self.fault else None)
        finally:
            self.in_flight -= 1

    async def _respond(self, request, body, fault):
        if fault in ("429", "500", "503"):
            fault = (int(fault), "Try again")
        if isinstance(fault, tuple):
            status, message, *headers = fault
            return web.json_response({"error": {"message": message}}, status=status, headers=dict(headers))
        if fault == "timeout":
            await asyncio.sleep(600)
        if fault == "garbage":
            return web.Response(text="<html>Bad gateway</html>", content_type="text/html")
        if fault in ("drop", "half"):
            if fault == "half":
                request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{"choices": [')
            request.transport.close()
            return web.Response()
        text = (self.script(body) if self.script else None) or self._answer(body)
        if fault == "cut-off":
            text = text[:-2]
        reason = "length" if fault == "cut-off" else "stop"
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}
        tokens = sum(len(message["content"]) for message in body["messages"]) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
        completion = {"id": "x", "object": "chat.completion", "created": 0, "model": f"{body['model']}-served"}
        return web.json_response(completion | {"choices": [choice], "usage": usage})

    @staticmethod
    def _answer(body):
        if "response_format" not in body:
            return "Answer: 1"
        rng = random.Random(f"{body['messages']}{body.get('seed')}")
        return json.dumps(fill(body["response_format"]["json_schema"]["schema"], rng))


def failing(share, seed=0):
    """Fails this share of the requests, in every way."""
    rng = random.Random(seed)
    return lambda body: rng.choice(FAULTS) if rng.random() < share else None


def late_and_billed(server):
    """Has the server answer three of four requests too late. Gives a run's settings for it, and its bill so far."""
    server.fault = lambda body: "timeout" if len(server.requests) % 4 else None
    table = {
        "model": "m",
        "base_url": server.url,
        "timeout": 0.3,
        "max_tokens": 50,
        "input_price": 2.5,
        "output_price": 10.0,
    }

    def bill():
        tokens = sum(sum(len(message["content"]) for message in body["messages"]) // 4 for body in server.requests)
        return (2.5 * tokens + 100 * len(server.requests)) / 1e6

    return {"model": "m", "models": {"m": table}}, bill
