"""Every model call of a run passes here: it is replayed, or limited, paid for and recorded."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any

from som_agents.arena.roster import Roster
from som_agents.core.concurrency import on_loop
from som_agents.core.errors import SomError
from som_agents.core.secrets import scrub
from som_agents.llm.calls import HUMAN, Reply, Request
from som_agents.llm.faults import ModelUnusable
from som_agents.llm.quirks import GROWTH
from som_agents.llm.transcript import estimate_tokens
from som_agents.results.records import CallKey, CallStatus
from som_agents.results.store import StorageFailed, Store

Send = Callable[[], Awaitable[Reply]]

_TOKENS_OF_A_MESSAGE = 4


class RunHalted(SomError):
    """No further call may be made in this run."""


def prompt_tokens(request: Request) -> int:
    """On the high side."""
    return sum(estimate_tokens(content) + _TOKENS_OF_A_MESSAGE for _, content in request.messages)


class CallJournal:
    def __init__(self, store: Store, roster: Roster, concurrency: int, budget: float | None) -> None:
        self._store, self._roster, self._budget = store, roster, budget
        self._slots = asyncio.Semaphore(concurrency)
        self._settled = asyncio.Event()
        self._in_flight = 0
        self._dearest = store.dearest_calls()
        self.spent = store.spent()
        self.calls = 0
        """The requests of this process that were answered."""
        self.used = 0
        """Those of them whose reply was not discarded."""
        self.halted: SomError | None = None
        self.aborted = asyncio.Event()
        """Set when the calls in flight are not worth waiting for."""

    def abort(self, cause: SomError) -> None:
        self.halted = self.halted or cause
        self.aborted.set()

    async def reply(self, key: CallKey, request: Request, send: Send) -> Reply:
        asked = json.dumps(vars(request), ensure_ascii=False)
        try:
            if recorded := self._store.replay(key):
                if recorded["request"] != asked:
                    raise self._halt(
                        f"The request for step {key.step} of {key.match} differs from the recorded one, so the "
                        "prompts or inputs have changed. Resume with the version that began it, or use another --out."
                    )
                return Reply(**recorded["reply"])
            if request.model == HUMAN:
                self._store.put_call(key, HUMAN, asked, vars(reply := await send()), 0, "answered")
                return reply
            async with self._slots:
                return await self._send(key, request, asked, send)
        except (ModelUnusable, StorageFailed) as error:
            self.abort(error)
            raise RunHalted(str(error)) from None

    async def _send(self, key: CallKey, request: Request, asked: str, send: Send) -> Reply:
        """A request is charged before it is sent, since a signal or a crash may leave no chance to do so afterwards."""
        model, charged = request.model, 0.0
        lost = Reply("", model=model, input_tokens=prompt_tokens(request), discarded="no reply had come")
        least = self._roster.cost(model, lost)

        def record(reply: Reply, cost: float | None, status: CallStatus) -> None:
            nonlocal charged
            if cost is not None and status in ("sent", "unanswered"):
                cost = max(cost, self._dearest.get(model, 0))
            self._store.put_call(key, model, asked, vars(reply), cost, status)
            self.spent, charged = self.spent + (cost or 0) - charged, cost or 0

        await self._admit(model, least or 0)
        if least != 0:
            record(lost, least, "sent")
        self._in_flight += 1
        try:
            reply = await send()
        except SomError as error:
            record(replace(lost, discarded=scrub(str(error))), 0.0, "failed")
            raise
        finally:
            self._in_flight -= 1
            self._settled.set()  # Those who wait for it look again once this call is recorded.
        record(reply, cost := self._roster.cost(model, reply), "unanswered" if reply.estimated else "answered")
        if not reply.estimated:
            self.calls += 1
            self.used += not reply.discarded
            # A reply that was cut off is asked for again with more room.
            growth = GROWTH if reply.discarded and reply.cut_off else 1
            if cost or not reply.discarded:
                self._dearest[model] = max(self._dearest.get(model, 0), growth * (cost or 0))
        lacks_counts = not (least == 0 or reply.input_tokens) and (reply.cut_off or not reply.discarded)
        if self._budget is not None and (cost is None or lacks_counts):
            lack = "has no known price" if cost is None else "reports no token counts"
            self._halt(f"The budget cannot be kept, because {model} {lack}.")
        return reply

    async def _admit(self, model: str, least: float) -> None:
        """Wait until what is left of the budget covers the `least` that a call costs, and the dearest call so far."""
        while (budget := self._budget) is not None and not self.halted:
            is_covered = self.spent < budget and self.spent + max(least, self._dearest.get(model, 0)) <= budget
            # A model's first call goes alone, to learn what one costs.
            if is_covered and (model in self._dearest or not self._in_flight):
                return
            if not self._in_flight:
                spent = f"${self.spent:.4f} spent"
                raise self._halt(f"The budget of ${budget:g} covers no more calls ({spent}). Raise it to go on.")
            self._settled.clear()
            await self._settled.wait()
        if self.halted:
            raise RunHalted(str(self.halted))

    def _halt(self, cause: str) -> RunHalted:
        self.halted = self.halted or RunHalted(cause)
        return RunHalted(str(self.halted))


@dataclass(frozen=True)
class DecisionJournal:
    """The journal, or its stand-in on a Ray worker, as one decision's client sees it."""

    answer: Callable[[CallKey, Request, Send], Coroutine[Any, Any, Reply]]
    match: str
    seat: int
    event: int
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    async def reply(self, step: str, request: Request, send: Send) -> Reply:
        key = CallKey(self.match, self.seat, self.event, step)
        return await on_loop(self.loop, lambda: self.answer(key, request, send))
