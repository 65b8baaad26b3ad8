"""Lets a step be written once, as a coroutine, and run under both `invoke` and `ainvoke`.

Under `invoke` there is no event loop. The helpers here then block instead of suspending, so a step
that awaits only them (the client does) runs to its end in one go.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig

from som_agents.core.errors import BadInput

T = TypeVar("T")
StepFunction = Callable[[Any], Coroutine[Any, Any, Any]]

_MAX_THREADS = 32
_blocking = ContextVar("blocking", default=False)


class Step(Runnable[Any, Any]):
    """A graph node made from an async function of the state."""

    def __init__(self, function: StepFunction) -> None:
        self.function = function
        self.name = function.__name__.replace("_", "-")

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return copy_context().run(_finish, self.function(input))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.function(input)


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("A step awaited something that needs an event loop. Use ainvoke.")


def is_blocking() -> bool:
    return _blocking.get()


async def call(runnable: Runnable[Any, T], input: Any, **kwargs: Any) -> T:
    if _blocking.get():
        return runnable.invoke(input, **kwargs)
    return await runnable.ainvoke(input, **kwargs)


async def pause(seconds: float) -> None:
    if _blocking.get():
        time.sleep(seconds)
    else:
        await asyncio.sleep(seconds)


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Run slow or blocking code without holding up other steps."""
    return function(*args) if _blocking.get() else await asyncio.to_thread(function, *args)


async def on_own_thread(function: Callable[[], T]) -> T:
    """For code that may block for good: a pooled thread would keep Ctrl-C from ending the program."""
    if _blocking.get():
        return function()
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result(function())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(done)


async def on_loop(loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Do work that belongs to one event loop, from whichever thread a user's node runs its agent on."""
    try:
        is_here = asyncio.get_running_loop() is loop
    except RuntimeError:
        is_here = False
    if is_here and _blocking.get():
        raise BadInput("An async node called an agent's invoke, which would block the run. Await its ainvoke.")
    if is_here:
        return await work()

    async def unblocked() -> T:
        _blocking.set(False)
        return await work()

    future = asyncio.run_coroutine_threadsafe(unblocked(), loop)
    return future.result() if _blocking.get() else await asyncio.wrap_future(future)


async def together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines at the same time. If one fails the others still finish, so no paid call is lost."""
    waiting = list(coroutines)
    if len(waiting) < 2:
        return [await coroutine for coroutine in waiting]
    if _blocking.get():
        with ThreadPoolExecutor(min(len(waiting), _MAX_THREADS)) as pool:
            futures = [pool.submit(copy_context().run, _finish, coroutine) for coroutine in waiting]
        return [future.result() for future in futures]
    results = []
    for result in await asyncio.gather(*waiting, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
