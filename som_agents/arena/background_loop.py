"""One long-lived event loop on which every run happens.

A provider's client belongs to the loop that first used it, and a notebook already runs a loop of
its own. With one loop on its own thread, `play` works anywhere, any number of times.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_THREADS = 4096
_starting = threading.Lock()


def widen_thread_pool(loop: asyncio.AbstractEventLoop) -> None:
    """Users' plain nodes wait on pool threads for calls that need the pool too, so it must not run dry."""
    loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        from asyncio import new_event_loop
    else:
        from uvloop import new_event_loop

    widen_thread_pool(loop := new_event_loop())
    threading.Thread(target=_keep_running, args=(loop,), name="som-agents", daemon=True).start()
    return loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """A player that raises either of these stops the loop. Its task holds the error too, and hands it to the caller."""
    while True:
        with suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


class _Job(Generic[T]):
    """A coroutine on the background loop. Its future ends only when it has cleaned up, also after `cancel`."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        with _starting:
            self._loop = _loop_of(os.getpid())
        self.ended: Future[asyncio.Task[T]] = Future()
        self.ended.set_running_or_notify_cancel()
        # An empty context, so that a run started inside a user's graph does not become its subgraph.
        self._loop.call_soon_threadsafe(self._start, coroutine, context=Context())

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task = self._loop.create_task(coroutine)
        self._task.add_done_callback(self.ended.set_result)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())


def run_in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    job = _Job(coroutine)
    try:
        while not job.ended.done():
            # Windows delivers Ctrl-C only between waits.
            with suppress(TimeoutError):
                job.ended.result(timeout=0.2)
    except KeyboardInterrupt:
        job.cancel()
        job.ended.result()
        raise
    return job.ended.result().result()


async def await_in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    job = _Job(coroutine)
    try:
        return (await asyncio.wrap_future(job.ended)).result()
    except asyncio.CancelledError:
        job.cancel()
        await asyncio.wrap_future(job.ended)
        raise
