"""The one thread that loads and runs every local model, so that models never compete for the cores."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from som_agents.core.errors import SomError
from som_agents.llm.local.request import Request, Weights

if TYPE_CHECKING:
    from som_agents.llm.local.engine import Engine

T = TypeVar("T")

GATHER_SECONDS = 0.004


class Worker:
    def __init__(self) -> None:
        self._inbox: SimpleQueue[Request] = SimpleQueue()
        self._engines: dict[tuple[Path, str, str], Engine] = {}
        self._by_name: dict[Weights, Engine] = {}
        self._starting = threading.Lock()
        self._computing = threading.Lock()
        """Held except while the thread waits. Python aborts if it shuts down while a daemon thread is inside torch."""
        self._closing = False

    def submit(self, request: Request) -> None:
        self._inbox.put(request)
        if self._starting.acquire(blocking=False):
            threading.Thread(target=self._run, name="som-local", daemon=True).start()
            # The first finalizer registers the exit hook for all of them. If torch's were the first, and
            # its import ended during exit, the hook would never run and each would print a traceback.
            weakref.finalize(self, lambda: None)
            atexit.register(self._close, os.getpid())

    def _run(self) -> None:
        with self._computing:
            while not self._closing:
                is_idle = not any(engine.busy for engine in self._engines.values())
                self._admit(self._waiting_for(self._burst) if is_idle else list(self._arrived()))
                for engine in self._engines.values():
                    engine.step()

    def _burst(self) -> list[Request]:
        first = self._inbox.get()
        time.sleep(GATHER_SECONDS)  # Calls come in bursts, and one pass for all is cheaper.
        return [first, *self._arrived()]

    def _arrived(self) -> Iterator[Request]:
        with suppress(Empty):
            while True:
                yield self._inbox.get_nowait()

    def _admit(self, requests: list[Request]) -> None:
        failures: dict[Weights, Exception] = {}
        for request in requests:
            name = request.weights
            if request.future.cancelled():
                continue
            if name not in self._by_name and name not in failures:
                try:
                    self._by_name[name] = self._load(name)
                except Exception as error:
                    failures[name] = _explained(error, name.model)
                # Calls that came meanwhile join the first batch, or share the failure without a new attempt.
                requests.extend(self._arrived())
            if name in failures:
                request.fail(failures[name])
            else:
                self._by_name[name].add(request)

    def _load(self, weights: Weights) -> "Engine":
        from som_agents.llm.local.engine import Engine
        from som_agents.llm.local.files import find_model
        from som_agents.llm.local.precision import check_fits
        from som_agents.llm.local.weights import choose_device, load

        files, place = self._waiting_for(lambda: find_model(weights.model)), choose_device(weights.device)
        if (key := (files.folder.resolve(), str(place), weights.dtype)) not in self._engines:
            check_fits(files, weights.dtype, place)
            folder = self._waiting_for(files.download)
            self._engines[key] = Engine(*load(folder, place, weights.dtype), weights.dtype)
        return self._engines[key]

    def _waiting_for(self, work: Callable[[], T]) -> T:
        """The program may end meanwhile."""
        self._computing.release()
        try:
            return work()
        finally:
            self._computing.acquire()

    def _close(self, process: int) -> None:
        self._closing = True
        if process == os.getpid():  # A fork inherits the hook, but not the thread.
            self._computing.acquire()


def _explained(error: Exception, model: str) -> Exception:
    if isinstance(error, SomError):
        return error
    reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
    explained = SomError(
        f"Could not load {model!r}: {reason.rstrip('.!')}. "
        "A local model must be a causal language model that transformers runs without custom code."
    )
    explained.__cause__ = error
    return explained


_worker = Worker()
submit = _worker.submit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.__init__)  # type: ignore[misc]
