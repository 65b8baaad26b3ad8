"""Self-Refine (Madaan et al., 2023): draft a move, criticise it, and revise it before playing.

Trace: "drafts" lists each move with the feedback that it got.
"""

from typing import Annotated, Literal

from pydantic import Field

from som_agents.core.options import checks_options
from som_agents.graphs.agent import Agent, AgentState, Update, decide, past_of, view_of
from som_agents.graphs.building import build_agent
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, move_prompt
from som_agents.llm.transcript import show_action

DRAFTED = "Your draft {name} is {draft}."
REASONED = "Your reasoning for it: {reasoning}"
CRITICISE = "As a game expert, check the draft and its reasoning: what is wrong, if anything, and what would be better?"
REVISE = "Feedback on it: {feedback}\nRevise the draft if the feedback is right."


@checks_options
def self_refine(model: Model, *, revisions: Annotated[int, Field(ge=1, le=10)] = 1) -> Agent:
    """Draft a move, give feedback on it, and revise it.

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
        view = view_of(state)
        prompt = move_prompt(client, view, past_of(state))
        answer = await client.ask(view, "draft", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning, trace={"drafts": []})

    async def feedback(state: AgentState) -> Update:
        view, drafts = view_of(state), state["decision"]["trace"]["drafts"]
        prompt = f"{client.brief(view, past_of(state))} {drafted(state)}{CRITICISE}"
        text = await client.write(view, f"feedback/{len(drafts)}", prompt)
        return decide(state, trace={"drafts": [*drafts, {"action": state["decision"]["action"], "feedback": text}]})

    async def refine(state: AgentState) -> Update:
        view, drafts = view_of(state), state["decision"]["trace"]["drafts"]
        advice = f"{drafted(state)}{REVISE.format(feedback=drafts[-1]['feedback'])}"
        prompt = move_prompt(client, view, past_of(state), advice)
        answer = await client.ask(view, f"refine/{len(drafts)}", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)

    def again(state: AgentState) -> Literal["feedback", "__end__"]:
        return "feedback" if len(state["decision"]["trace"]["drafts"]) < revisions else "__end__"

    return build_agent("self-refine", client, act=[draft, feedback, refine], routes={"refine": again})
