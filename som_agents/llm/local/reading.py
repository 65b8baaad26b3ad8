"""Reads what a local model would write next after plain text, without drawing anything."""

import numpy as np
from langchain_core.exceptions import ContextOverflowError

from som_agents.llm.local.request import Reply, Request
from som_agents.llm.local.sampling import Logits
from som_agents.llm.local.vocabulary import Vocabulary

_LEAST_CHANCE = 1e-4


class Reading:
    """Takes the place of a `Generation` in a batch, and ends with the logits of its last token."""

    room = 1

    def __init__(self, request: Request, vocabulary: Vocabulary, context: int | None) -> None:
        self.request, self._vocabulary = request, vocabulary
        self.tokens = vocabulary.plain(request.text)
        self.prompt_length, self.cached_tokens = len(self.tokens), 0
        if context is not None and self.prompt_length > context:
            raise ContextOverflowError(f"{request.weights.model} holds {context} tokens, not {self.prompt_length}.")

    @property
    def done(self) -> bool:
        return self.request.future.done()

    def advance(self, logits: Logits, draft: list[int]) -> None:
        chances = np.exp(logits[0] - logits[0].max())
        chances /= chances.sum()
        likely = np.flatnonzero(chances >= _LEAST_CHANCE).tolist()
        found = [(self._vocabulary.text([token], constrained=True), float(chances[token])) for token in likely]
        self.request.answer(Reply("", "stop", self.prompt_length, self.cached_tokens, 1, [], found))
