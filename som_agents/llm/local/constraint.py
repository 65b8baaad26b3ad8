"""Holds a reply to a grammar, with llguidance."""

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from som_agents.core.errors import BadInput, SomError


class Constraint:
    def __init__(self, grammar: str, tokenizer: LLTokenizer, ban: str | None = None) -> None:
        """`ban` is a second grammar that narrows the choices which the first one leaves."""
        self._ban = Constraint(ban, tokenizer) if ban else None
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0)
        if self._matcher.is_error():
            raise BadInput(f"The schema or regex cannot be enforced: {self._matcher.get_error().strip()}")

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()

    def allowed(self) -> NDArray[np.bool_]:
        mask = np.frombuffer(self._matcher.compute_logit_bias(), dtype=np.uint8).astype(np.bool_)
        self._check()
        return mask & self._ban.allowed() if self._ban else mask

    def forced(self) -> list[int]:
        """The next tokens that leave the model no choice.

        llguidance holds back forced text that could merge with what follows, such as the quote that opens
        a string, so the model sees the token boundaries that it was trained on.
        """
        if tokens := self._matcher.compute_ff_tokens():
            return tokens
        allowed = np.flatnonzero(self.allowed())
        return [int(allowed[0])] if len(allowed) == 1 else []

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()
        if self._ban:
            self._ban.accept(token)

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().strip().partition("\n")[0]
            raise SomError(f"The schema or regex could not be followed: {reason}")
