"""The Ray actor. It plays many matches at once on one copy of each model, so that their calls batch."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from itertools import count
from typing import Any, NamedTuple

from som_agents.arena.background_loop import widen_thread_pool
from som_agents.arena.cluster.bundle import WorkerBundle
from som_agents.arena.journal import RunHalted, Send
from som_agents.arena.match import play_journaled
from som_agents.arena.roster import Roster
from som_agents.core.errors import SomError
from som_agents.llm.calls import Reply, Request
from som_agents.llm.faults import CallFailed, ModelUnusable
from som_agents.llm.transport import RETRY
from som_agents.results.records import CallKey, Move, Outcome

# The kinds that a run tells apart.
_KINDS = {kind.__name__: kind for kind in (RunHalted, ModelUnusable, CallFailed, SomError)}


class Failure(NamedTuple):
    """An error as data, since not every exception survives the trip between processes."""

    kind: str
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        kind = next((name for name, known in _KINDS.items() if isinstance(error, known)), type(error).__name__)
        return cls(kind, " ".join([str(error), *getattr(error, "__notes__", ())]))

    def error(self) -> Exception:
        kind: type[Exception] = _KINDS.get(self.kind) or type(self.kind, (Exception,), {})
        return kind(self.text)


class Asked(NamedTuple):
    """A step wants a reply. The driver's journal replays it, or lets the worker send the request."""

    ticket: int
    key: CallKey
    request: Request


class Notice(NamedTuple):
    text: str
    is_retry: bool


Message = Asked | Notice | list[Move] | Outcome | Failure


class MatchWorker:
    """Stands in for the journal on its node. It cannot call the driver, so each match streams its messages."""

    async def open(self, bundle: WorkerBundle) -> Failure | None:
        self._loop = asyncio.get_running_loop()
        widen_thread_pool(self._loop)
        self._outboxes: dict[str, asyncio.Queue[Message]] = {}
        self._tickets = count()
        self._waiting: dict[int, tuple[Send, asyncio.Future[Reply | Failure]]] = {}
        logging.getLogger("som_agents").addFilter(self._forward)
        try:
            plan = bundle.unpack()
        except Exception as error:
            return Failure.of(error)
        self._roster, self._matches = Roster(plan), {match.id: match for match in plan.matches()}
        return None

    async def play(self, match: str, memories: list[Any]) -> AsyncIterator[list[Message]]:
        """The last message is its outcome, or its failure."""
        outbox = self._outboxes[match] = asyncio.Queue()
        playing = asyncio.create_task(self._play(match, memories, outbox))
        while not (playing.done() and outbox.empty()):
            yield [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]

    async def _play(self, match: str, memories: list[Any], outbox: asyncio.Queue[Message]) -> None:
        def moved(moves: list[Move]) -> None:
            outbox.put_nowait([Move(*_as_stored(move)) for move in moves])

        try:
            outcome = await play_journaled(self._roster, self._ask, self._matches[match], memories, moved)
            outbox.put_nowait(Outcome(*_as_stored(outcome)))
        except BaseException as error:  # Whatever a user's node raises, the driver is waiting.
            outbox.put_nowait(Failure.of(error))
        del self._outboxes[match]

    async def send(self, ticket: int) -> Reply | Failure:
        try:
            return await self._waiting[ticket][0]()
        except Exception as error:
            return Failure.of(error)

    async def settle(self, ticket: int, reply: Reply | Failure) -> None:
        _, settled = self._waiting.pop(ticket)
        if not settled.cancelled():
            settled.set_result(reply)

    async def _ask(self, key: CallKey, request: Request, send: Send) -> Reply:
        ticket, settled = next(self._tickets), self._loop.create_future()
        self._waiting[ticket] = (send, settled)
        self._outboxes[key.match].put_nowait(Asked(ticket, key, request))
        reply: Reply | Failure = await settled
        if isinstance(reply, Failure):
            raise reply.error()
        return reply

    def _forward(self, record: logging.LogRecord) -> bool:
        """A warning goes to the driver with the latest match's messages, and is not logged here."""
        for outbox in list(self._outboxes.values())[-1:] if record.levelno >= logging.WARNING else ():
            notice = Notice(record.getMessage(), getattr(record, RETRY, False))
            self._loop.call_soon_threadsafe(outbox.put_nowait, notice)
        return False


def _as_stored(data: object) -> Any:
    """A copy as the run file will hold it. What cannot be stored fails its own match here, and not the worker later."""
    return json.loads(json.dumps(data))
