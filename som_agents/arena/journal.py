"""Every model call of a run passes here: it is replayed, or limited, paid for and recorded."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from som_agents.arena.roster import Roster
from som_agents.core.concurrency import on_loop
from som_agents.core.errors import SomError
from som_agents.llm.calls import HUMAN, Reply, Request
from som_agents.llm.faults import ModelUnusable
from som_agents.llm.token_limit import GROWTH
from som_agents.results.database import StorageFailed
from som_agents.results.records import CallKey
from som_agents.results.store import Store

Send = Callable[[], Awaitable[Reply]]


class RunHalted(SomError):
    """No further call may be made in this run."""


class CallJournal:
    def __init__(self, store: Store, roster: Roster, concurrency: int, budget: float | None) -> None:
        self._store, self._roster, self._budget = store, roster, budget
        self.loop = asyncio.get_running_loop()
        self._slots = asyncio.Semaphore(concurrency)
        self._settled = asyncio.Condition()
        self._in_flight = 0
        self._dearest: dict[str, float] = {}
        self.spent = store.spent()
        self.calls = 0
        """The paid requests of this process."""
        self.answered = 0
        """Those of them whose reply was used."""
        self.replayed = 0
        self.halted: SomError | None = None
        self.aborted = asyncio.Event()
        """Set when the calls in flight are not worth waiting for."""

    def abort(self, cause: SomError) -> None:
        self.halted = self.halted or cause
        self.aborted.set()

    async def reply(self, key: CallKey, request: Request, send: Send) -> Reply:
        try:
            return await self._reply(key, request, send)
        except (ModelUnusable, StorageFailed) as error:
            self.abort(error)
            raise RunHalted(str(error)) from None

    async def _reply(self, key: CallKey, request: Request, send: Send) -> Reply:
        asked = json.dumps(vars(request), ensure_ascii=False)
        if recorded := self._store.call(key):
            if recorded[0] != asked:
                self.halted = self.halted or RunHalted(
                    f"The request for step {key.step} of {key.match} differs from the recorded one, so the "
                    "prompts or inputs have changed. Resume with the version that began it, or use another --out."
                )
                raise RunHalted(str(self.halted))
            self.replayed += request.model != HUMAN
            return Reply(**recorded[1])
        if request.model == HUMAN:
            self._store.add_call(key, HUMAN, asked, vars(reply := await send()), 0)
            return reply
        async with self._slots:
            await self._admit(request.model)
            self._in_flight += 1
            try:
                reply = await send()
                cost = self._roster.cost(request.model, reply)
                self._store.add_call(key, request.model, asked, vars(reply), cost)
                self.calls += 1
                self.answered += not reply.discarded
                self._pay(request.model, reply, cost)
            finally:
                self._in_flight -= 1
                if self._budget is not None:
                    async with self._settled:
                        self._settled.notify_all()
        return reply

    def _pay(self, model: str, reply: Reply, cost: float | None) -> None:
        self.spent += cost or 0
        # A reply that was cut off is asked for again with more room.
        growth = GROWTH if reply.discarded and reply.cut_off else 1
        if cost or not reply.discarded:
            self._dearest[model] = max(self._dearest.get(model, 0), growth * (cost or 0))
        lacks_counts = not reply.input_tokens and (reply.cut_off or not reply.discarded)
        if self._budget is not None and (cost is None or lacks_counts):
            lack = "has no known price" if cost is None else "reports no token counts"
            self.halted = self.halted or RunHalted(f"The budget cannot be kept, because {model} {lack}.")

    async def _admit(self, model: str) -> None:
        """Wait until the budget covers this call and all those in flight, at the dearest price so far."""
        if (budget := self._budget) is not None:

            def covered() -> bool:
                reserve = (self._in_flight + 1) * max(self._dearest.values(), default=0)
                return self.spent < budget and self.spent + reserve <= budget

            async with self._settled:
                # A model's first call goes alone, to learn what one costs.
                await self._settled.wait_for(
                    lambda: bool(self.halted) or not self._in_flight or (model in self._dearest and covered())
                )
            if not covered():
                self.halted = self.halted or RunHalted(
                    f"The budget of ${budget:g} covers no more calls (${self.spent:.4f} spent). Raise it to go on."
                )
        if self.halted:
            raise RunHalted(str(self.halted))


class _CallJournal(Protocol):
    """A journal, or its stand-in on a Ray worker."""

    loop: asyncio.AbstractEventLoop

    async def reply(self, key: CallKey, request: Request, send: Send) -> Reply: ...


@dataclass(frozen=True)
class DecisionJournal:
    """The journal, as one decision's client sees it."""

    journal: _CallJournal
    match: str
    seat: int
    event: int

    async def reply(self, step: str, request: Request, send: Send) -> Reply:
        key = CallKey(self.match, self.seat, self.event, step)
        return await on_loop(self.journal.loop, lambda: self.journal.reply(key, request, send))
