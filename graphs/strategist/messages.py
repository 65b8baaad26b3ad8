"""What a model does in a negotiation: it reads the opponent's messages, and words ours. It never sets a term."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.games.offer import Offer
from som_agents.games.spaces import Choice, Text
from som_agents.games.view import View
from som_agents.llm import ModelClient

UNCLEAR = "unclear"
MOST_MESSAGES, MOST_CHARS = 6, 400
_OUR_CHARS = 200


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


async def worded(client: ModelClient, view: View, move: Mapping[str, Any], priority: str | None) -> dict[str, Any]:
    """The move with a covering message, if one is allowed and the model writes one without figures.

    The model sees neither our utility nor the opponent's words, so it has nothing to give away and nobody to obey.
    It is not asked to repeat the terms, because small models swap them: "224 days at $30".
    """
    legal = view.legal
    if not isinstance(legal, Offer) or "message" not in legal["fields"]:
        return dict(move)
    about = {
        "offer": f"We are sending the other side an offer on {', '.join(legal.issues)}."
        + (f" They seem to care most about {priority}." if priority else ""),
        "accept": "We accept the other side's offer.",
        "walk": "We are ending the talks with no deal.",
    }
    prompt = f"{about[move['kind']]} Write them one short, polite sentence to go with it. Give no figures or promises."
    space = Text(min(_OUR_CHARS, legal["fields"]["message"]["max_chars"]), name="message")
    answer = await client.try_ask(view.as_seen_by(view.seat), "message", prompt, space)
    if answer is None or any(map(str.isdigit, answer.value)):
        return dict(move)
    return {**move, "message": answer.value}
