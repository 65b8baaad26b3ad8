"""Wires steps into an agent. A step may be another agent, which then learns each event once, with the outer one."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Literal, TypeGuard, get_args, get_origin

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from som_agents.core.concurrency import Step, StepFunction, call, subgraph_step
from som_agents.core.errors import BadInput, unknown
from som_agents.games.view import View
from som_agents.graphs import agent as contract
from som_agents.graphs.agent import STAGES, Agent, AgentState, Progress, Task, Update, decide, view_of
from som_agents.graphs.episodes import EPISODE_STATE, knowledge_of, with_episode_state
from som_agents.llm import ModelClient
from som_agents.llm.calls import Journal, Reply, Request
from som_agents.llm.context import Context, current_context

_APART = "agents"
Steps = Sequence[StepFunction | Runnable[Any, Any]]


def build_agent(
    name: str,
    door: ModelClient | None,
    *,
    learn: Steps = (),
    predict: Steps = (),
    act: Steps,
    routes: Mapping[str, Callable[[Any], str]] | None = None,
    state: type = AgentState,
    check: Callable[[View], object] | None = None,
    recalls_games: bool = True,
    checkpointer: Checkpointer = None,
) -> Agent:
    """An agent made of steps in a row. A step is a function from the state to an update, a subgraph, or an agent.

    The function may be plain or async. An agent learns from every view, and adds what it gives at that stage to the
    decision. What a step keeps under `memory["episode_state"][name]` lasts for one episode, and the rest carries over.

    Args:
        name: The method's name.
        door: The method's model client, or None if it has no model.
        learn: The steps that learn from the `unseen` events.
        predict: The steps that set the decision's `predictions`.
        act: The steps that set its `action`.
        routes: By a step's name, a function from the state to the name of the step that follows it.
        state: A subclass of `AgentState`, if the steps hand each other further keys.
        check: Raises `BadInput` for a view that the method cannot play, before any call.
        recalls_games: Whether memory keeps the transcripts of finished games for later prompts.
        checkpointer: Keeps the state, and so the memory, from one call to the next in a thread.

    Example:
        >>> from som_agents.games import GuessAverage
        >>> def lowest(state):
        ...     return decide(state, action=view_of(state).legal["min"])
        >>> agent = build_agent("lowest", None, act=[lowest])
        >>> agent.invoke({"view": GuessAverage().view("P1"), "memory": {}})["decision"]["action"]
        1
    """
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        state, context_schema=Context, input_schema=contract.AgentInput, output_schema=contract.AgentOutput
    )
    observe = partial(contract.observe, client=door, check=check, recalls_games=recalls_games)
    graph.add_node("observe", Step(observe, quick=True), input_schema=contract.AgentInput)
    stages: dict[str, Task] = {"observe": "learn"}
    nested: list[Nested] = []
    for stage, steps in zip(STAGES, (learn, predict, act), strict=True):
        if not isinstance(steps, Sequence):
            raise BadInput(f"{name} needs a list of steps, as in {stage}=[step].")
        for step in steps:
            if is_agent(step):
                require_stage(step, stage)
                number = f"-{len(nested) + 1}" if step.get_name() in stages else ""
                nested.append(Nested(step, step.get_name() + number, stage, shares_memory=not nested))
                node = subgraph_step(nested[-1].run, step, nested[-1].name)
            else:
                node = _node(step, graph.channels)
            if node.get_name() in stages:
                raise BadInput(f"Two steps are named {node.get_name()!r}. Give each function a name of its own.")
            graph.add_node(node.get_name(), node, metadata={"stage": stage})
            stages[node.get_name()] = stage
    routes, end = routes or {}, END
    for source in routes.keys() - stages.keys():
        raise unknown(f"step of {name} to route from,", source, stages)
    if any(routes or each.stage != "learn" for each in nested):
        end = "learn-if-unasked"
        graph.add_node(end, Step(partial(_learn_if_unasked, nested))).add_edge(end, END)
    graph.add_edge(START, "observe")
    for source, target in pairwise([*stages, end]):
        if route := routes.get(source):
            # Ours only read the state, so they need neither the thread nor the runtime that LangGraph would give them.
            is_ours = getattr(route, "__module__", "").startswith("som_agents.")
            path = Step(route, quick=True) if is_ours else route
            graph.add_conditional_edges(source, path, _targets(route, stages, end))
        elif stages.get(target, stages[source]) == stages[source]:
            graph.add_edge(source, target)
        else:
            graph.add_conditional_edges(source, _gate(target, stages[target], end), [target, end])
    return graph.compile(checkpointer, name=name)


def _node(step: Any, keys: Collection[str]) -> Runnable[Any, Any]:
    if isinstance(step, Runnable):
        return _CheckedStep(step, keys) if isinstance(step, Step) else step
    if not callable(step):
        raise BadInput(f"A step is a function of the state, a subgraph or an agent, not {step!r:.80}.")
    if inspect.isfunction(step) and next(iter(inspect.signature(step).parameters), None) == "model":
        name = step.__name__
        raise BadInput(f"{name} takes a model, so it builds an agent and is no step. Call it, as in [{name}(model)].")
    return _CheckedStep(Step(step), keys)


class _CheckedStep(Runnable[Any, Any]):
    """Refuses an update's keys that the state lacks, which LangGraph would drop in silence."""

    def __init__(self, step: Step, keys: Collection[str]) -> None:
        self.name, self._step, self._keys = step.name, step, keys

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._checked(self._step.invoke(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._checked(await self._step.ainvoke(input, config))

    def _checked(self, update: Any) -> Any:
        if isinstance(update, Mapping) and (lost := [key for key in update if key not in self._keys]):
            raise BadInput(
                f"The step {self.name!r} returned {lost[0]!r}, which is no key of the agent's state. Set the decision "
                'with decide(state, …), keep what must last under "memory", or declare the key in a subclass of '
                "AgentState and give that to build_agent as state."
            )
        return update


def _targets(route: Callable[[Any], str], steps: Mapping[str, Task], end: str) -> dict[Any, str]:
    """Where a route may lead: to the names of its `Literal`, or else to any step."""
    returned = getattr(route, "__annotations__", {}).get("return")
    names = get_args(returned) if get_origin(returned) is Literal else (*steps, END)
    return {name: end if name == END else name for name in names}


def _gate(target: str, stage: Task, end: str) -> Step:
    def wanted(state: Mapping[str, Any]) -> str:
        return target if STAGES.index(state["stop_after"]) >= STAGES.index(stage) else end

    return Step(wanted, quick=True)


def is_agent(step: object) -> TypeGuard[Agent]:
    """Whether it keeps the agent contract with its tasks, and is no mere subgraph on an agent's state."""
    return isinstance(step, CompiledStateGraph) and "within" in step.channels


def require_stage(agent: Agent, stage: Task) -> None:
    """Refuse an agent that would give nothing when it is asked to predict."""
    stages = {node.metadata.get("stage") for node in agent.nodes.values() if node.metadata}
    if stage == "predict" and "predict" not in stages:
        raise BadInput(
            f"{agent.get_name()} makes no predictions, so it cannot be an opponent model. "
            "Use an agent that has a step under predict, such as som, pcot, k-level or next-token."
        )


@dataclass(frozen=True)
class Nested:
    """An agent as a step of another."""

    agent: Agent
    name: str
    stage: Task
    shares_memory: bool
    """The first one does, so that what it learns is found in the usual place. Others have theirs under "agents"."""

    async def run(self, state: AgentState, task: Task | None = None) -> Update:
        view, task, runs = view_of(state), task or self.stage, state["consulted"].count(self.name)
        progress = Progress(
            learned_to=view.last_event if runs else state["learned_to"],
            new_game=state["new_game"] and not runs,
            archived=state["archived"] and self.shares_memory,
        )
        given = {"view": view, "task": task, "within": progress, "what_if": state["supposed"]}
        result = await self._invoke(self.agent, state["memory"], given, self.name + "+" * runs)
        made = result["decision"]
        predictions = state["decision"]["predictions"] | made["predictions"]
        moved = {"action": made["action"], "reasoning": made["reasoning"]} if task == "act" else {}
        update = {
            "memory": self._kept(state["memory"], result["memory"]),
            "consulted": [*state["consulted"], self.name],
        }
        return update | decide(state, trace=made["trace"], predictions=predictions, **moved)

    async def suppose(self, state: AgentState, future: View, step: str) -> Any:
        """Its predictions after moves that were not made, from which it learns nothing. `step` names the question."""
        progress = Progress(learned_to=future.last_event, new_game=False, archived=True)
        agent, given = self.agent.copy({"checkpointer": False}), {"view": future, "task": "predict", "within": progress}
        return (await self._invoke(agent, state["memory"], given, f"{step}/{self.name}"))["decision"]["predictions"]

    async def _invoke(self, agent: Agent, memory: Mapping[str, Any], given: dict[str, Any], prefix: str) -> Any:
        if not self.shares_memory:
            place = {key: memory[key] for key in ("episode", "seen") if key in memory}
            episode = memory.get(EPISODE_STATE, {}).get(_APART, {}).get(self.name, {})
            memory = {**memory.get(_APART, {}).get(self.name, {}), **place, EPISODE_STATE: episode}
        given, context = {**given, "memory": memory}, current_context()
        if journal := context.get("journal"):
            return await call(agent, given, context={**context, "journal": _PrefixedJournal(journal, prefix)})
        return await call(agent, given)

    def _kept(self, memory: Mapping[str, Any], own: dict[str, Any]) -> dict[str, Any]:
        if self.shares_memory:
            return own
        episodes = {**memory.get(EPISODE_STATE, {}).get(_APART, {}), self.name: own.get(EPISODE_STATE, {})}
        lasting = {**memory.get(_APART, {}), self.name: knowledge_of(own)}
        return with_episode_state({**memory, _APART: lasting}, _APART, episodes)


@dataclass(frozen=True)
class _PrefixedJournal:
    """A call's name is unique within a decision, and two agents may name theirs alike."""

    journal: Journal
    prefix: str

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        return await self.journal.reply(f"{self.prefix}/{step}", request, send)


async def _learn_if_unasked(agents: Sequence[Nested], state: Any) -> Update:
    """For those that the task or a route passed by. The next view's unseen events would not hold this one's."""
    for agent in agents:
        if agent.name not in state["consulted"]:
            state = {**state, **await agent.run(state, "learn")}
    return {"memory": state["memory"], "decision": state["decision"]}
