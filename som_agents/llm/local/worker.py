"""The one thread that loads and runs every local model, so that models never compete for the cores."""

import atexit
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from som_agents.core.errors import SomError
from som_agents.llm.local.request import Request, Weights

if TYPE_CHECKING:
    from som_agents.llm.local.engine import Engine

GATHER_SECONDS = 0.004
EXIT_SECONDS = 2.0

# OpenMP reads these when torch is imported. By default its idle threads spin for so long that two processes
# on the same cores each run over ten times slower, not two.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")


class Worker:
    def __init__(self) -> None:
        self._inbox: SimpleQueue[Request | None] = SimpleQueue()
        self._engines: dict[tuple[Path, str, str], Engine] = {}
        self._by_name: dict[Weights, Engine] = {}
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._importing = threading.Lock()
        self._awaiting_network = False

    def submit(self, request: Request) -> None:
        self._inbox.put(request)
        if self._thread is None and self._starting.acquire(blocking=False):
            self._thread = threading.Thread(target=self._run, name="som-local", daemon=True)
            self._thread.start()
            # The first finalizer registers the exit hook for all of them. If torch's were the first, and
            # its import ended during exit, the hook would never run and each would print a traceback.
            weakref.finalize(self, lambda: None)
            atexit.register(self._close)

    def _run(self) -> None:
        with self._importing, suppress(Exception):  # A failure comes up again, for each caller, in _load.
            import torch  # noqa: F401
        while True:
            self._admit(list(self._arrivals()))
            for engine in self._engines.values():
                engine.step()

    def _arrivals(self) -> Iterator[Request]:
        if not any(engine.busy for engine in self._engines.values()):
            if first := self._inbox.get():
                yield first
            time.sleep(GATHER_SECONDS)  # Calls come in bursts, and one pass for all is cheaper.
        yield from self._waiting()

    def _waiting(self) -> Iterator[Request]:
        with suppress(Empty):
            while request := self._inbox.get_nowait():
                yield request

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
                requests.extend(self._waiting())
            if name in failures:
                request.fail(failures[name])
            else:
                self._by_name[name].add(request)

    def _load(self, weights: Weights) -> "Engine":
        from som_agents.llm.local.files import find_model, notify

        with self._on_network():
            files = find_model(weights.model)

        from som_agents.llm.local.engine import Engine
        from som_agents.llm.local.precision import choose_precision
        from som_agents.llm.local.weights import choose_device, load

        place = choose_device(weights.device)
        loaded = [key[2] for key in self._engines if key[:2] == (files.folder.resolve(), str(place))]
        precision, notice = choose_precision(files, weights.dtype, place, loaded)
        if notice:
            notify(notice)
        with self._on_network():
            folder = files.download()
        key = (folder, str(place), precision)
        if key not in self._engines:
            self._engines[key] = Engine(*load(folder, place, precision), precision)
        return self._engines[key]

    @contextmanager
    def _on_network(self) -> Iterator[None]:
        self._awaiting_network = True
        try:
            yield
        finally:
            self._awaiting_network = False

    def _close(self) -> None:
        """Ends the thread first: Python aborts if it shuts down while a daemon thread is inside torch."""
        if self._thread is None or not self._thread.is_alive() or self._awaiting_network:
            return
        with self._importing:  # torch's start-up also aborts on an exception.
            # A flag would not be seen during an import, a load or a long pass.
            thread_id = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))
        self._inbox.put(None)
        self._thread.join(EXIT_SECONDS)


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


def submit(request: Request) -> None:
    _worker.submit(request)


def _replace_worker() -> None:
    global _worker
    _worker = Worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_worker)  # A thread does not survive a fork.
