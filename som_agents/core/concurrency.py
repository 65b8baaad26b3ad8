"""Lets a step be written once, as a coroutine, and run under both `invoke` and `ainvoke`.

Under `invoke` there is no event loop. The helpers here then block instead of suspending, so a built-in step, which
awaits only them, runs to its end in one go. A user's step may await anything, so it gets a private event loop.
"""

import asyncio
import dis
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import lru_cache
from types import CodeType
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig

from som_agents.core.errors import BadInput

T = TypeVar("T")
StepFunction = Callable[[Any], Coroutine[Any, Any, Any]]

_MAX_THREADS = 32
_blocking = ContextVar("blocking", default=False)
_blocked_loops = ContextVar[tuple[asyncio.AbstractEventLoop, ...]]("blocked_loops", default=())
_this_thread = threading.local()


class Step(Runnable[Any, Any]):
    """A graph node made from an async function of the state."""

    def __init__(self, function: StepFunction) -> None:
        self.function = function
        self.name = function.__name__.replace("_", "-")

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return copy_context().run(_finish, self.function(input))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        token = _blocking.set(False)
        try:
            return await self.function(input)
        finally:
            _blocking.reset(token)


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    _blocking.set(True)
    if running := _running_loop():
        _blocked_loops.set((*_blocked_loops.get(), running))
    if _may_need_loop(coroutine):
        # A thread runs one loop at a time, and a notebook's already has one.
        return in_thread(lambda: _on_private_loop(coroutine)).result() if running else _on_private_loop(coroutine)
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("A step awaited something that needs an event loop. Use ainvoke.")


def _may_need_loop(coroutine: Any) -> bool:
    frame = getattr(coroutine, "cr_frame", None)
    if frame is None:
        return True
    return not frame.f_globals.get("__name__", "").startswith("som_agents.") and _awaits(frame.f_code)


@lru_cache(maxsize=1024)
def _awaits(code: CodeType) -> bool:
    return any(instruction.opname == "SEND" for instruction in dis.get_instructions(code))


class _PrivateLoop:
    """It lasts as long as its thread, since a user's async client belongs to the loop that first used it."""

    def __init__(self) -> None:
        self.process, self.runner = os.getpid(), asyncio.Runner(loop_factory=asyncio.new_event_loop)
        weakref.finalize(self, self.runner.get_loop().close)


def _on_private_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    private: _PrivateLoop | None = getattr(_this_thread, "loop", None)
    if private is None or private.process != os.getpid():
        private = _this_thread.loop = _PrivateLoop()
    return private.runner.run(coroutine, context=copy_context())


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_blocking() -> bool:
    return _blocking.get()


def _can_suspend() -> bool:
    """Under `ainvoke`, or on a private loop. Under `invoke`, any other loop is one that this call holds up."""
    if not _blocking.get():
        return True
    running = _running_loop()
    return running is not None and running not in _blocked_loops.get()


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Start it on a daemon thread: a pooled one would keep Ctrl-C from ending the program."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result(function())
        except BaseException as error:  # Raised again in the thread that waits.
            done.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return done


async def call(runnable: Runnable[Any, T], input: Any, **kwargs: Any) -> T:
    if _blocking.get():
        return await on_own_thread(lambda: runnable.invoke(input, **kwargs))
    return await runnable.ainvoke(input, **kwargs)


async def pause(seconds: float) -> None:
    if _can_suspend():
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)


async def wait_for(future: Future[Any], seconds: float | None = None) -> None:
    """Wait until the future is done, or for so many seconds."""
    if not _can_suspend():
        wait([future], seconds)
        return
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.wrap_future(future), seconds)


async def resolve(awaitable: Awaitable[T]) -> T:
    """Await what a user's async function returned."""
    if _can_suspend():
        return await awaitable

    async def wrapped() -> T:
        return await awaitable

    if _running_loop():
        return in_thread(lambda: _on_private_loop(wrapped())).result()
    return _on_private_loop(wrapped())


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Run slow or blocking code without holding up other steps."""
    return await asyncio.to_thread(function, *args) if _can_suspend() else function(*args)


async def on_own_thread(function: Callable[[], T]) -> T:
    """As `off_loop`, for code that may block for good."""
    return await asyncio.wrap_future(in_thread(function)) if _can_suspend() else function()


async def on_loop(loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Do work that belongs to one event loop, from whichever thread a user's node runs its agent on."""
    if loop in _blocked_loops.get():
        raise BadInput("An async node called an agent's invoke, which would block the run. Await its ainvoke.")
    if _running_loop() is loop:
        return await work()

    async def unblocked() -> T:
        _blocking.set(False)
        return await work()

    future = asyncio.run_coroutine_threadsafe(unblocked(), loop)
    return await asyncio.wrap_future(future) if _can_suspend() else future.result()


async def together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines at the same time. If one fails the others still finish, so no paid call is lost."""
    waiting = list(coroutines)
    if len(waiting) < 2:
        return [await coroutine for coroutine in waiting]
    if not _can_suspend():
        with ThreadPoolExecutor(min(len(waiting), _MAX_THREADS)) as pool:
            futures = [pool.submit(copy_context().run, _finish, coroutine) for coroutine in waiting]
        return [future.result() for future in futures]
    results = []
    for result in await asyncio.gather(*waiting, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
