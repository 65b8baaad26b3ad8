"""Guesses a reply's next tokens from text that was seen before, for speculative decoding."""

from collections import OrderedDict

CONTEXTS = (6, 3, 2, 1)
MAX_ENTRIES = 200_000


class Drafts:
    """Remembers which token last followed each few. Reasoning quotes its prompt, and resembles earlier replies."""

    def __init__(self) -> None:
        self._followers: OrderedDict[int, int] = OrderedDict()

    def learn(self, tokens: list[int], start: int) -> None:
        """Takes in the tokens from `start` on."""
        for position in range(max(start, 1), len(tokens)):
            for length in CONTEXTS:
                key = hash(tuple(tokens[max(position - length, 0) : position]))
                self._followers[key] = tokens[position]
                self._followers.move_to_end(key)
        while len(self._followers) > MAX_ENTRIES:
            self._followers.popitem(last=False)

    def guess(self, tokens: list[int], count: int) -> list[int]:
        text = tokens[-max(CONTEXTS) :]
        known = len(text)
        for _ in range(count):
            followers = (self._followers.get(hash(tuple(text[-length:]))) for length in CONTEXTS)
            token = next((token for token in followers if token is not None), None)
            if token is None:
                break
            text.append(token)
        return text[known:]
