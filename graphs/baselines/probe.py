"""Asks a model to predict the rivals, apart from its play, for a method that predicts nothing."""

from som_agents.graphs.agent import Agent, AgentState, Update, decide, past_of, view_of
from som_agents.graphs.building import build_agent
from som_agents.llm import ModelClient
from som_agents.llm.moves import rivals_form

PREDICT = "Predict the next move of each other player."


def probe(client: ModelClient) -> Agent:
    async def predict(state: AgentState) -> Update:
        view, lessons = view_of(state), state["memory"].get("lessons", [])
        # Reflexion's lessons are all that it has learned, so its probe gets them too.
        prompt = " ".join([client.brief(view, past_of(state)), *lessons, PREDICT])
        answer = await client.try_ask(view, "probe", prompt, rivals_form(view)) if view.rivals else None
        return decide(state, predictions=answer.value if answer else {})

    return build_agent("probe", client, predict=[predict], act=[])
