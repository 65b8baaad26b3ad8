"""Runs an agent for at most so many seconds, under `invoke` or `ainvoke`."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any

from som_agents.core.errors import SomError
from som_agents.graphs.agent import Agent
from som_agents.graphs.context import ArenaContext
from som_agents.graphs.llm.calls import Journal, Reply, Request
from som_agents.graphs.steps import is_blocking


class TooLate(SomError, TimeoutError):
    """A decision missed its deadline."""


class _Cutoff:
    """A thread cannot be cancelled, so an abandoned decision is stopped at its next call to the model."""

    def __init__(self, seconds: float, inner: Journal | None) -> None:
        self.end, self.inner = time.monotonic() + seconds, inner
        self.error = TooLate(f"The decision missed its deadline of {seconds:g} s.")

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        if time.monotonic() > self.end:
            raise self.error
        return await (self.inner.reply(step, request, send) if self.inner else send())


async def within(seconds: float, agent: Agent, given: dict[str, Any], config: Any, context: ArenaContext) -> Any:
    cutoff = _Cutoff(seconds, context.get("journal"))
    context = {**context, "journal": cutoff}
    if not is_blocking():
        try:
            async with asyncio.timeout(seconds) as timer:
                return await agent.ainvoke(given, config, context=context)
        except TimeoutError:
            if timer.expired():
                raise cutoff.error from None
            raise
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(agent.invoke(given, config, context=context))
        except Exception as error:  # Raised again in the caller's thread.
            result.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    if not wait([result], seconds).done:
        raise cutoff.error
    return result.result()
