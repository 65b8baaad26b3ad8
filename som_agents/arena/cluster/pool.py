"""The driver's side: connects, hands matches to workers, journals their calls, and replaces workers that die."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import ray
from ray.exceptions import RayError

from som_agents.arena.cluster.bundle import WorkerBundle, check_portable
from som_agents.arena.cluster.worker import Asked, MatchWorker, Notice, portable, reply_or_raise
from som_agents.arena.journal import CallJournal, RunHalted
from som_agents.arena.plan import Match, Plan
from som_agents.arena.roster import Roster
from som_agents.core.concurrency import on_own_thread
from som_agents.core.errors import BadInput, SomError
from som_agents.llm.calls import Reply
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import RETRY
from som_agents.results.records import Move, OnMoves, Outcome

log = logging.getLogger("som_agents")

_CONNECT_SECONDS, _JOIN_SECONDS = 5, 60
_SECONDS_WITHOUT_A_WORKER, _SECONDS_FOR_STRAGGLERS = 300, 15
_TRIES = 3
_MOST_TASKS_OF_AN_ACTOR = 10_000
# More threads gain little on one batch, and each further worker holds another copy of the weights.
_CORES_FOR_A_LOCAL_MODEL = 4

# A process has one connection, and a run takes all of its cluster's room, so runs take turns.
_turn = asyncio.Lock()


@asynccontextmanager
async def connected(plan: Plan, given: bool | str) -> AsyncIterator[None]:
    """A connection that the program made itself is used, and left open."""
    check_portable(plan)
    address = given if isinstance(given, str) else os.environ.get("RAY_ADDRESS") or "local"
    async with _turn:
        if is_ours := not ray.is_initialized():
            connect = partial(_connect, address)
            try:
                # A private cluster dies with the thread that started it, and a wrong port may block one for good.
                if address == "local":
                    await asyncio.to_thread(connect)
                else:
                    await asyncio.wait_for(on_own_thread(connect), _JOIN_SECONDS)
            except TimeoutError:
                raise SomError(f"Ray does not answer at {address}. Give the head node's port, usually 6379.") from None
        try:
            yield
        finally:
            if is_ours:
                await asyncio.to_thread(ray.shutdown)


@contextmanager
def privately() -> Iterator[None]:
    """Nodes started in here listen on loopback only, and call nobody.

    Ray has no setting for the latter: even with the dashboard and usage statistics off, it starts the
    dashboard's process, which asks the cloud providers' metadata servers where it is running.
    """
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address not in ("local", "auto") and not (host and port.isdigit()):
        raise BadInput(f"{address!r} is not a Ray address. Give the head node's HOST:PORT, or auto.")
    # Under `uv run` Ray would upload the whole working folder, and the bundle has all that workers need.
    without_uploads = patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True)
    try:
        if host:  # Ray itself would try a dead address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        with without_uploads, privately() if address == "local" else nullcontext():
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray has no common class for these.
        advice = " Is its head node up?" * (address != "local")
        raise SomError(f"Cannot use Ray at {address}: {' '.join(str(error).split())[:300]}.{advice}") from error


def _worker_slots(plan: Plan) -> tuple[int, dict[str, Any]]:
    """How many workers fit, and the resources of each."""
    local_model = any(isinstance(model, ModelSettings) and model.is_local for model in plan.models.values())
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    if local_model and (cards := sum(int(node.get("GPU", 0)) for node in nodes)):
        return cards, {"num_gpus": 1}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    share = min(_CORES_FOR_A_LOCAL_MODEL, *cores) if local_model else 1
    return sum(count // share for count in cores), {"num_cpus": share}


class Pool:
    def __init__(self, plan: Plan, roster: Roster, journal: CallJournal, matches: int) -> None:
        room, resources = _worker_slots(plan)
        self._bundle, self._roster, self._journal = WorkerBundle.of(plan), roster, journal
        options = {"max_concurrency": _MOST_TASKS_OF_AN_ACTOR, "scheduling_strategy": "SPREAD", **resources}
        self._actor_class: Any = ray.remote(**options)(MatchWorker)
        self._actors: list[Any] = []
        self._loads: dict[Any, int] = {}
        """The number of matches on each worker that is up."""
        workers = min(room, matches, plan.experiment.concurrency)
        self._starts = [asyncio.create_task(self._start()) for _ in range(workers)]
        self._noticed: set[Notice] = set()

    def close(self) -> None:
        for start in self._starts:
            start.cancel()
        for actor in self._actors:
            ray.kill(actor)

    async def play(self, match: Match, memories: list[Any], on_moves: OnMoves) -> Outcome:
        """If its worker dies, the match starts again on another, and the journal replays its calls."""
        last_event = -1

        def on_new_moves(moves: list[Move]) -> None:
            nonlocal last_event
            if moves[-1].event > last_event:
                last_event = moves[-1].event
                on_moves(moves)

        for _ in range(_TRIES):
            self._loads[worker := await self._least_busy()] += 1
            try:
                return await self._play_on(worker, match, memories, on_new_moves)
            except RayError:
                if self._loads.pop(worker, None) is not None:
                    log.warning("A Ray worker died. Its games go on elsewhere, from their recorded calls.")
                    ray.kill(worker)
                    self._starts.append(asyncio.create_task(self._start()))
            finally:
                if worker in self._loads:
                    self._loads[worker] -= 1
        raise SomError(f"{_TRIES} Ray workers died while playing it. They may be short of memory.")

    async def _start(self) -> None:
        for _ in range(_TRIES):
            self._actors.append(worker := self._actor_class.remote())
            try:
                failure = await worker.open.remote(self._bundle)
            except RayError as error:
                failure = error
            if failure is None:
                self._loads[worker] = 0
                return
            ray.kill(worker)
        cause = str(failure).strip().splitlines()[-1][:300]
        self._journal.abort(SomError(f"A Ray worker cannot start. {cause} Every node needs the driver's packages."))

    async def _least_busy(self) -> Any:
        if not self._loads and (starting := [start for start in self._starts if not start.done()]):
            await asyncio.wait(starting, timeout=_SECONDS_WITHOUT_A_WORKER, return_when=asyncio.FIRST_COMPLETED)
            # Or the first to come up would get every match.
            await asyncio.wait(starting, timeout=_SECONDS_FOR_STRAGGLERS)
        if not self._loads:
            why = f"Ray has started no worker in {_SECONDS_WITHOUT_A_WORKER} s. See `ray status` for free resources."
            self._journal.abort(halted := RunHalted(why))
            raise halted
        return min(self._loads, key=self._loads.__getitem__)

    async def _play_on(self, worker: Any, match: Match, memories: list[Any], on_moves: OnMoves) -> Outcome:
        calls: set[asyncio.Task[None]] = set()
        try:
            async for batch in worker.play.remote(match.id, memories):
                for message in await batch:
                    if isinstance(message, Outcome):
                        return message
                    if isinstance(message, Exception):
                        raise message
                    if isinstance(message, Asked):
                        calls.add(call := asyncio.create_task(self._answer(worker, message)))
                        call.add_done_callback(calls.discard)
                    elif not isinstance(message, Notice):
                        on_moves(message)
                    elif message not in self._noticed:  # Each worker finds out for itself that a setting is rejected.
                        log.warning("%s", message.text, extra={RETRY: message.is_retry})
                        self._noticed |= set() if message.is_retry else {message}
            raise RayError
        finally:
            # The calls end first, so that none is recorded while its match is being played again.
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

    async def _answer(self, worker: Any, asked: Asked) -> None:
        async def send() -> Reply:
            await self._roster.wait_for_rate_limit(asked.request.model)
            return reply_or_raise(await worker.send.remote(asked.ticket))

        try:
            worker.settle.remote(asked.ticket, await self._journal.reply(asked.key, asked.request, send))
        except Exception as error:
            worker.settle.remote(asked.ticket, portable(error))
