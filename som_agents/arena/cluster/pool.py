"""The driver's side: hands matches to workers, puts their calls through the journal, and replaces those that die."""

import asyncio
import logging
from typing import Any

import ray
from ray.exceptions import RayError

from som_agents.arena.cluster.bundle import WorkerBundle
from som_agents.arena.cluster.connection import worker_slots
from som_agents.arena.cluster.worker import Asked, Failure, MatchWorker, Notice
from som_agents.arena.journal import CallJournal, RunHalted
from som_agents.arena.plan import Match, Plan
from som_agents.arena.roster import Roster
from som_agents.core.errors import SomError
from som_agents.llm.calls import Reply
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import RETRY
from som_agents.results.records import Move, OnMoves, Outcome

log = logging.getLogger("som_agents")

_SECONDS_WITHOUT_A_WORKER, _SECONDS_FOR_STRAGGLERS = 300, 15
_TRIES = 3
_MOST_TASKS_OF_AN_ACTOR = 10_000


class Pool:
    def __init__(self, plan: Plan, roster: Roster, journal: CallJournal, matches: int) -> None:
        local_model = any(isinstance(model, ModelSettings) and model.is_local for model in plan.models.values())
        room, resources = worker_slots(local_model=local_model)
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
                failure = Failure.of(error)
            if failure is None:
                self._loads[worker] = 0
                return
            ray.kill(worker)
        cause = failure.text.strip().splitlines()[-1][:300]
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
                    if isinstance(message, Failure):
                        raise message.error()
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
            sent: Reply | Failure = await worker.send.remote(asked.ticket)
            if isinstance(sent, Failure):
                raise sent.error()
            return sent

        try:
            worker.settle.remote(asked.ticket, await self._journal.reply(asked.key, asked.request, send))
        except Exception as error:
            worker.settle.remote(asked.ticket, Failure.of(error))
