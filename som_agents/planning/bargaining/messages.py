"""The words of a negotiation. Code states our terms, and a model only reads their messages for what they care about."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.offer import Terms
from som_agents.games.spaces import Choice, show
from som_agents.games.view import View
from som_agents.llm import ModelClient
from som_agents.opponents.learned.traits import priorities
from som_agents.opponents.negotiators.records import Dossier, Said

UNCLEAR = "unclear"
MOST_MESSAGES, MOST_CHARS = 6, 400


def statement(move: Mapping[str, Any], accepted: Terms | None = None) -> str:
    """A move in words, which state its terms and nothing else. `accepted` are the terms that an acceptance takes.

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


async def hear(dossier: Dossier, view: View, opponent: str, client: ModelClient | None) -> None:
    """Read new messages into the record: by a trait model that was loaded, by the model, or by both in equal parts."""
    issues, readings = list(dossier.talks.issues), dict[str, Mapping[str, float]]()
    written = [move.message for move in dossier.talks.moves if move.message and move.player == opponent]
    if len(issues) < 2 or len(written) <= dossier.state.episode.get("read", 0):
        return
    dossier.state.episode["read"] = len(written)
    if chances := priorities(dossier.state.memory, view.history, opponent, issues):
        readings["a learned model"] = chances
    if client and (top := await top_priority(client, view, written, issues)):
        readings[client.transport.name] = {top: 1.0}
    if readings:
        dossier.record["said"] = Said(
            top={name: round(sum(r.get(name, 0) for r in readings.values()) / len(readings), 3) for name in issues},
            messages=[message[:MOST_CHARS] for message in written[-MOST_MESSAGES:]],
            reader=" and ".join(readings),
        )
        dossier.refit()
