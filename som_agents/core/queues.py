"""First come, first served, for threads and coroutines alike."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

from langchain_core.runnables.config import var_child_runnable_config

from som_agents.core.concurrency import is_blocking

_queues: dict[Hashable, list[Future[None]]] = {}
_guard = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queues.clear)


@asynccontextmanager
async def turn(key: Hashable, *, capacity: int = 1, patience: float | None = None) -> AsyncIterator[None]:
    """Admit `capacity` callers with this key at a time, and any who has waited for `patience` seconds."""
    # A blocked thread may be the very one that a coroutine needs in order to finish, so the two queue apart.
    key = (key, capacity, is_blocking())
    admitted: Future[None] = Future()
    admitted.set_running_or_notify_cancel()
    with _guard:
        queue = _queues.setdefault(key, [])
        queue.append(admitted)
        _admit(queue[:capacity])
    try:
        if not admitted.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(admitted), patience)
        yield
    finally:
        with _guard:
            queue.remove(admitted)
            _admit(queue[:capacity])
            if not queue:
                _queues.pop(key, None)


def _admit(first: list[Future[None]]) -> None:
    for waiting in first:
        if not waiting.done():
            waiting.set_result(None)


def within_max_concurrency(model: object) -> AbstractAsyncContextManager[None]:
    """Hold calls to a model to the config's `max_concurrency`. LangGraph applies it to each nested graph apart."""
    limit = (var_child_runnable_config.get() or {}).get("max_concurrency")
    return turn(id(model), capacity=limit) if limit else nullcontext()
