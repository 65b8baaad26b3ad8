"""What a model does in a negotiation: it reads the opponent's messages, and words ours. It never sets a term."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.games.offer import Offer
from som_agents.games.spaces import Choice, Text, show
from som_agents.games.view import View
from som_agents.graphs.llm import ModelClient

UNCLEAR = "unclear"
MOST_MESSAGES, MOST_CHARS = 6, 400
_OUR_CHARS = 200
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


async def top_priority(client: ModelClient, view: View, messages: Sequence[str], issues: Sequence[str]) -> str | None:
    """The issue that the writer of these messages seems to care most about, or None if they do not show it."""
    quoted = "\n".join(json.dumps(message[:MOST_CHARS], ensure_ascii=False) for message in messages[-MOST_MESSAGES:])
    prompt = (
        f"The other side of the negotiation wrote:\n{quoted}\n\n"
        f'Which issue matters most to them: {", ".join(issues)}? If they do not show it, answer "{UNCLEAR}".'
    )
    space = Choice(dict.fromkeys([*issues, UNCLEAR]), name="issue")
    answer = await client.try_ask(view, "priority", prompt, space, temperature=0)
    return answer.value if answer and answer.value in issues else None


async def worded(
    client: ModelClient, view: View, move: Mapping[str, Any], their_priority: str | None
) -> dict[str, Any]:
    """The move with a message, if one is allowed and the model writes one that keeps to the move's own figures.

    The model sees neither our utility nor the opponent's words, so it has nothing to give away and nobody to obey.
    """
    legal = view.legal
    if not isinstance(legal, Offer) or "message" not in legal["fields"]:
        return dict(move)
    terms = ", ".join(f"{name} {show(move[name])}" for name in legal.issues if name in move)
    about = {"offer": f"We offer: {terms}.", "accept": "We accept their offer.", "walk": "We end the talks."}
    hint = f" They care most about {their_priority}." if their_priority and terms else ""
    prompt = (
        f"You are {view.seat}. {about[move['kind']]}{hint} Write one short, polite sentence that tells them so. "
        "Promise nothing else."
    )
    space = Text(min(_OUR_CHARS, legal["fields"]["message"]["max_chars"]), name="message")
    answer = await client.try_ask(view.as_seen_by(view.seat), "message", prompt, space)
    if answer is None or not _figures(answer.value) <= _figures(terms):
        return dict(move)
    return {**move, "message": answer.value}


def _figures(text: str) -> set[str]:
    plain = (number.replace(",", "") for number in _NUMBER.findall(text))
    return {number.rstrip("0").rstrip(".") if "." in number else number for number in plain}
