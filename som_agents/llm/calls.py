"""One call to a model as plain data, the same for every provider, and the journal that sees every call."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.messages import AIMessage

from som_agents.games.spaces import Record

HUMAN = "human"
"""The "model" of a move that a person types. It is journaled, but it is not a model call."""
BE_BRIEF = "it was cut off, so be brief"
LONGEST_TEXT = 1_000_000

_ENDINGS = {
    "finished": r"|none|stop\w*|end|end_?(turn|of_\w+)|eo[st]\w*|completed?|finish(ed)?|done|success|normal"
    r"|\w+_calls?|tool_use",
    "cut off": r"length|max_\w*tokens?|\w*token_limit|limit|truncated",
    "context full": r"\w*context\w*|model_length",
    "refused": r"refus\w+|\w*filter\w*|\w*safety|prohibited_content|block\w+|recitation|spii|sensitive|guardrail\w*",
}


@dataclass(frozen=True)
class Request:
    model: str
    messages: list[tuple[str, str]]
    form: Record
    """The JSON object that the reply should be."""
    seed: int | None = None
    temperature: float | None = None
    """None keeps the model's own."""
    entropy: bool = False


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    model: str = ""
    """The model that answered, as the server names it."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    sent: dict[str, Any] = field(default_factory=dict)
    """The settings that really went out."""
    retries: int = 0
    """The requests before this one that failed with no reply."""
    entropy: float | None = None
    entropy_source: str | None = None
    legal_entropy: float | None = None
    """That of the choice among the legal answers, where `entropy` is over the whole vocabulary."""
    cache_written_tokens: int = 0
    cost: float | None = None
    """In dollars, where the provider says."""
    member: int = 0
    """Which model answered, of one that has fallbacks."""
    discarded: str | None = None
    """Why the reply was paid for but not used."""
    estimated: bool = False
    """No answer came, so the token counts are the most that the provider may have charged for."""
    tier: str | None = None
    """The service tier that served it, where the provider says."""
    top_tokens: list[Any] | None = None
    """From a server's logprobs, for each token of the answer: `[token, [[alternative, chance], …]]`."""


class Journal(Protocol):
    """The calls of one decision. `step` names a call within it."""

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """The recorded reply, or that of `send`, recorded."""


def reply_of(message: AIMessage) -> Reply:
    metadata = message.response_metadata
    if isinstance(message.content, list):
        # On OpenAI's Responses API a model may think aloud in messages of their own.
        message.content = [b for b in message.content if isinstance(b, str) or b.get("phase") != "commentary"]
    usage: Mapping[str, Any] = message.usage_metadata or {}
    read, details = max(0, usage.get("input_tokens", 0)), usage.get("input_token_details") or {}
    cost = metadata.get("cost")
    return Reply(
        # Only text blocks count, so thinking stays out. A lone surrogate could be neither stored nor sent again.
        text=message.text[:LONGEST_TEXT].encode(errors="replace").decode(),
        cut_off=len(message.text) > LONGEST_TEXT or ending_of(message)[0] in ("cut off", "context full"),
        model=metadata.get("model_name") or "",
        input_tokens=read,
        # Some servers count thinking only in the total.
        output_tokens=max(0, usage.get("output_tokens", 0), usage.get("total_tokens", 0) - read),
        cached_tokens=_total(details, "cache_read"),
        cache_written_tokens=_total(details, "cache_creation", "_input_tokens"),
        cost=float(cost) if isinstance(cost, int | float) and 0 < cost < float("inf") else None,
        tier=metadata.get("service_tier"),
    )


def ending_of(message: AIMessage) -> tuple[str, str]:
    """How the reply ended, and the provider's words for it. It is "interrupted" for a reason that we do not know."""
    metadata = message.response_metadata
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    refusals = [block.get("refusal") for block in message.content if isinstance(block, dict)]
    if refusal := next(filter(None, [message.additional_kwargs.get("refusal"), *refusals, blocked]), None):
        return "refused", str(getattr(refusal, "name", refusal))
    reasons = [(metadata.get("incomplete_details") or {}).get("reason")]
    reasons += [metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason")]
    reason = str(next(filter(None, reasons), "")).lower()
    return next((name for name, words in _ENDINGS.items() if re.fullmatch(words, reason)), "interrupted"), reason


def _total(details: Mapping[str, int | None], *endings: str) -> int:
    """The names begin with a service tier or a cache's lifetime."""
    return sum(count or 0 for name, count in details.items() if name.endswith(endings))
