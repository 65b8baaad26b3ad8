"""One view put to an agent: the memory to give it, its deadline, and what to store afterwards."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langgraph.constants import TAG_NOSTREAM

from som_agents.core.concurrency import call, off_loop
from som_agents.core.errors import BadInput, SomError
from som_agents.core.queues import turn
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentOutput, Decision, Task
from som_agents.graphs.application.memory_store import MemoryItem, MemoryStore
from som_agents.graphs.episodes import CHECKSUMS, EPISODE_STATE, Relation, has_learned, knowledge_of, position, relation
from som_agents.llm.calls import Reply, Request
from som_agents.llm.context import current_context

# A decision that hangs must not hold up the others for good.
_LONGEST_WAIT = 300.0


class TooLate(SomError, TimeoutError):
    """A decision missed the `deadline` of its `Consultant`. Memory is as it was.

    Example:
        >>> issubclass(TooLate, TimeoutError)
        True
    """


class Deadline:
    """A thread cannot be cancelled, so this stands in for the journal, and stops a late decision at its next call."""

    def __init__(self, seconds: float) -> None:
        self._end, self._journal = time.monotonic() + seconds, current_context().get("journal")
        self._missed = f"The decision missed its deadline of {seconds:g} s."

    def left(self) -> float:
        """The seconds. If there are none, it raises `TooLate`."""
        if (left := self._end - time.monotonic()) <= 0:
            raise TooLate(self._missed)
        return left

    async def run(self, agent: Agent, given: dict[str, Any], config: Any) -> Any:
        timer = asyncio.timeout(self.left())
        try:
            async with timer:
                return await call(agent, given, config=config, context={**current_context(), "journal": self})
        except TimeoutError as error:
            raise TooLate(self._missed) if timer.expired() else error from None

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        self.left()
        return await (self._journal.reply(step, request, send) if self._journal else send())


@dataclass(frozen=True)
class Consultation:
    agent: Agent
    view: View
    task: Task
    memories: MemoryStore | None
    deadline: Deadline | None = None

    async def preview(self, moves: list[Any] | None = None) -> Decision:
        """Run the agent on what the store holds, and store nothing. `moves` are ours, for it to suppose."""
        item = await off_loop(self.memories.read, self.view["episode"]) if self.memories else MemoryItem()
        memory, _ = await self._resume(item)
        return (await self._run(self.view, memory, self.task, moves))["decision"]

    async def decide(self) -> Decision:
        """Run the agent, and store what it learned."""
        if self.memories is None:
            return await self.preview()
        name = uuid4().hex
        try:
            await off_loop(self.memories.begin, name)
            return await self._decide_in_turn(self.memories, name)
        finally:
            await off_loop(self.memories.end, name)

    async def _decide_in_turn(self, memories: MemoryStore, name: str) -> Decision:
        """Queueing only saves work: `keep` refuses whichever of two overlapping decisions ends second."""
        key = (id(memories.store), memories.namespace, *memories.opponents)
        while True:
            async with AsyncExitStack() as queue:
                patience = self.deadline.left() if self.deadline else _LONGEST_WAIT
                await queue.enter_async_context(turn(key, patience=patience))
                item = await off_loop(memories.read, self.view["episode"])
                if item.episodes and not has_learned(item.memory()):
                    await queue.aclose()  # It learns nothing that the next decision would wait for.
                memory, standing = await self._resume(item)
                result = await self._run(self.view, memory, self.task)
                learned = {**result["memory"], **position(self.view)}
                if standing == "stale" or await off_loop(memories.keep, name, item, learned):
                    return result["decision"]

    async def _resume(self, item: MemoryItem) -> tuple[dict[str, Any], Relation]:
        """What is known of the opponents, with the state of this view's episode and of no other."""
        view, stored = self.view, item.find(self.view["episode"])
        memory = item.memory(stored)
        standing = relation(view, memory, may_restart=view["episode"] == 0)
        if stored is None or standing == "new":
            return knowledge_of(memory), standing
        memory.pop(CHECKSUMS, None)
        memory["seen"] = min(memory["seen"], view.last_event)
        # Format 1 kept one episode's state among the knowledge, from where each method moves its own.
        is_missing = stored["state"] is None and not (item.version == 1 and len(item.episodes) == 1)
        is_ahead = standing == "stale" and EPISODE_STATE in memory
        if (is_missing or is_ahead) and "task" in self.agent.channels:
            return await self._rebuild(item, memory), standing
        return memory, standing

    async def _rebuild(self, item: MemoryItem, memory: dict[str, Any]) -> dict[str, Any]:
        """Get the episode's state back by going through its history again, on a copy of the knowledge."""

        async def replay(last_event: int) -> dict[str, Any]:
            view = self.view.replace(history=[event for event in self.view.history if event["id"] <= last_event])
            return (await self._run(view, item.memory(), "learn"))["memory"]

        state = (await replay(memory["seen"])).get(EPISODE_STATE)
        if not state:
            return {key: value for key, value in memory.items() if key != EPISODE_STATE}
        # In format 1 the knowledge holds another episode's state, which a method drops at a new game.
        knowledge = knowledge_of(await replay(-1) if item.version == 1 else memory)
        return {**knowledge, "episode": memory["episode"], "seen": memory["seen"], EPISODE_STATE: state}

    async def _run(self, view: View, memory: dict[str, Any], task: Task, moves: list[Any] | None = None) -> AgentOutput:
        given = {"view": view, "memory": memory, "task": task} | ({} if moves is None else {"what_if": moves})
        # The agent's reasoning must not reach whoever reads the application's stream of messages.
        config: Any = {"tags": [TAG_NOSTREAM], "recursion_limit": 1000}
        if self.deadline:
            result = await self.deadline.run(self.agent, given, config)
        else:
            result = await call(self.agent, given, config=config, context=current_context())
        if not isinstance(result, Mapping) or "decision" not in result:
            raise BadInput("An agent takes {view, memory} and gives {decision, memory}, and this gave no decision.")
        if not isinstance(result.get("memory") or {}, Mapping):
            raise BadInput(f"The agent's memory must be a dict, not {result['memory']!r:.80}.")
        return AgentOutput(decision=result["decision"], memory=result.get("memory") or {})
