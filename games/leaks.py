"""Looks for a secret of one seat in the view of another, by comparing many deals.

Each word of a view has a place. A place holds a secret if it is in a seat's opening private part, changes
from deal to deal, and is not the same for every seat. It leaks if, in all deals, a place in a rival's view
holds the same word, or a public place follows it one for one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from som_agents.games.spaces import show
from som_agents.games.view import View

Place = tuple[str, int]
Column = tuple[str | None, ...]
Views = Mapping[str, View]
"""Every seat's view at one moment."""

DEALS = 48
# With fewer deals, or a secret that is nearly always the same, two places could agree by luck.
_FEWEST_DEALS, _MOST_COMMON = 32, 0.7
_WORD = re.compile(r"\d+\.\d+|[^\W_]+")


def find_leak(deals: Sequence[Sequence[Views]]) -> str | None:
    """Where a secret shows, in words. Each deal lists its moments, from the opening to before its end."""
    openings = [deal[0] for deal in deals]
    private = {player: _columns([views[player]["private"] for views in openings]) for player in openings[0]}
    for moment in range(max(map(len, deals))):
        for owner, places in private.items():
            # Once its owner's notes have changed, a secret may have been shown by the rules.
            notes = {n: deal[moment][owner]["private"] for n, deal in enumerate(deals) if moment < len(deal)}
            held = [n for n in notes if notes[n] == openings[n][owner]["private"]]
            secrets = [
                tuple(column[n] for n in held)
                for place, column in places.items()
                if len(held) >= _FEWEST_DEALS and any(other.get(place) != column for other in private.values())
            ]
            secrets = [secret for secret in secrets if max(Counter(secret).values()) <= _MOST_COMMON * len(held)]
            for rival in [player for player in private if player != owner and secrets]:
                if where := _shown(secrets, [deals[n][moment][rival] for n in held]):
                    return f"{where} in the view of {rival} gives away the private part of {owner}"
    return None


def _shown(secrets: list[Column], views: list[View]) -> str | None:
    words = set(secrets)
    patterns = {_pattern(secret) for secret in secrets if len(set(secret)) <= len(secret) / 3}
    for (path, _), column in _columns(views).items():
        # A seat's own secret may follow a rival's, as when two roles are dealt to two players.
        if column in words or (not path.startswith("private") and _pattern(column) in patterns):
            return path
    return None


def _pattern(column: Column) -> tuple[int, ...]:
    return tuple(map(column.index, column))


def _columns(values: Sequence[Any]) -> dict[Place, Column]:
    columns: dict[Place, list[str | None]] = defaultdict(lambda: [None] * len(values))
    for deal, value in enumerate(values):
        for place, word in _words(value, ""):
            columns[place][deal] = word
    return {place: tuple(column) for place, column in columns.items() if len(set(column)) > 1}


def _words(value: Any, path: str) -> Iterator[tuple[Place, str]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            # A player may give its own secret away by a move.
            if not (key == "action" and path.startswith("history")):
                yield from _words(part, f"{path}.{key}" if path else str(key))
        return
    words = [show(float(word)) if "." in word else word.casefold() for word in _WORD.findall(show(value))]
    for index, word in enumerate(words):
        # Counted from both ends, since what comes before a word or after it may vary in length.
        yield (path, index), word
        yield (path, index - len(words)), word
