"""How unsure a model was of a reply, in nats (Entropy-Guided In-Context Learning, Equations 19 and 20)."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

from langchain_core.messages import AIMessage

_BEFORE_ANSWER = re.compile(r"""\banswer["'*]*\s*:|</think>|\[/think\]|final<\|message\|>""", re.I)
_ANSWER = re.compile(r"""[\s*]*(?:"(?:[^"\\]|\\.)*"|[{\[].*|[^\n]*)""", re.S)
_LAYOUT = re.compile(r"""[\s"'`*(){}\[\],:]""")
_LONGEST_BARE_ANSWER = 40
_ROUNDING = 0.02


def reply_entropy(message: AIMessage) -> dict[str, Any]:
    """The fields of a `Reply` that tell how unsure its move was. There are none if the reply tells nothing of it.

    A local model gives the paper's mean over the tokens that it chose, since its grammar writes the punctuation.
    An API's tokens are mostly punctuation, of which it is sure, so there the entropies add up to that of the move.
    """
    if entropies := message.response_metadata.get("token_entropies"):
        legal = message.response_metadata.get("legal_entropy")
        return {"entropy": fmean(entropies), "entropy_source": "vocabulary", "legal_entropy": legal}
    try:
        logprobs = message.response_metadata["logprobs"]
        tokens = _answer_tokens(logprobs if isinstance(logprobs, list) else logprobs["content"])  # Ollama's is a list.
        tops = [[token["token"], _alternatives(token["top_logprobs"])] for token in tokens]
        estimates = [_top_entropy(alternatives) for _, alternatives in tops if alternatives]
    except (KeyError, TypeError, ValueError, OverflowError):  # Servers leave logprobs out in many ways.
        return {}
    return {"entropy": sum(estimates), "entropy_source": "logprobs", "top_tokens": tops} if estimates else {}


def sample_entropy(values: Sequence[Any], unusable: int) -> float:
    """The entropy of repeated answers. Each unusable reply counts as an answer of its own."""
    counts = [*Counter(map(repr, values)).values(), *[1] * unusable]
    return _entropy(count / sum(counts) for count in counts)


def _answer_tokens(tokens: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that spell the answer, or none if it is lost in prose. The words around it say nothing of the move."""
    texts = [token["token"] for token in tokens]
    text = "".join(texts)
    start = max((mark.end() for mark in _BEFORE_ANSWER.finditer(text)), default=0)
    answer = _ANSWER.match(text, start)
    if not answer or (len(answer[0]) > _LONGEST_BARE_ANSWER and answer[0].lstrip()[:1] not in '"{['):
        return []
    ends = accumulate(map(len, texts))
    # The token just past the answer counts: ending "4" was a choice against "42".
    return [t for t, end in zip(tokens, ends, strict=True) if start < end <= answer.end() + len(t["token"])]


def _alternatives(top: list[dict[str, Any]] | None) -> list[list[Any]] | None:
    """Each top token with its chance, or None if they are no distribution."""
    pairs = [[entry["token"], math.exp(entry["logprob"])] for entry in top or ()]
    # One entry shows no spread, and llama.cpp with a draft model gives every entry a logprob of 0.
    return pairs if len(pairs) > 1 and 0 < sum(chance for _, chance in pairs) <= 1 + _ROUNDING else None


def _top_entropy(alternatives: list[list[Any]]) -> float:
    """A lower bound: all the tokens outside the top ones count as one."""
    # Tokens that differ only in layout, such as `"(` and ` "`, lead to the same move. Parts of characters print alike.
    texts = [text for text, _ in alternatives]
    by_meaning: defaultdict[object, float] = defaultdict(float)
    for index, (text, chance) in enumerate(alternatives):
        by_meaning[index if texts.count(text) > 1 else _LAYOUT.sub("", text)] += chance
    return _entropy([*by_meaning.values(), 1 - sum(by_meaning.values())])


def _entropy(chances: Iterable[float]) -> float:
    return max(0.0, -sum(chance * math.log(chance) for chance in chances if chance > 0))
