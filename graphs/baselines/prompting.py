"""The baselines that make one call for a move (K-Level Reasoning, section 4.1)."""

from typing import Any

from som_agents.core.options import checks_options
from som_agents.graphs.agent import Agent, AgentState, Update, ask_for_move, decide, past_of, view_of
from som_agents.graphs.building import build_agent
from som_agents.graphs.entropy.asking import Asker, with_asking_options
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, move_prompt, rivals_form

STEP_BY_STEP = "Think step by step."
EXPERT = "You are a game expert: skilled in strategy, quick to calculate, and good at reading opponents."
PREDICT = "Predict the next move of each other player."
PREDICT_FIRST = "First predict each other player's next move, then reason step by step from that."


@with_asking_options
def direct(model: Model, **asking: Any) -> Agent:
    """Ask for the move, with no reasoning.

    With a `context`, the prompt holds solved positions in place of the history, and the trace has the
    "retrieved" ones, and the move's "entropy" and "entropy_source".

    Args:
        model: A chat model, or a `ModelClient`.
        **asking: The options that the entropy-guided methods share, such as `context` and `temperature`.

    Example:
        >>> from som_agents import chat_model
        >>> direct(chat_model()).name
        'direct'
    """
    client = ModelClient.to(model)
    client.will_ask("direct", "move")
    asker = Asker(client, **asking)

    async def act(state: AgentState) -> Update:
        view = view_of(state)
        prompt = move_prompt(client, view, past_of(state))
        answer = await client.ask(view, "move", prompt, view.legal, temperature=asker.temperature)
        return decide(state, action=answer.value)

    async def retrieve_and_act(state: AgentState) -> Update:
        thought = await asker.move(view_of(state), "move")
        retrieved = await asker.retrieved(view_of(state), thought["examples"])
        trace = {"retrieved": retrieved, "entropy": thought["entropy"], "entropy_source": thought["entropy_source"]}
        return decide(state, action=thought["action"], trace=trace)

    if asker.context == "none":
        return build_agent("direct", client, act=[act])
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
    return _one_call("cot", ModelClient.to(model), STEP_BY_STEP)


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
    return _one_call("persona", ModelClient.to(model), role)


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
        predictions = answer.extras.get("predictions", {})
        action = answer.value if state["stop_after"] == "act" else None
        return decide(state, action=action, predictions=predictions, reasoning=answer.reasoning)

    return build_agent("pcot", client, predict=[predict_and_reason], act=[])


def probe(client: ModelClient) -> Agent:
    """Asks for predictions apart from play, for a method that makes none."""

    async def predict(state: AgentState) -> Update:
        view, lessons = view_of(state), state["memory"].get("lessons", [])
        # Reflexion's lessons are all that it has learned, so its probe gets them too.
        prompt = " ".join([client.brief(view, past_of(state)), *lessons, PREDICT])
        answer = await client.try_ask(view, "probe", prompt, rivals_form(view)) if view.rivals else None
        return decide(state, predictions=answer.value if answer else {})

    return build_agent("probe", client, predict=[predict], act=[])


def _one_call(name: str, client: ModelClient, advice: str) -> Agent:
    client.will_ask(name, "move")

    async def act(state: AgentState) -> Update:
        return await ask_for_move(client, state, advice)

    return build_agent(name, client, act=[act])
