"""The prompts for a move that several methods share."""

from collections.abc import Mapping
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel

from som_agents.games.spaces import Record, Several
from som_agents.games.view import View
from som_agents.llm import ModelClient
from som_agents.llm.client import Past
from som_agents.llm.transcript import show_move

Model = BaseChatModel | ModelClient
Respond = Literal["model", "exact"]

# Told only to find its best response, a model tends to copy the predictions.
RESPOND = "That is a forecast, and may be wrong. Apply the rules to those moves, then work out your best response."


def move_prompt(client: ModelClient, view: View, past: Past, advice: str = "") -> str:
    """The seat's briefing, anything that the method adds, and the question."""
    return f"{client.brief(view, past)} {advice + chr(10) if advice else ''}What is your {view.legal.name}?"


def show_moves(moves: Mapping[str, Any]) -> str:
    return ", ".join(show_move(player, action, "chooses") for player, action in moves.items())


def expectation(predictions: Mapping[str, Any]) -> str:
    if not predictions:
        return ""
    return f"You predict these moves by the others: {show_moves(predictions)}. {RESPOND}"


def rivals_form(view: View) -> Record:
    """One next action for each rival."""
    return Record({rival: view.as_seen_by(rival).legal for rival in view.rivals}, name="predictions")


async def propose(client: ModelClient, view: View, step: str, briefing: str, count: int) -> list[Any]:
    """Up to `count` different moves worth a look, or none if the model names none."""
    actions = view.legal.actions()
    if actions is not None and len(actions) <= count:
        return list(actions)
    prompt = f"{briefing}\nList up to {count} different promising options for your {view.legal.name}."
    answer = await client.try_ask(view, step, prompt, Several(view.legal, 1, count, name="options"))
    moves = answer.value if answer else []
    return [move for index, move in enumerate(moves) if move not in moves[:index]]
