"""The Ray actor. It plays many matches at once on one copy of each model, so that their calls batch."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from som_agents.arena.background_loop import widen_thread_pool
from som_agents.arena.cluster.bundle import WorkerBundle
from som_agents.arena.journal import DecisionJournal, RunHalted, Send
from som_agents.arena.match import play_match
from som_agents.arena.roster import Roster
from som_agents.core.errors import SomError
from som_agents.llm.calls import Reply, Request
from som_agents.llm.faults import CallFailed, ModelUnusable
from som_agents.llm.transport import RETRY
from som_agents.results.records import CallKey, Move, Outcome

_ERRORS_THAT_A_RUN_TELLS_APART = (RunHalted, ModelUnusable, CallFailed, SomError)


class Asked(NamedTuple):
    """A step wants a reply. The driver's journal replays it, or lets the worker send the request."""

    ticket: int
    key: CallKey
    request: Request


class Notice(NamedTuple):
    text: str
    is_retry: bool


Message = Asked | Notice | list[Move] | Outcome | Exception


class MatchWorker:
    """Stands in for the journal on its node. It cannot call the driver, so each match streams its messages.

    Its methods return their errors, so that only a worker's death makes Ray raise one.
    """

    async def open(self, bundle: WorkerBundle) -> Exception | None:
        self._loop = asyncio.get_running_loop()
        widen_thread_pool(self._loop)
        self._outboxes: dict[str, asyncio.Queue[Message]] = {}
        self._tickets = count()
        self._waiting: dict[int, tuple[Send, asyncio.Future[Reply | Exception]]] = {}
        logging.getLogger("som_agents").addFilter(self._forward)
        try:
            plan = bundle.unpack()
        except Exception as error:
            return portable(error)
        self._matches = {match.id: match for match in plan.matches()}
        self._play_match = partial(play_match, Roster(plan), partial(DecisionJournal, self._ask))
        return None

    async def play(self, match: str, memories: list[Any]) -> AsyncIterator[list[Message]]:
        """The last message is its outcome, or its error."""
        outbox = self._outboxes[match] = asyncio.Queue()
        playing = asyncio.create_task(self._play(match, memories, outbox))
        while not (playing.done() and outbox.empty()):
            yield [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]

    async def _play(self, match: str, memories: list[Any], outbox: asyncio.Queue[Message]) -> None:
        def moved(moves: list[Move]) -> None:
            outbox.put_nowait([Move(*_as_stored(move)) for move in moves])

        try:
            outbox.put_nowait(Outcome(*_as_stored(await self._play_match(self._matches[match], memories, moved))))
        except BaseException as error:  # Whatever a user's node raises, the driver is waiting.
            outbox.put_nowait(portable(error))
        del self._outboxes[match]

    async def send(self, ticket: int) -> Reply | Exception:
        try:
            return await self._waiting[ticket][0]()
        except Exception as error:
            return portable(error)

    async def settle(self, ticket: int, reply: Reply | Exception) -> None:
        _, settled = self._waiting.pop(ticket)
        if not settled.cancelled():
            settled.set_result(reply)

    async def _ask(self, key: CallKey, request: Request, send: Send) -> Reply:
        ticket, settled = next(self._tickets), self._loop.create_future()
        self._waiting[ticket] = (send, settled)
        self._outboxes[key.match].put_nowait(Asked(ticket, key, request))
        return reply_or_raise(await settled)

    def _forward(self, record: logging.LogRecord) -> bool:
        """A warning goes to the driver with the latest match's messages, and is not logged here."""
        for outbox in list(self._outboxes.values())[-1:] if record.levelno >= logging.WARNING else ():
            notice = Notice(record.getMessage(), getattr(record, RETRY, False))
            self._loop.call_soon_threadsafe(outbox.put_nowait, notice)
        return False


def portable(error: BaseException) -> Exception:
    """A copy with only its name and its words, since not every exception survives the trip between processes."""
    known = (kind for kind in _ERRORS_THAT_A_RUN_TELLS_APART if isinstance(error, kind))
    kind: type[Exception] = next(known, None) or type(type(error).__name__, (Exception,), {})
    return kind(" ".join([str(error), *getattr(error, "__notes__", ())]))


def reply_or_raise(reply: Reply | Exception) -> Reply:
    if isinstance(reply, Exception):
        raise reply
    return reply


def _as_stored(data: object) -> Any:
    """A copy as the run file will hold it. What cannot be stored fails its own match here, and not the worker later."""
    return json.loads(json.dumps(data))
