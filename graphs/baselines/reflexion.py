"""Reflexion (Shinn et al., 2023), as K-Level Reasoning adapts it in Appendix C.1.2.

After each round the model writes a lesson, and the latest lessons guide its next move.
Trace: "lesson" is the one just written.
"""

from typing import Annotated

from pydantic import Field

from som_agents.core.options import checks_options
from som_agents.graphs.agent import Agent, AgentState, Update, decide, past_of, unseen, view_of
from som_agents.graphs.building import build_agent
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, move_prompt

REFLECT = "Look back at your last move. Why did it succeed or fail? End with a lesson for your later moves."


@checks_options
def reflexion(model: Model, *, lessons: Annotated[int, Field(ge=1, le=50)] = 3) -> Agent:
    """Write a lesson after each round, and play by the latest ones.

    Args:
        model: A chat model, or a `ModelClient`.
        lessons: How many of the latest lessons are kept and shown.

    Example:
        >>> from som_agents import chat_model
        >>> reflexion(chat_model(), lessons=5).name
        'reflexion'
    """
    client = ModelClient.to(model)
    client.will_ask("reflexion", "reflect", "move")

    async def reflect(state: AgentState) -> Update:
        view = view_of(state)
        if not any(event["player"] == view.seat for event in unseen(state)):
            return {}
        lesson = await client.write(view, "reflect", f"{client.brief(view, past_of(state))} {REFLECT}")
        kept = [text for text in (*state["memory"].get("lessons", []), lesson) if text][-lessons:]
        return {"memory": {**state["memory"], "lessons": kept}, **decide(state, trace={"lesson": lesson})}

    async def act(state: AgentState) -> Update:
        view, kept = view_of(state), state["memory"].get("lessons", [])
        advice = "\n- ".join(["Your lessons so far:", *kept]) if kept else ""
        prompt = move_prompt(client, view, past_of(state), advice)
        answer = await client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)

    return build_agent("reflexion", client, learn=[reflect], act=[act])
