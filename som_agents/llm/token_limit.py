"""Finds a limit on a reply's length that leaves the model room to finish, and that the server accepts."""

from som_agents.llm.faults import Fault

GROWTH, MOST_GROWTH = 4, 16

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
    """The limit for one question, or 0. It stays above those that proved too low, and below those that were refused."""

    def __init__(self, start: int, highest: int) -> None:
        self.value, self._highest = start, highest
        self._too_low = self.refused = 0

    def grow(self) -> bool:
        """False if there is no more room to give."""
        higher = min(self.value * GROWTH, self._highest)
        if 0 < self.refused <= higher:
            higher = (self.value + self.refused) // 2
        self._too_low = self.value
        return self._move(higher, above=self.value)

    def adapt(self, fault: Fault, prompt_tokens: int, *, is_explained: bool) -> bool | None:
        """Whether another limit is worth a try, or None if the error is not about the limit's size."""
        if not self.value or fault.kind not in ("too long", "rejected"):
            return None
        if fault.kind == "too long":
            # A server that counts the limit in may name only the total.
            is_named = self.value in fault.numbers or prompt_tokens < self.value < max(fault.numbers, default=0)
            counts_reply = bool(self._too_low or is_named or fault.find(_ABOUT_REPLY))
            return counts_reply and self._shrink([size - prompt_tokens for size in fault.numbers], _MARGIN)
        is_about_limit = fault.find(_ABOUT_REPLY) and fault.find("tokens?|predict|length")
        if is_about_limit and fault.find(_TOO_LOW):
            return self.grow()
        # The limit may be all that has changed since a request that the server took.
        is_suspect = self._too_low and fault.status in (400, 422) and not is_explained
        return self._shrink(fault.numbers, 1) if is_suspect or (is_about_limit and fault.find(_TOO_HIGH)) else None

    def _shrink(self, named: list[int], margin: float) -> bool:
        """To what the error's own figures allow, or else half way."""
        self.refused, lowest = self.value, max(self._too_low, _SHORTEST)
        fitting = [int(size * margin) for size in named if lowest < size * margin and size < self.value]
        return self._move(min(fitting, default=(self._too_low + self.value) // 2), above=lowest)

    def _move(self, value: int, above: int) -> bool:
        if is_worth_a_try := value * _MARGIN > above:
            self.value = value
        return is_worth_a_try
