"""Draws tokens from logits, with a generator for each reply."""

import numpy as np
from numpy.typing import NDArray

from som_agents.core.errors import SomError
from som_agents.llm.local.request import Options

Logits = NDArray[np.float32]


def entropy(logits: Logits) -> float:
    """In nats."""
    shifted = np.maximum(logits - logits.max(), -1e4)  # Keeps a logit of −inf from giving 0 × inf.
    weights = np.exp(shifted)
    total = weights.sum()
    return float(np.log(total) - (weights * shifted).sum() / total)


class Sampler:
    """Gumbel-max sampling: every token gets its own noise, and the best sum wins.

    Batching moves logits by rounding errors. Those change this draw only if the best two sums all but tie,
    whereas in a cumulative distribution they add up over the vocabulary and can reorder it.
    """

    def __init__(self, options: Options) -> None:
        self._temperature = options.temperature
        self._top_p = options.top_p
        self._random = np.random.default_rng(None if options.seed is None else options.seed % 2**128)

    def draw(self, logits: Logits, allowed: NDArray[np.bool_] | None) -> int:
        tokens = np.arange(len(logits)) if allowed is None else np.flatnonzero(allowed[: len(logits)])
        scores = logits[tokens].astype(np.float64)
        if not np.isfinite(scores.max()):
            raise SomError("The model's output is not a number. Its weights may be damaged.")
        if self._temperature == 0:
            return int(tokens[scores.argmax()])
        scores = (scores - scores.max()) / self._temperature
        noisy = scores - np.log(self._random.standard_exponential(len(scores)))
        weights = np.exp(scores)
        nucleus = self._top_p * weights.sum()
        while True:
            # Top-p without a sort: a winner outside the nucleus rules out all that are no likelier.
            winner = noisy.argmax()
            likelier = scores > scores[winner]
            if self._top_p == 1 or weights[likelier].sum() < nucleus:
                return int(tokens[winner])
            noisy[~likelier] = -np.inf
