"""Runs an agent until a deadline, under `invoke` or `ainvoke`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from som_agents.core.concurrency import call
from som_agents.core.errors import SomError
from som_agents.graphs.agent import Agent
from som_agents.llm.calls import Journal, Reply, Request
from som_agents.llm.context import ArenaContext


class TooLate(SomError, TimeoutError):
    """A decision missed the `deadline` of its `Consultant`. Memory is as it was.

    Example:
        >>> issubclass(TooLate, TimeoutError)
        True
    """


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def missed(self) -> TooLate:
        return TooLate(f"The decision missed its deadline of {self._seconds:g} s.")

    async def run(self, agent: Agent, given: dict[str, Any], config: Any, context: ArenaContext) -> Any:
        if self.left <= 0:
            raise self.missed()
        context = {**context, "journal": _Cutoff(self, context.get("journal"))}
        try:
            async with asyncio.timeout(self.left) as timer:
                return await call(agent, given, config=config, context=context)
        except TimeoutError:
            if timer.expired():
                raise self.missed() from None
            raise


class _Cutoff:
    """A thread cannot be cancelled, so an abandoned decision is stopped at its next call to the model."""

    def __init__(self, deadline: Deadline, inner: Journal | None) -> None:
        self.deadline, self.inner = deadline, inner

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        if self.deadline.left <= 0:
            raise self.deadline.missed()
        return await (self.inner.reply(step, request, send) if self.inner else send())
