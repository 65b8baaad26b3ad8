"""What came back from one request, in the same terms for every provider."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

LONGEST_TEXT = 1_000_000

_FINISHED = (
    r"|none|stop\w*|end|end_?(turn|of_\w+)|eo[st]\w*|completed?|finish(ed)?|done|success|normal|\w+_calls?|tool_use"
)
_CUT_OFF = r"length|max_\w*tokens?|\w*token_limit|limit|truncated"
_CONTEXT_FULL = r"\w*context\w*|model_length"
_REFUSED = r"refus\w+|\w*filter\w*|\w*safety|prohibited_content|block\w+|recitation|spii|sensitive|guardrail\w*"
_ERROR_AS_TEXT = re.compile(r"\W{0,3}(?:\w+ ){0,2}error\b", re.I)


class Completion:
    def __init__(self, message: AIMessage) -> None:
        self.message = message
        self.ran_out = False
        """Set where the reply was cut off at the limit, and the server did not say so."""
        metadata = message.response_metadata
        if isinstance(message.content, list):
            # On OpenAI's Responses API a model may think aloud in messages of their own.
            message.content = [b for b in message.content if isinstance(b, str) or b.get("phase") != "commentary"]
        # Only text blocks count, so thinking stays out. A lone surrogate could be neither stored nor sent again.
        self.text = message.text[:LONGEST_TEXT].encode(errors="replace").decode()
        self.is_oversized = len(message.text) > LONGEST_TEXT
        reasons = [(metadata.get("incomplete_details") or {}).get("reason")]
        reasons += [metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason")]
        self.reason = str(next(filter(None, reasons), "")).lower()
        usage: Mapping[str, Any] = message.usage_metadata or {}
        details = usage.get("input_token_details") or {}
        self.input_tokens = max(0, usage.get("input_tokens", 0))
        # Some servers count thinking only in the total.
        self.output_tokens = max(0, usage.get("output_tokens", 0), usage.get("total_tokens", 0) - self.input_tokens)
        self.cached_tokens = _total(details, "cache_read")
        self.cache_written_tokens = _total(details, "cache_creation", "_input_tokens")
        cost = metadata.get("cost")
        self.cost = float(cost) if isinstance(cost, int | float) and 0 < cost < float("inf") else None

    @property
    def is_cut_off(self) -> bool:
        return self.is_oversized or self.ran_out or self._ended(_CUT_OFF) or self.is_context_full

    @property
    def is_context_full(self) -> bool:
        return self._ended(_CONTEXT_FULL)

    @property
    def is_interrupted(self) -> bool:
        """Whether it ended for a reason of the server's own, such as an outage."""
        return not (self._ended(_FINISHED) or self.is_cut_off or self.refusal)

    @property
    def is_unanswered(self) -> bool:
        """Whether the server counted the prompt, and then sent nothing or an error that the model did not write."""
        is_nothing = not self.text.strip() or bool(_ERROR_AS_TEXT.match(self.text))
        return is_nothing and self.input_tokens > 0 and not self.output_tokens and not self.is_cut_off

    @property
    def refusal(self) -> str | None:
        """Why the model or a filter gave no answer, if that is what happened."""
        message = self.message
        blocks = [block for block in message.content if isinstance(block, dict) and block.get("type") == "refusal"]
        blocked = (message.response_metadata.get("prompt_feedback") or {}).get("block_reason")
        said = [message.additional_kwargs.get("refusal"), *(block.get("refusal") for block in blocks)]
        said += [getattr(blocked, "name", blocked), self._ended(_REFUSED) and self.reason]
        return next((" ".join(str(words).split())[:200].rstrip(".") for words in said if words), None)

    def _ended(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.reason))


def _total(details: Mapping[str, int | None], *endings: str) -> int:
    """The names begin with a service tier or a cache's lifetime."""
    return sum(count or 0 for name, count in details.items() if name.endswith(endings))
