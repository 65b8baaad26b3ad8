"""Lets a step be written once, as a plain or an async function, and run under both `invoke` and `ainvoke`.

Under `invoke`, an async step runs on the event loop of a blocking portal.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from som_agents.core.errors import BadInput

T = TypeVar("T")
StepFunction = Callable[[Any], Any]
"""From a graph's state to an update. It may be async."""

_blocking = ContextVar("blocking", default=False)
_blocked_loops = ContextVar[tuple[asyncio.AbstractEventLoop, ...]]("blocked_loops", default=())
# A portal serves one step at a time, so that a step which blocks, or invokes another agent, holds up no other.
_idle_portals: list[BlockingPortal] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_portals.clear)


class Step(Runnable[Any, Any]):
    """A graph node made from a function of the state. Under `ainvoke`, a plain one gets a thread unless `quick`."""

    def __init__(self, function: StepFunction, name: str | None = None, *, quick: bool = False) -> None:
        named = getattr(function, "func", function)
        self.name = name or getattr(named, "__name__", type(named).__name__).strip("<>").replace("_", "-")
        self.function, self._inline = function, quick or inspect.iscoroutinefunction(function)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        result = self.function(input)
        return run_blocking(result) if inspect.isawaitable(result) else result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        token = _blocking.set(False)
        try:
            result = self.function(input) if self._inline else await off_loop(self.function, input)
            return await result if inspect.isawaitable(result) else result
        finally:
            _blocking.reset(token)


def subgraph_step(function: StepFunction, graph: Runnable[Any, Any], name: str | None = None) -> Runnable[Any, Any]:
    """A step that runs `graph` itself. Studio and `get_graph(xray=True)` show that graph inside it."""
    step = Step(function, name)
    node: Any = RunnableLambda(step.invoke, step.ainvoke, name=step.name)
    node.deps = [graph]
    return node  # type: ignore[no-any-return]


def run_blocking(awaitable: Awaitable[T]) -> T:
    """Await it from blocking code. One thread keeps getting the same loop, to which a user's async client is tied."""
    held_up = _blocked_loops.get()
    with suppress(RuntimeError):
        held_up = (*held_up, asyncio.get_running_loop())

    async def work() -> T:
        _blocking.set(True)
        _blocked_loops.set(held_up)
        return await awaitable

    try:
        portal = _idle_portals.pop()
    except IndexError:
        portal = _start_portal()
    task = portal.start_task_soon(work)
    try:
        return task.result()
    finally:
        # After Ctrl-C the step may still be running, and an exit inside it has closed the portal.
        if not task.cancel() and isinstance(task.exception(), Exception | None):
            _idle_portals.append(portal)


def _start_portal() -> BlockingPortal:
    started: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    _in_thread(lambda: asyncio.run(serve()))
    return started.result()


def is_blocking() -> bool:
    """Whether the caller used `invoke`, so that its models and checkpointer may have no async side."""
    return _blocking.get()


def _in_thread(function: Callable[[], T]) -> Future[T]:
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
    """`invoke` or `ainvoke` it, as the running graph was."""
    if _blocking.get():
        return await on_own_thread(lambda: runnable.invoke(input, **kwargs))
    return await runnable.ainvoke(input, **kwargs)


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Run slow or blocking code without holding up other steps."""
    return await asyncio.to_thread(function, *args)


async def on_own_thread(function: Callable[[], T]) -> T:
    """As `off_loop`, for code that may block for good."""
    return await asyncio.wrap_future(_in_thread(function))


async def on_loop(loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Do work that belongs to one event loop, from whichever thread a user's node runs its agent on."""
    if loop in _blocked_loops.get():
        raise BadInput("An async node called an agent's invoke, which would block the run. Await its ainvoke.")
    if asyncio.get_running_loop() is loop:
        return await work()

    async def unblocked() -> T:
        _blocking.set(False)
        return await work()

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(unblocked(), loop))


async def together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines at the same time. If one fails the others still finish, so no paid call is lost."""
    waiting = list(coroutines)
    if len(waiting) < 2:
        return [await coroutine for coroutine in waiting]
    results = []
    for result in await asyncio.gather(*waiting, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
