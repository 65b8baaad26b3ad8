"""Reads what came back from one request, in the same terms for every provider."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from som_agents.llm.calls import Reply

LONGEST_TEXT = 1_000_000

_ENDINGS = {
    "finished": r"|none|stop\w*|end|end_?(turn|of_\w+)|eo[st]\w*|completed?|finish(ed)?|done|success|normal"
    r"|\w+_calls?|tool_use",
    "cut off": r"length|max_\w*tokens?|\w*token_limit|limit|truncated",
    "context full": r"\w*context\w*|model_length",
    "refused": r"refus\w+|\w*filter\w*|\w*safety|prohibited_content|block\w+|recitation|spii|sensitive|guardrail\w*",
}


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
