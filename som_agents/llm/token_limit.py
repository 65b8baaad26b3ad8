"""Finds a limit on a reply's length that leaves the model room to finish, and that the server accepts."""

from som_agents.llm.faults import Fault

GROWTH = 4
MOST_GROWTH = 16

_SHORTEST = 128
_MARGIN = 0.95
_ABOUT_REPLY = r"max\w*[_ ]?tokens|num_predict|n_predict|(token|output|length) (limit|budget|cap)|completion|\boutput\b"
_TOO_LOW = (
    r"\b(raise|rais\w+|increas\w+|higher|larger|bigger)\b(?! than)|more (\w+ )?(tokens|room)|too (low|small|few)"
    r"|must be (greater|larger|at least)|not finish|ran out|exhausted|\breached"
)
_TOO_HIGH = (
    r"too (large|high|big|many)|at most|(less|more|larger|greater) than|exceed|\brange\b|maximum|[<>]|up to|between"
)


class TokenLimit:
    """The limit for one question. It stays above those that proved too low, and below those that were refused."""

    def __init__(self, start: int | None, highest: int) -> None:
        self.value = start
        self._highest = highest
        self._too_low = 0
        self.refused: int | None = None

    def grow(self) -> bool:
        """False if there is no more room to give."""
        if self.value is None:
            return False
        higher = min(self.value * GROWTH, self._highest)
        if self.refused is not None and higher >= self.refused:
            higher = (self.value + self.refused) // 2
        self._too_low = self.value
        return self._move_to(higher) if higher * _MARGIN > self.value else False

    def adapt(self, fault: Fault, prompt_tokens: int, *, is_explained: bool) -> bool | None:
        """Whether another limit is worth a try, or None if the error is not about the limit's size."""
        if self.value is None or not (fault.is_about_request or fault.is_too_long):
            return None
        if fault.is_too_long:
            counts_reply = self._too_low or self.value in fault.numbers() or fault.find(_ABOUT_REPLY)
            # A server that counts the limit in may name only the total.
            counts_reply = counts_reply or (self.value > prompt_tokens and max(fault.numbers(), default=0) > self.value)
            return bool(counts_reply) and self._shrink([size - prompt_tokens for size in fault.numbers()], _MARGIN)
        if fault.find(_ABOUT_REPLY) and fault.find("tokens?|predict|length"):
            if fault.find(_TOO_LOW):
                return self.grow()
            if fault.find(_TOO_HIGH):
                return self._shrink(fault.numbers(), 1)
        # The limit is all that has changed since a request that the server took.
        is_suspect = self._too_low and fault.status in (400, 422) and not is_explained
        return self._shrink(fault.numbers(), 1) if is_suspect else None

    def _shrink(self, named: list[int], margin: float) -> bool:
        """To what the error's own figures allow, or else half way."""
        assert self.value is not None
        self.refused, lowest = self.value, max(self._too_low, _SHORTEST)
        fitting = [size for size in named if lowest < size * margin and size < self.value]
        lower = int(min(fitting) * margin) if fitting else (self._too_low + self.value) // 2
        return self._move_to(lower) if lower * _MARGIN > lowest else False

    def _move_to(self, value: int) -> bool:
        self.value = value
        return True
