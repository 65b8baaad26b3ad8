"""The words of a negotiation. Code states our terms, and a model only reads their messages or adds a courtesy."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.offer import Terms
from som_agents.games.spaces import Choice, Text, show
from som_agents.games.view import View
from som_agents.llm import ModelClient

UNCLEAR = "unclear"
MOST_MESSAGES, MOST_CHARS = 6, 400
_OCCASIONS = {"offer": "making the other side an offer", "accept": "closing a deal", "walk": "ending the talks"}
# A list of forbidden words would always miss some way to promise, so this is a list of the allowed ones.
_COURTESIES = """
    a about again and appreciate appreciated are careful carefully consider consideration considered considering
    conversation dear discuss discussion find following for forward from getting grateful greetings hear hearing hello
    here hi hope i in interest is it kind kindly know let look looking message much offer our patience please pleasure
    proposal reaching regards reply response review sincerely so talk talking thank thanks that
    the think this thoughts time to touch understanding very we what wishes with you your
"""
_COURTEOUS = frozenset(_COURTESIES.split())


async def top_priority(client: ModelClient, view: View, messages: Sequence[str], issues: Sequence[str]) -> str | None:
    """The issue that the writer of these messages seems to care most about, or None if they do not show it."""
    quoted = "\n".join(json.dumps(message[:MOST_CHARS], ensure_ascii=False) for message in messages[-MOST_MESSAGES:])
    prompt = (
        f"The other side of the negotiation wrote:\n{quoted}\n\n"
        f"Which issue matters most to them: {', '.join(issues)}? Give your best guess, since a hint is enough. "
        f'Answer "{UNCLEAR}" only if they speak of none of these.'
    )
    space = Choice(dict.fromkeys([*issues, UNCLEAR]), name="issue")
    answer = await client.try_ask(view, "priority", prompt, space, temperature=0)
    return answer.value if answer and answer.value in issues else None


def statement(move: Mapping[str, Any], accepted: Terms | None = None) -> str:
    """A move in words, which state its terms and nothing else.

    Args:
        move: An offer, an acceptance or a walk-away.
        accepted: The terms that an acceptance takes.

    Example:
        >>> statement({"kind": "offer", "price": 310, "days": 12})
        'We offer: price 310, days 12.'
    """
    if move["kind"] == "walk":
        return "We are ending the talks with no deal."
    terms = accepted or {} if move["kind"] == "accept" else move
    listed = ", ".join(f"{name} {_in_full(value)}" for name, value in terms.items() if name not in ("kind", "message"))
    return f"We {move['kind']}: {listed}." if listed else "We accept your offer."


def _in_full(value: Any) -> str:
    """A term binds us, so none of its digits is rounded away."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else show(value)


def is_courtesy(text: str) -> bool:
    """Whether the text has only words from which no number, promise or acceptance can be made."""
    return set(re.findall(r"[^\s.,!]+", text.lower())) <= _COURTEOUS


async def with_message(
    move: Mapping[str, Any], accepted: Terms, view: View, writer: ModelClient | None
) -> dict[str, Any]:
    """The move with its statement, if that fits. A courtesy by the `writer` comes first, if it is nothing more.

    The writer sees neither our utility nor the opponent's words, so it has nothing to give away and nobody to obey.
    """
    stated = statement(move, accepted)
    if not view.legal.allows(stating := {**move, "message": stated}):
        return dict(move)
    if writer:
        prompt = (
            f"We are {_OCCASIONS[move['kind']]}. Write one short, polite sentence to open our message, such as "
            f'"Thank you for your time." Use only these words: {" ".join(sorted(_COURTEOUS))}.'
        )
        answer = await writer.try_ask(view.as_seen_by(view.seat), "message", prompt, Text(100, name="message"))
        if answer and is_courtesy(answer.value):
            worded = {**move, "message": f"{answer.value.rstrip('.,! ')}. {stated}"}
            return worded if view.legal.allows(worded) else stating
    return stating
