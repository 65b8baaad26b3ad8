"""The SOM paper's mixed opponent. Its trace has the "method" that was drawn, beside that method's own keys."""

from typing import Any

from langgraph.graph import START, StateGraph

from som_agents.core.concurrency import Step
from som_agents.graphs.agent import Agent, AgentInput, AgentOutput, AgentState, Update, decide, view_of
from som_agents.graphs.baselines.prompting import cot
from som_agents.graphs.baselines.self_critique import reflexion
from som_agents.graphs.baselines.tree_of_thoughts import tot
from som_agents.graphs.k_level.wiring import k_level
from som_agents.llm import ModelClient
from som_agents.llm.context import Context, step_rng
from som_agents.llm.moves import Model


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

    def drawn(state: Any) -> str:
        return step_rng(view_of(state), "method").choice(list(methods))

    async def draw(given: AgentInput) -> Update:
        """Hands on the parts of the input that last only one step."""
        return {"task": given.get("task"), "within": given.get("within"), "memory": given.get("memory") or {}}

    async def record(state: AgentState) -> Update:
        return decide(state, trace={"method": drawn(state)})

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        AgentState, context_schema=Context, input_schema=AgentInput, output_schema=AgentOutput
    )
    graph.add_node("draw", Step(draw), input_schema=AgentInput).add_node("record", Step(record))
    for name, agent in methods.items():
        graph.add_node(name, agent, input_schema=AgentInput).add_edge(name, "record")
    graph.add_edge(START, "draw").add_conditional_edges("draw", drawn, list(methods))
    return graph.compile(name="mixed")
