"""One long-lived event loop on which every run happens.

A provider's client belongs to the loop that first used it, and a notebook already runs a loop of
its own. With one loop on its own thread, `play` works anywhere, any number of times.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import Context
from functools import cache, partial
from typing import Any, TypeVar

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


def _start(coroutine: Coroutine[Any, Any, T]) -> tuple[Future[asyncio.Task[T]], Callable[[], object]]:
    """The future of its task, which ends only when that has cleaned up, and a function that cancels it."""
    with _starting:
        loop = _loop_of(os.getpid())
    ended, tasks = Future[asyncio.Task[T]](), []
    ended.set_running_or_notify_cancel()

    def begin() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(ended.set_result)

    # An empty context, so that a run started inside a user's graph does not become its subgraph.
    loop.call_soon_threadsafe(begin, context=Context())
    return ended, partial(loop.call_soon_threadsafe, lambda: tasks[0].cancel())


def run_in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    ended, cancel = _start(coroutine)
    try:
        while not wait([ended], timeout=0.2).done:  # Windows delivers Ctrl-C only between waits.
            pass
    except KeyboardInterrupt:
        cancel()
        ended.result()
        raise
    return ended.result().result()


async def await_in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    ended, cancel = _start(coroutine)
    try:
        return (await asyncio.wrap_future(ended)).result()
    except asyncio.CancelledError:
        cancel()
        await asyncio.wrap_future(ended)
        raise
