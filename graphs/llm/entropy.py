"""How unsure a model was of a reply, in nats (Entropy-Guided In-Context Learning, Equations 19 and 20)."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

from langchain_core.messages import AIMessage

_BEFORE_ANSWER = re.compile(r'"answer"\s*:|</think>')
_ROUNDING = 0.02


def reply_entropy(message: AIMessage) -> tuple[float | None, str | None]:
    """The mean token entropy and what it was computed from, or Nones if the reply tells nothing of it."""
    if entropies := message.response_metadata.get("token_entropies"):
        return fmean(entropies), "vocabulary"
    try:
        tokens = _answer_tokens(message.response_metadata["logprobs"]["content"])
        estimates = [entropy for token in tokens if (entropy := _top_entropy(token["top_logprobs"])) is not None]
    except (KeyError, TypeError, ValueError, OverflowError):  # Servers leave logprobs out in many ways.
        return None, None
    return (fmean(estimates), "logprobs") if estimates else (None, None)


def sample_entropy(values: Sequence[Any], unusable: int) -> float:
    """The entropy of repeated answers. Each unusable reply counts as an answer of its own."""
    counts = [*Counter(map(repr, values)).values(), *[1] * unusable]
    return _entropy(count / sum(counts) for count in counts)


def _answer_tokens(tokens: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that spell the answer. Thinking and the JSON's opening say nothing of how sure the answer is."""
    texts = [token["token"] for token in tokens]
    start = max((mark.end() for mark in _BEFORE_ANSWER.finditer("".join(texts))), default=0)
    return [token for token, end in zip(tokens, accumulate(map(len, texts)), strict=True) if end > start]


def _top_entropy(top: list[dict[str, Any]] | None) -> float | None:
    """A lower bound: all the tokens outside the top ones count as one. None if they are no distribution."""
    chances = [math.exp(entry["logprob"]) for entry in top or ()]
    # One entry shows no spread, and llama.cpp with a draft model gives every entry a logprob of 0.
    if len(chances) < 2 or not 0 < sum(chances) <= 1 + _ROUNDING:
        return None
    return _entropy([*chances, 1 - sum(chances)])


def _entropy(chances: Iterable[float]) -> float:
    return max(0.0, -sum(chance * math.log(chance) for chance in chances if chance > 0))
