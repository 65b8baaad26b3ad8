"""Answers in a model's place, in the ways that lead a method to ask the most."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random
from string import ascii_lowercase
from typing import Any, Literal

from som_agents.arena.journal import Send, prompt_tokens
from som_agents.arena.roster import Roster
from som_agents.core.seeds import derive_rng
from som_agents.games import Offer
from som_agents.games.spaces import Choice, Record, Several, Space, Text
from som_agents.llm.calls import HUMAN, Reply, Request
from som_agents.llm.transcript import estimate_tokens

Style = Literal["first", "random", "last"]
STYLES: tuple[Style, ...] = ("first", "random", "last")
"""The option that it picks. A reply such as "no match" or "go on" stands at one end of its list."""

_FILLER = "The others seem likely to repeat what worked for them, so a careful move is best here. "
_surprises: Iterator[int] = count(1)


@dataclass
class StandIn:
    """The journal of one decision. Every list is full, every name is new, and every reply more unsure than the last."""

    roster: Roster
    style: Style = "random"
    totals: Counter[str] = field(default_factory=Counter)
    prompts: dict[str, str] = field(default_factory=dict)
    is_dry_run = True

    async def reply(self, step: str, request: Request, send: Send) -> Reply:
        text = json.dumps(self._sample(request.form, derive_rng(request.seed)))
        if request.model == HUMAN:
            return Reply(text)
        reply = Reply(text, input_tokens=prompt_tokens(request), output_tokens=estimate_tokens(text))
        # A model that gives no entropy is asked for samples instead, which the random style counts.
        if request.entropy and self.style != "random":
            reply = replace(reply, entropy=5.0 + next(_surprises), entropy_source="vocabulary")
        cost = self.roster.cost(request.model, reply)
        tokens = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        self.totals.update({"calls": 1, "cost": cost or 0, "unpriced": cost is None, **tokens})
        kind = "/".join(part for part in step.split("#")[0].split("/")[:2] if part.islower())
        self.prompts[kind] = "\n\n".join(f"[{role}]\n{content}" for role, content in request.messages)
        return reply

    def _sample(self, space: Space, rng: Random) -> Any:
        if isinstance(space, Record) and not isinstance(space, Offer):
            return {name: self._sample(part, rng) for name, part in space["fields"].items()}
        if isinstance(space, Several):
            return [self._sample(space["item"], rng) for _ in range(space["max"])]
        if isinstance(space, Choice) and self.style != "random":
            return space.actions()[0 if self.style == "first" else -1]
        if isinstance(space, Text) and not space["forbidden"]:
            word = "".join(rng.choices(ascii_lowercase, k=8))[: space["max_chars"]]
            return f"{word} {_FILLER * 300}"[: space["max_chars"] // 2].strip() if space.get("prose") else word
        return space.sample(rng)
