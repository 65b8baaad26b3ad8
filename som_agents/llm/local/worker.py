"""The one thread that loads and runs every local model, so that models never compete for the cores."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from som_agents.core.errors import SomError
from som_agents.llm.local.request import Request, Weights

GATHER_SECONDS = 0.004


class Worker:
    def __init__(self) -> None:
        self._inbox, self._arrival = deque[Request](), threading.Event()
        self._engines: dict[Weights, Any] = {}
        """By the names that calls give, and by the folder and device that those turn out to mean."""
        self._starting = threading.Lock()
        self._computing = threading.Lock()
        """Held except while the thread waits. Python aborts if it shuts down while a daemon thread is inside torch."""
        self._closing = False

    def submit(self, request: Request) -> None:
        self._inbox.append(request)
        self._arrival.set()
        if self._starting.acquire(blocking=False):
            threading.Thread(target=self._run, name="som-local", daemon=True).start()
            # The first finalizer registers the exit hook for all of them. If torch's were the first, and
            # its import ended during exit, the hook would never run and each would print a traceback.
            weakref.finalize(self, lambda: None)
            atexit.register(self._close, os.getpid())

    def _run(self) -> None:
        with self._computing:
            while not self._closing:
                if not any(engine.busy for engine in self._engines.values()):
                    self._waiting_for(self._arrival.wait)
                    time.sleep(GATHER_SECONDS)  # Calls come in bursts, and one pass for all is cheaper.
                self._arrival.clear()
                while self._inbox:
                    if not (request := self._inbox.popleft()).future.done():
                        self._admit(request)
                for engine in set(self._engines.values()):
                    engine.step()

    def _admit(self, request: Request) -> None:
        try:
            if request.weights not in self._engines:
                self._engines[request.weights] = self._load(request.weights)
            self._engines[request.weights].add(request)
        except Exception as error:  # The calls that came meanwhile share the failure, without a new attempt.
            for waiting in (request, *self._inbox.copy()):
                if waiting.weights == request.weights:
                    waiting.fail(error if isinstance(error, SomError) else _not_loaded(request.weights.model, error))

    def _load(self, named: Weights) -> Any:
        from som_agents.llm.local.engine import Engine
        from som_agents.llm.local.files import Checkpoint, model_folder
        from som_agents.llm.local.weights import check_fits, choose_device, load

        check = partial(check_fits, named, device := choose_device(named.device))
        folder = self._waiting_for(lambda: model_folder(named.model, check))
        if (meant := Weights(str(folder), str(device), named.dtype)) not in self._engines:
            check((files := Checkpoint(folder)).config, files.parameters)
            self._engines[meant] = Engine(*load(folder, device, named.dtype), named.dtype)
        return self._engines[meant]

    def _waiting_for(self, work: Callable[[], Any]) -> Any:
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


def _not_loaded(model: str, error: Exception) -> SomError:
    reason = str(error).strip().partition("\n")[0][:300].rstrip(".!") or type(error).__name__
    advice = "A local model must be a causal language model that transformers runs without custom code."
    explained = SomError(f"Could not load {model!r}: {reason}. {advice}")
    explained.__cause__ = error
    return explained


_worker = Worker()
submit = _worker.submit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.__init__)  # type: ignore[misc]
