"""An agent as a step of another. It follows the episode with the outer agent, and so learns each event once."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from langchain_core.runnables import Runnable
from langgraph.graph.state import CompiledStateGraph

from som_agents.core.concurrency import Step, call, subgraph_step
from som_agents.core.errors import BadInput
from som_agents.games.view import View
from som_agents.graphs.episodes import EPISODE_STATE, knowledge_of
from som_agents.graphs.state import Agent, AgentOutput, AgentState, Progress, Task, Update, decide, view_of
from som_agents.llm.calls import Journal, Reply, Request
from som_agents.llm.context import current_context

STAGE = "stage"
"""The key of a node's metadata that says whether it learns, predicts or acts."""
_APART = "agents"


def is_agent(step: object) -> TypeGuard[Agent]:
    """Whether it keeps the agent contract with its tasks, and is no mere subgraph on an agent's state."""
    return isinstance(step, CompiledStateGraph) and "within" in step.channels


def require_stage(agent: Agent, stage: Task) -> None:
    """Refuse an agent that would give nothing when it is asked to predict."""
    stages = {node.metadata.get(STAGE) for node in agent.nodes.values() if node.metadata}
    if stage == "predict" and "predict" not in stages:
        raise BadInput(
            f"{agent.get_name()} makes no predictions, so it cannot be an opponent model. "
            "Use an agent that has a step under predict, such as som, pcot, k-level or next-token."
        )


@dataclass(frozen=True)
class Nested:
    agent: Agent
    name: str
    stage: Task
    shares_memory: bool
    """The first one does, so that what it learns is found in the usual place. Others have theirs under "agents"."""

    def step(self) -> Runnable[Any, Any]:
        async def consult(state: AgentState) -> Update:
            return await self.run(state, self.stage)

        return subgraph_step(consult, self.agent, self.name)

    async def run(self, state: AgentState, task: Task) -> Update:
        view, archived = view_of(state), state["archived"] and self.shares_memory
        progress = Progress(learned_to=state["learned_to"], new_game=state["new_game"], archived=archived)
        if self.name in state["consulted"]:
            progress = Progress(learned_to=view.last_event, new_game=False, archived=archived)
        what_if = {} if state["supposed"] is None else {"what_if": state["supposed"]}
        given = {"view": view, "memory": self._own(state["memory"]), "task": task, "within": progress, **what_if}
        result: AgentOutput = await _invoke(self.agent, given, self.name + "+" * state["consulted"].count(self.name))
        made = result["decision"]
        fields = {"predictions": state["decision"]["predictions"] | made["predictions"]}
        moved = {"action": made["action"], "reasoning": made["reasoning"]} if task == "act" else {}
        return {
            "memory": self._kept(state["memory"], result["memory"]),
            "consulted": [*state["consulted"], self.name],
            **decide(state, trace=made["trace"], **fields, **moved),
        }

    async def suppose(self, state: AgentState, future: View, step: str) -> dict[str, Any]:
        """Its predictions after moves that were not made, from which it learns nothing. `step` names the question."""
        progress = Progress(learned_to=future.last_event, new_game=False, archived=True)
        given = {"view": future, "memory": self._own(state["memory"]), "task": "predict", "within": progress}
        result: AgentOutput = await _invoke(self.agent.copy({"checkpointer": False}), given, f"{step}/{self.name}")
        return result["decision"]["predictions"]

    def _own(self, memory: Mapping[str, Any]) -> dict[str, Any]:
        if self.shares_memory:
            return dict(memory)
        place = {key: memory[key] for key in ("episode", "seen") if key in memory}
        episode = memory.get(EPISODE_STATE, {}).get(_APART, {}).get(self.name, {})
        return {**memory.get(_APART, {}).get(self.name, {}), **place, EPISODE_STATE: episode}

    def _kept(self, memory: Mapping[str, Any], own: dict[str, Any]) -> dict[str, Any]:
        if self.shares_memory:
            return own
        episode = memory.get(EPISODE_STATE, {})
        episode = {**episode, _APART: {**episode.get(_APART, {}), self.name: own.get(EPISODE_STATE, {})}}
        return {**memory, _APART: {**memory.get(_APART, {}), self.name: knowledge_of(own)}, EPISODE_STATE: episode}


@dataclass(frozen=True)
class _PrefixedJournal:
    """A call's name is unique within a decision, and two agents may name theirs alike."""

    journal: Journal
    prefix: str

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        return await self.journal.reply(f"{self.prefix}/{step}", request, send)


async def _invoke(agent: Agent, given: Mapping[str, Any], name: str) -> Any:
    context = current_context()
    if journal := context.get("journal"):
        return await call(agent, given, context={**context, "journal": _PrefixedJournal(journal, name)})
    return await call(agent, given)


def learning_step(agents: Sequence[Nested]) -> Step:
    """For those that the task or a route passed by. The next view's unseen events would not hold this one's."""

    async def learn_if_unasked(state: AgentState) -> Update:
        for agent in agents:
            if agent.name not in state["consulted"]:
                state = {**state, **await agent.run(state, "learn")}  # type: ignore[typeddict-item]
        return {"memory": state["memory"], "decision": state["decision"]}

    return Step(learn_if_unasked)
