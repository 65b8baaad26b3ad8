"""How values are written in a table, so that the first tokens of one say what it will be."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from som_agents.games.spaces import Space, is_number, show
from som_agents.llm.continuation import Chances
from som_agents.opponents.contract import Forecast
from som_agents.opponents.fields import family_of
from som_agents.opponents.mixing import chances_of
from som_agents.opponents.numbers import nearest

_MOST_CHARS, _MOST_DIGITS, _DIGITS_KEPT, _LONG = 40, 15, 5, 1000
_TRUST_IN_A_LEAP, _TAIL, _UNREAD = 0.1, 0.05, 0.01
_NOT_PLAIN = re.compile(r"[^\w.+\-/:%$']+")


def cell(value: Any) -> str:
    """Plain words only, so that no text can end a cell or a row, or spell a control token such as <|im_end|>."""
    return _NOT_PLAIN.sub(" ", show(value)[:_MOST_CHARS]).strip() or "none"


class Digits:
    """Numbers of one width, as 007.50 or -012, so that each digit narrows the range."""

    def __init__(self, legal: Space, seen: Sequence[float]) -> None:
        self.legal, largest = legal, max(map(abs, seen))
        # There is room for twice the largest so far. A wider range would only add zeros.
        width = len(str(int(max(largest, min(2 * largest, max(-legal["min"], legal["max"]))))))
        written = max(len(f"{number:.12f}".rstrip("0").partition(".")[2]) for number in map(float, map(show, seen)))
        self._decimals = min(written, max(2, _DIGITS_KEPT - 1 - math.floor(math.log10(largest or 1))))
        # After a space, since a comma and a minus sign would be joined into one token.
        self._sign = " +" if min(legal["min"], *seen) < 0 else ""
        self.shape = self._sign + "0" * width + ("." + "0" * self._decimals) * bool(self._decimals)
        self._seen, self._room = sorted(set(map(self.write, seen))), 2 * largest

    def write(self, value: float) -> str:
        digits = f"{abs(value):0{len(self.shape) - len(self._sign)}.{self._decimals}f}"
        return f"{' -' if value < 0 else self._sign}{digits}"

    def beside(self, value: Any) -> str:
        """Another cell. A long number gets the same width, or a model that copies its digits would be off tenfold."""
        is_long = is_number(value) and abs(value) >= _LONG and len(self.write(value)) == len(self.shape)
        return self.write(value) if is_long else cell(value)

    def follow(self, text: str) -> tuple[str, bool] | None:
        if not self.shape.startswith(re.sub("[1-9]", "0", text).replace("-", "+")):
            return None
        return text + "." * self.shape[len(text) :].startswith("."), len(text) == len(self.shape)

    def values(self, stem: str) -> list[Any]:
        """Those seen in the range that it leaves, or else its middle. What lies beyond a legal limit falls on it."""
        middle = stem + self.shape[len(stem) :].replace("0", "5", 1)
        numbers = map(float, [text for text in self._seen if text.startswith(stem)] or [middle])
        return [nearest(number, self.legal) for number in numbers]

    def forecast(self, found: Chances) -> Forecast:
        """A small model's tails are too heavy, so they are cut as in nucleus sampling."""
        values, places = np.unique([value for value, _ in found], return_inverse=True)
        chances = np.bincount(places, [chance for _, chance in found])
        chances[np.abs(values) > self._room] *= _TRUST_IN_A_LEAP
        kept = np.diff(np.clip(chances.cumsum() / chances.sum(), _TAIL, 1 - _TAIL), prepend=_TAIL)
        return Forecast(values[kept > 0], kept[kept > 0].tolist())


class Words:
    """Options by their names. They are numbered where names are alike, or may be split into tokens of single bytes."""

    def __init__(self, legal: Space) -> None:
        self.legal, names = legal, list(map(cell, legal["options"]))
        if len(set(names)) < len(names) or not all(map(str.isascii, names)):
            names = [f"{number} {name}" for number, name in enumerate(names, 1)]
        self.options = {f" {name}\n": option for name, option in zip(names, legal["options"], strict=True)}

    def write(self, value: Any) -> str:
        return next((name[:-1] for name, option in self.options.items() if option == value), f" {cell(value)}")

    def beside(self, value: Any) -> str:
        return cell(value)

    def follow(self, text: str) -> tuple[str, bool] | None:
        names = [name for name in self.options if name.startswith(text) or text.startswith(name)]
        return None if not names else (names[0], True) if len(names) == 1 else (text, False)

    def values(self, stem: str) -> list[Any]:
        return [option for name, option in self.options.items() if name.startswith(stem)]

    def forecast(self, found: Chances) -> Forecast:
        """No option is ruled out, since only the likeliest tokens are read."""
        chances = chances_of(Forecast(*zip(*found, strict=True)), self.legal["options"])
        return Forecast(self.legal["options"], [chance + _UNREAD / len(chances) for chance in chances])


def spelling_of(legal: Space, seen: Sequence[Any]) -> Digits | Words | None:
    """None for values that no table can hold."""
    if family_of(legal) == "choice":
        return Words(legal)
    if family_of(legal) != "number" or not all(map(is_number, seen)):
        return None
    digits = Digits(legal, seen)
    return digits if digits.shape.count("0") <= _MOST_DIGITS else None
