"""The SOM paper's mixed opponent: one of four methods, drawn for each seat and game.

Trace: "method" is the one drawn, beside that method's own keys.
"""

from typing import Any

from langgraph.graph import START, StateGraph

from som_agents.core.concurrency import Step
from som_agents.graphs.agent import Agent, AgentInput, AgentOutput, AgentState, Update, decide, view_of
from som_agents.graphs.baselines.prompting import cot
from som_agents.graphs.baselines.reflexion import reflexion
from som_agents.graphs.baselines.tree_of_thoughts import tot
from som_agents.graphs.k_level.wiring import k_level
from som_agents.llm import ModelClient
from som_agents.llm.context import Context, step_rng
from som_agents.llm.moves import Model


class MixedState(AgentState):
    method: str


def mixed(model: Model) -> Agent:
    """One of cot, tot, k-level and reflexion, drawn for each seat and game.

    Args:
        model: A chat model, or a `ModelClient`.

    Example:
        >>> from som_agents import chat_model
        >>> mixed(chat_model()).name
        'mixed'
    """
    client = ModelClient.to(model)
    methods = {agent.get_name(): agent for agent in (cot(client), tot(client), k_level(client), reflexion(client))}

    async def draw(given: AgentInput) -> Update:
        method = step_rng(view_of(given), "method").choice(list(methods))
        # These last one step, so they are handed on.
        return {
            "method": method,
            "task": given.get("task"),
            "within": given.get("within"),
            "memory": given.get("memory") or {},
        }

    async def record(state: MixedState) -> Update:
        return decide(state, trace={"method": state["method"]})

    def drawn(state: MixedState) -> str:
        return state["method"]

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        MixedState, context_schema=Context, input_schema=AgentInput, output_schema=AgentOutput
    )
    graph.add_node("draw", Step(draw), input_schema=AgentInput).add_node("record", Step(record))
    for name, agent in methods.items():
        graph.add_node(name, agent, input_schema=AgentInput).add_edge(name, "record")
    graph.add_edge(START, "draw").add_conditional_edges("draw", drawn, list(methods))
    return graph.compile(name="mixed")
