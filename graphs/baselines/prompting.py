"""The baselines that make one call for a move (K-Level Reasoning, section 4.1)."""

from typing import Any

from som_agents.core.options import checks_options
from som_agents.graphs.agent import Agent, AgentState, Update, decide, past_of, view_of
from som_agents.graphs.building import build_agent
from som_agents.graphs.entropy.asking import Asker
from som_agents.graphs.entropy.settings import Asking, with_asking_options
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, move_prompt, rivals_form

STEP_BY_STEP = "Think step by step."
EXPERT = "You are a game expert: skilled in strategy, quick to calculate, and good at reading opponents."
PREDICT_FIRST = "First predict each other player's next move, then reason step by step from that."


@with_asking_options
def direct(model: Model, **asking: Any) -> Agent:
    """Ask for the move, with no reasoning.

    With a `context`, the prompt holds solved positions in place of the history, and the trace has the
    "retrieved" ones, and the move's "entropy" and "entropy_source".

    Args:
        model: A chat model, or a `ModelClient`.
        **asking: How a position is put to the model: `context`, `temperature` and the other shared options of the
            entropy-guided methods.

    Example:
        >>> from som_agents import chat_model
        >>> direct(chat_model()).name
        'direct'
    """
    client, settings = ModelClient.to(model), Asking(**asking)
    if settings.context == "none":
        return _one_call("direct", client, "", reason=False, temperature=settings.temperature)
    asker = Asker(client, settings)
    client.will_ask("direct", "move")

    async def retrieve_and_act(state: AgentState) -> Update:
        thought = await asker.move(view_of(state), "move")
        retrieved = await asker.retrieved(view_of(state), thought["examples"])
        trace = {"retrieved": retrieved, "entropy": thought["entropy"], "entropy_source": thought["entropy_source"]}
        return decide(state, action=thought["action"], trace=trace)

    return build_agent("direct", client, act=[retrieve_and_act], check=asker.check, recalls_games=False)


def cot(model: Model) -> Agent:
    """Zero-shot chain of thought (Kojima et al., 2022).

    Args:
        model: A chat model, or a `ModelClient`.

    Example:
        >>> from som_agents import chat_model
        >>> cot(chat_model()).name
        'cot'
    """
    return _one_call("cot", ModelClient.to(model), STEP_BY_STEP, reason=True)


@checks_options
def persona(model: Model, *, role: str = EXPERT) -> Agent:
    """Ask as a game expert (Deshpande et al., 2023).

    Args:
        model: A chat model, or a `ModelClient`.
        role: The sentence that tells the model who it is.

    Example:
        >>> from som_agents import chat_model
        >>> persona(chat_model(), role="You are a cautious banker.").name
        'persona'
    """
    return _one_call("persona", ModelClient.to(model), role, reason=True)


def pcot(model: Model) -> Agent:
    """Predict the rivals, then reason to a move, in one chain of thought.

    Args:
        model: A chat model, or a `ModelClient`.

    Example:
        >>> from som_agents import chat_model
        >>> pcot(chat_model()).name
        'pcot'
    """
    client = ModelClient.to(model)
    client.will_ask("pcot", "move")

    async def predict_and_reason(state: AgentState) -> Update:
        view = view_of(state)
        if view.players[view.seat]["legal"] is None:
            return decide(state)  # A spectator has no move to reason towards.
        prompt = move_prompt(client, view, past_of(state), PREDICT_FIRST)
        first = {"predictions": rivals_form(view)} if view.rivals else {}
        answer = await client.ask(view, "move", prompt, view.legal, reason=True, first=first)
        return decide(
            state,
            action=answer.value if state["stop_after"] == "act" else None,
            predictions=answer.extras.get("predictions", {}),
            reasoning=answer.reasoning,
        )

    return build_agent("pcot", client, predict=[predict_and_reason], act=[])


def _one_call(name: str, client: ModelClient, advice: str, *, reason: bool, temperature: float | None = None) -> Agent:
    client.will_ask(name, "move")

    async def act(state: AgentState) -> Update:
        view = view_of(state)
        prompt = move_prompt(client, view, past_of(state), advice)
        answer = await client.ask(view, "move", prompt, view.legal, reason=reason, temperature=temperature)
        return decide(state, action=answer.value, reasoning=answer.reasoning)

    return build_agent(name, client, act=[act])
