"""The Ray actor. It plays many matches at once on one copy of each model, so that their calls batch."""

import asyncio
import json
import logging
from functools import partial
from itertools import count
from typing import Any

from som_agents.arena.background_loop import widen_thread_pool
from som_agents.arena.cluster.bundle import WorkerBundle
from som_agents.arena.cluster.messages import Asked, Ended, Failure, Message, Moved, Notice
from som_agents.arena.journal import DecisionJournal, Send
from som_agents.arena.match import play_match
from som_agents.arena.roster import Roster
from som_agents.llm.calls import Reply, Request
from som_agents.llm.transport import RETRY
from som_agents.results.records import CallKey, Move, Outcome


class MatchWorker:
    """Stands in for the journal on its node. It cannot call the driver, so the driver keeps asking for `news`."""

    async def open(self, bundle: WorkerBundle) -> Failure | None:
        self.loop = asyncio.get_running_loop()
        widen_thread_pool(self.loop)
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._tickets = count()
        self._waiting: dict[int, tuple[Send, asyncio.Future[Reply | Failure]]] = {}
        logging.getLogger("som_agents").addHandler(_Forwarder(self))
        try:
            plan = bundle.unpack()
        except Exception as error:
            return Failure.of(error)
        self._roster, self._matches = Roster(plan), {match.id: match for match in plan.matches()}
        return None

    async def play(self, match: str, memories: list[Any] | None) -> None:
        """The outcome goes by the outbox, so that it arrives after the match's moves."""

        def moved(moves: list[Move]) -> None:
            self.post(Moved(match, [Move(*_as_stored(move)) for move in moves]))

        outcome: Outcome | Failure
        try:
            journal_for = partial(DecisionJournal, self, match)
            outcome = await play_match(self._matches[match], self._roster, journal_for, memories, moved)
            outcome = Outcome(**_as_stored(vars(outcome)))
        except BaseException as error:  # Whatever a user's node raises, the driver is waiting.
            outcome = Failure.of(error)
        self.post(Ended(match, outcome))

    async def news(self) -> list[Message]:
        first = await self._outbox.get()
        return [first, *(self._outbox.get_nowait() for _ in range(self._outbox.qsize()))]

    async def send(self, ticket: int) -> Reply | Failure:
        try:
            return await self._waiting[ticket][0]()
        except Exception as error:
            return Failure.of(error)

    async def settle(self, ticket: int, reply: Reply | Failure) -> None:
        _, settled = self._waiting.pop(ticket)
        if not settled.cancelled():
            settled.set_result(reply)

    async def reply(self, key: CallKey, request: Request, send: Send) -> Reply:
        ticket, settled = next(self._tickets), self.loop.create_future()
        self._waiting[ticket] = (send, settled)
        self.post(Asked(ticket, key, request))
        reply: Reply | Failure = await settled
        if isinstance(reply, Failure):
            raise reply.error()
        return reply

    def post(self, message: Message) -> None:
        self._outbox.put_nowait(message)


def _as_stored(data: object) -> Any:
    """A copy as the run file will hold it. What cannot be stored fails its own match here, and not the worker later."""
    return json.loads(json.dumps(data))


class _Forwarder(logging.Handler):
    def __init__(self, worker: MatchWorker) -> None:
        super().__init__(logging.WARNING)
        self._worker = worker

    def emit(self, record: logging.LogRecord) -> None:
        notice = Notice(record.getMessage(), getattr(record, RETRY, False))
        self._worker.loop.call_soon_threadsafe(self._worker.post, notice)
