"""The driver's side: hands matches to workers, puts their calls through the journal, and replaces those that die."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from som_agents.arena.cluster.bundle import WorkerBundle
from som_agents.arena.cluster.connection import worker_slots
from som_agents.arena.cluster.messages import Asked, Ended, Failure, Message, Moved, Notice
from som_agents.arena.cluster.worker import MatchWorker
from som_agents.arena.journal import CallJournal, RunHalted
from som_agents.arena.plan import Match, Plan
from som_agents.arena.roster import Roster
from som_agents.core.errors import SomError
from som_agents.llm.calls import Reply
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import RETRY
from som_agents.results.records import Move, Outcome

log = logging.getLogger("som_agents")

OnMoves = Callable[[list[Move]], None]

SECONDS_WITHOUT_A_WORKER = 300
_SECONDS_FOR_STRAGGLERS = 15
_TRIES = 3
_MOST_TASKS_OF_AN_ACTOR = 10_000


class _WorkerLost(Exception):
    pass


@dataclass(eq=False)
class _Link:
    """A running worker, and for each of its matches where the moves and the outcome go."""

    actor: Any
    matches: dict[str, tuple[OnMoves, asyncio.Future[Outcome]]] = field(default_factory=dict)


class Pool:
    def __init__(self, plan: Plan, roster: Roster, journal: CallJournal, size: int, resources: dict[str, Any]) -> None:
        self._bundle, self._roster, self._journal, self._size = WorkerBundle.of(plan), roster, journal, size
        options = {"max_concurrency": _MOST_TASKS_OF_AN_ACTOR, "scheduling_strategy": "SPREAD", **resources}
        self._actors: Any = ray.remote(**options)(MatchWorker)
        self._links: list[_Link] = []
        self._joined = asyncio.Condition()
        self._noticed: set[str] = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, plan: Plan, roster: Roster, journal: CallJournal, most_workers: int) -> AsyncIterator["Pool"]:
        local_model = any(isinstance(model, ModelSettings) and model.is_local for model in plan.models.values())
        room, resources = worker_slots(local_model=local_model)
        pool = cls(plan, roster, journal, min(room, most_workers), resources)
        keepers = [asyncio.create_task(pool._keep_a_worker()) for _ in range(pool._size)]
        try:
            yield pool
        finally:
            for keeper in keepers:
                keeper.cancel()
            await asyncio.gather(*keepers, return_exceptions=True)

    async def play(self, match: Match, memories: list[Any] | None, on_moves: OnMoves) -> Outcome:
        """If its worker dies, the match starts again on another, and the journal replays its calls."""
        last_event = -1

        def on_new_moves(moves: list[Move]) -> None:
            nonlocal last_event
            if moves[-1].event > last_event:
                last_event = moves[-1].event
                on_moves(moves)

        for _ in range(_TRIES):
            link, ended = await self._least_busy(), asyncio.get_running_loop().create_future()
            link.matches[match.id] = (on_new_moves, ended)
            link.actor.play.remote(match.id, memories)
            try:
                outcome: Outcome = await ended
            except _WorkerLost:
                continue
            finally:
                del link.matches[match.id]
            return outcome
        raise SomError(f"{_TRIES} Ray workers died while playing it. They may be short of memory.")

    async def _least_busy(self) -> _Link:
        while not self._links:
            if not await self._gathered(1, SECONDS_WITHOUT_A_WORKER):
                why = f"Ray has started no worker in {SECONDS_WITHOUT_A_WORKER} s. See `ray status` for free resources."
                self._journal.abort(halted := RunHalted(why))
                raise halted
            # Or the first to come up would get every match.
            await self._gathered(self._size, _SECONDS_FOR_STRAGGLERS)
        return min(self._links, key=lambda link: len(link.matches))

    async def _gathered(self, count: int, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._joined:
                await self._joined.wait_for(lambda: len(self._links) >= count)
        return len(self._links) >= count

    async def _keep_a_worker(self) -> None:
        failed_starts = 0
        while failed_starts < _TRIES:
            link = _Link(self._actors.remote())
            try:
                failed_starts += 1
                if failure := await link.actor.open.remote(self._bundle):
                    cause = failure.text
                    break
                failed_starts = 0
                await self._serve(link)
            except RayError as error:
                cause = str(error).strip().splitlines()[-1][:300]
                if not failed_starts:
                    log.warning("A Ray worker died. Its games go on elsewhere, from their recorded calls.")
            except Exception as error:  # Nobody awaits this task, so the run must be told.
                self._journal.abort(SomError(f"Lost track of a Ray worker ({type(error).__name__}: {error})."))
                raise
            finally:
                ray.kill(link.actor)
        self._journal.abort(SomError(f"A Ray worker cannot start. {cause} Every node needs the driver's packages."))

    async def _serve(self, link: _Link) -> None:
        """Runs until the worker dies."""
        async with self._joined:
            self._links.append(link)
            self._joined.notify_all()
        calls: set[asyncio.Task[None]] = set()
        try:
            while True:
                for message in await link.actor.news.remote():
                    if isinstance(message, Asked):
                        calls.add(call := asyncio.create_task(self._answer(link, message)))
                        call.add_done_callback(calls.discard)
                    else:
                        self._take(link, message)
        finally:
            self._links.remove(link)
            # The calls end first, so that none is recorded while its match is being played again.
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
            for _, ended in link.matches.values():
                if not ended.done():
                    ended.set_exception(_WorkerLost())

    async def _answer(self, link: _Link, asked: Asked) -> None:
        async def send() -> Reply:
            await self._roster.wait_for_rate_limit(asked.request.model)
            sent: Reply | Failure = await link.actor.send.remote(asked.ticket)
            if isinstance(sent, Failure):
                raise sent.error()
            return sent

        reply: Reply | Failure
        try:
            if asked.key.match not in link.matches:
                raise RunHalted("The match has failed on the driver, so it may spend no more.")
            reply = await self._journal.reply(asked.key, asked.request, send)
        except Exception as error:
            reply = Failure.of(error)
        link.actor.settle.remote(asked.ticket, reply)

    def _take(self, link: _Link, message: Message) -> None:
        if isinstance(message, Notice):
            # Each worker finds out for itself that a setting is rejected.
            if message.is_retry or message.text not in self._noticed:
                log.warning("%s", message.text, extra={RETRY: message.is_retry})
            if not message.is_retry:
                self._noticed.add(message.text)
        elif isinstance(message, Moved | Ended) and message.match in link.matches:
            on_moves, ended = link.matches[message.match]
            if ended.done():
                return
            try:
                if isinstance(message, Moved):
                    on_moves(message.moves)
                elif isinstance(message.outcome, Failure):
                    raise message.outcome.error()
                else:
                    ended.set_result(message.outcome)
            except Exception as error:
                ended.set_exception(error)
