"""When the free prose that opens a reply should conclude, and when it must end."""

import re
from typing import Literal

CONCLUDE = "In conclusion,"

_CHARS_TO_CONCLUDE, _TOKENS_TO_CONCLUDE = 400, 100
_NEARLY_FULL, _CONCLUDE_BY = 0.7, 0.85
# A stop after a digit may be a decimal point.
_SENTENCE_END = re.compile(r"(?:[^\d\s][.!?][\"')*]*|[^:\s] *\n)\s*\Z")
_PARAGRAPH_END = re.compile(r"[.!?][\"')*]* *\n\s*\Z")


class ProseLimit:
    """A model that is cut off in mid-sum answers badly. So one that runs long is made to say "In conclusion,"."""

    def __init__(self, max_chars: int, max_tokens: int) -> None:
        self.max_chars, self._max_tokens = max_chars, max(1, max_tokens)
        self._concluding = False

    def after(self, text: str, tokens: int) -> Literal["go on", "conclude", "end"]:
        """What follows this much prose."""
        used = max(len(text) / self.max_chars, tokens / self._max_tokens)
        if used >= 1:
            return "end"
        if self._concluding:
            return "end" if _PARAGRAPH_END.search(text[-20:]) else "go on"
        can_pause = used >= _NEARLY_FULL and _SENTENCE_END.search(text[-20:])
        if self.max_chars < _CHARS_TO_CONCLUDE or self._max_tokens < _TOKENS_TO_CONCLUDE:
            return "end" if can_pause else "go on"
        self._concluding = bool(can_pause) or used >= _CONCLUDE_BY
        return "conclude" if self._concluding else "go on"
