"""The baselines in which the model criticises itself: after a round in Reflexion, before its move in Self-Refine."""

from typing import Annotated, Literal

from pydantic import Field

from som_agents.core.options import checks_options
from som_agents.graphs.agent import Agent, AgentState, Update, ask_for_move, decide, past_of, unseen, view_of
from som_agents.graphs.building import build_agent
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model
from som_agents.llm.transcript import show_action

REFLECT = "Look back at your last move. Why did it succeed or fail? End with a lesson for your later moves."
DRAFTED = "Your draft {name} is {draft}."
REASONED = "Your reasoning for it: {reasoning}"
CRITICISE = "As a game expert, check the draft and its reasoning: what is wrong, if anything, and what would be better?"
REVISE = "Feedback on it: {feedback}\nRevise the draft if the feedback is right."


@checks_options
def reflexion(model: Model, *, lessons: Annotated[int, Field(ge=1, le=50)] = 3) -> Agent:
    """Write a lesson after each round, and play by the latest ones (Shinn et al., 2023).

    It is adapted as in Appendix C.1.2 of K-Level Reasoning. The trace's "lesson" is the one just written.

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
        kept = state["memory"].get("lessons", [])
        return await ask_for_move(client, state, "\n- ".join(["Your lessons so far:", *kept]) if kept else "")

    return build_agent("reflexion", client, learn=[reflect], act=[act])


@checks_options
def self_refine(model: Model, *, revisions: Annotated[int, Field(ge=1, le=10)] = 1) -> Agent:
    """Draft a move, give feedback on it, and revise it (Madaan et al., 2023). The trace lists the "drafts".

    Args:
        model: A chat model, or a `ModelClient`.
        revisions: How often the move is criticised and revised.

    Example:
        >>> from som_agents import chat_model
        >>> self_refine(chat_model(), revisions=2).name
        'self-refine'
    """
    client = ModelClient.to(model)
    client.will_ask("self-refine", "draft", "feedback", "refine")

    def drafted(state: AgentState) -> str:
        action, reasoning = state["decision"]["action"], state["decision"]["reasoning"]
        draft = DRAFTED.format(name=view_of(state).legal.name, draft=show_action(action))
        return f"{draft} {REASONED.format(reasoning=reasoning)}\n" if reasoning else f"{draft} "

    async def draft(state: AgentState) -> Update:
        return decide(await ask_for_move(client, state, step="draft"), trace={"drafts": []})

    async def feedback(state: AgentState) -> Update:
        view, drafts = view_of(state), state["decision"]["trace"]["drafts"]
        prompt = f"{client.brief(view, past_of(state))} {drafted(state)}{CRITICISE}"
        text = await client.write(view, f"feedback/{len(drafts)}", prompt)
        return decide(state, trace={"drafts": [*drafts, {"action": state["decision"]["action"], "feedback": text}]})

    async def refine(state: AgentState) -> Update:
        drafts = state["decision"]["trace"]["drafts"]
        advice = f"{drafted(state)}{REVISE.format(feedback=drafts[-1]['feedback'])}"
        return await ask_for_move(client, state, advice, f"refine/{len(drafts)}")

    def again(state: AgentState) -> Literal["feedback", "__end__"]:
        return "feedback" if len(state["decision"]["trace"]["drafts"]) < revisions else "__end__"

    return build_agent("self-refine", client, act=[draft, feedback, refine], routes={"refine": again})
