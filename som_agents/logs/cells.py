"""Turns a table's columns into numbers and labels. What could be read in two ways is refused."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from som_agents.games.spaces import show
from som_agents.logs.numerals import Mark, Numeral, decimal_mark, read_numeral
from som_agents.logs.tables import Table
from som_agents.opponents.learned.history import Column, Floats, label_key

_GAPS = {"", "n/a", "#n/a", "nan", "null", "<na>", "#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!"}
_GAPS_AMONG_NUMBERS = {*_GAPS, "nat", "na", "n.a.", "none", "-", "--", "–", "—", "?", "."}
_FLAGS = {"yes": 1.0, "no": 0.0}
_LARGEST = 1e30


class Cells:
    """The columns of a table. Each different cell of a column is read once."""

    def __init__(self, table: Table, decimal: Mark | None) -> None:
        self.table, self._decimal = table, decimal
        self._texts = {name: [_text(cell) for cell in cells] for name, cells in table.columns.items()}
        self._plain = {name: _plain_numbers(texts, decimal) for name, texts in self._texts.items()}
        self._numerals: dict[str, dict[str, Numeral | None]] = {}
        self._labels: dict[str, tuple[Column, dict[str, str]]] = {}

    def is_numeric(self, name: str, *, flags: bool = True) -> bool:
        """Whether most of a column is numbers, or else all of it yes and no. The rest are then mistakes."""
        if self._plain[name]:
            return True
        counts, numerals = Counter(self._texts[name]), self._numerals_of(name)
        if (flags or not numerals) and all(label_key(text) in _FLAGS for text in numerals):
            return True
        units: Counter[str] = Counter()
        for text, numeral in numerals.items():
            # Labels such as "3rd" and "4b" begin with a digit too, but do not agree on what follows.
            units[numeral.unit * numeral.unit.isalpha() if numeral else "no number"] += counts[text]
        others = units.pop("no number", 0)
        return 2 * (units.pop("", 0) + max(units.values(), default=0)) > others + sum(
            counts[text] for text, numeral in numerals.items() if numeral
        )

    def numbers(self, name: str, remedy: str) -> Floats:
        """`remedy` says what else to do about a cell that is no number."""
        if plain := self._plain[name]:
            return plain[0]
        numerals, values = self._numerals_of(name), {}
        readable = [numeral for numeral in numerals.values() if numeral]
        self._require_one_unit(name)
        mark = self._decimal or decimal_mark(readable)
        for text, numeral in numerals.items():
            if not numeral:
                if label_key(text) not in _FLAGS or (readable and {*(n.values.get(".") for n in readable)} - {0, 1}):
                    raise self.fault(name, text, f"which is not a number. Correct it{remedy}.")
                values[text] = _FLAGS[label_key(text)]
                continue
            chosen = (mark or self._usual_mark(text, numeral)) if numeral.is_ambiguous else next(iter(numeral.values))
            if chosen is None:
                readings = " or ".join(f"{value:.12g}" for value in numeral.values.values())
                raise self.fault(name, text, f"which may be {readings}. Give the decimal mark with --decimal.")
            if not abs(numeral.values[chosen]) <= _LARGEST:
                raise self.fault(name, text, f"which is beyond the limit of {_LARGEST:.0e}.")
            values[text] = numeral.values[chosen]
        return self.mapped(name, values)

    def labels(self, name: str) -> tuple[Column, dict[str, str]]:
        """The keys of a column's labels, and the most common spelling of each."""
        if name not in self._labels:
            self._labels[name] = self._read_labels(name)
        return self._labels[name]

    def _read_labels(self, name: str) -> tuple[Column, dict[str, str]]:
        keys: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for text, _ in Counter(self._texts[name]).most_common():
            shown = _label(text)
            keys[text] = "" if (key := label_key(shown)) in _GAPS else key
            spellings.setdefault(keys[text], shown)
        return np.array([keys[text] for text in self._texts[name]], dtype=object), spellings

    def is_plain(self, name: str) -> bool:
        """Whether a column holds nothing but bare numbers."""
        return bool(self._plain[name])

    def texts(self, name: str) -> list[str]:
        return self._texts[name]

    def distinct(self, name: str) -> list[str]:
        """The different cells of a column that are no gaps, in the order of their first rows."""
        return [text for text in dict.fromkeys(self._texts[name]) if text.casefold() not in _GAPS]

    def mapped(self, name: str, values: Mapping[str, float]) -> Floats:
        return np.array([values.get(text, np.nan) for text in self._texts[name]], dtype=float)

    def without(self, indices: Iterable[int]) -> "Cells":
        return Cells(self.table.take(sorted(set(range(len(self.table.rows))) - set(indices))), self._decimal)

    def _numerals_of(self, name: str) -> dict[str, Numeral | None]:
        if name not in self._numerals:
            texts = dict.fromkeys(self._texts[name])
            self._numerals[name] = {t: _numeral(t) for t in texts if t.casefold() not in _GAPS_AMONG_NUMBERS}
        return self._numerals[name]

    def _require_one_unit(self, name: str) -> None:
        numerals = {text: numeral for text, numeral in self._numerals_of(name).items() if numeral}
        is_scaled = any(numeral.is_scaled for numeral in numerals.values())
        units = {text: numeral.unit for text, numeral in numerals.items() if numeral.unit or is_scaled}
        first = next(iter(units), "")
        for text in (text for text, unit in units.items() if unit != units[first]):
            raise self.fault(name, text, f"but another row has {first!r}. Use one unit in a column.")

    def _usual_mark(self, text: str, numeral: Numeral) -> Mark | None:
        """For "1,234" in a column that does not settle it: what the rest of the file says."""
        if self._mark_of_file:
            return self._mark_of_file
        is_english = self.table.separator == "," or numeral.unit in ("$", "£")
        return "." if is_english or ("." in text and self.table.separator != ";" and numeral.unit != "€") else None

    @cached_property
    def _mark_of_file(self) -> Mark | None:
        messy = (name for name in self._texts if not self._plain[name] and self.is_numeric(name, flags=False))
        marks = {decimal_mark(filter(None, self._numerals_of(name).values())) for name in messy}
        marks = (marks | {plain[1] for plain in self._plain.values() if plain}) - {None}
        return marks.pop() if len(marks) == 1 else None

    def fault(self, name: str, text: str, cause: str) -> Exception:
        return self.table.fault(self._texts[name].index(text), f"{name} is {text[:60]!r}, {cause}")


class _Stored(str):
    """The text of a cell that was stored as a number, so that no decimal mark is in doubt."""

    __slots__ = ()


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if type(cell) in (float, int):
        return _Stored(cell) if cell == cell else ""
    if isinstance(cell, bool | np.bool_):
        return show(bool(cell))
    if isinstance(cell, numbers.Number):
        return _Stored(cell) if cell == cell else ""
    return "" if cell is None else show(cell)


def _plain_numbers(texts: Sequence[str], decimal: Mark | None) -> tuple[Floats, Mark | None] | None:
    """The quick way for a column of bare numbers that can be read in one way only: its values, and its mark."""
    joined = "\n".join(texts)
    mark: Mark | None = "." if "." in joined else "," if "," in joined else None
    if not joined.strip() or re.search(r"[^-0-9.,e\n]", joined) or (mark and decimal not in (None, mark)):
        return None
    if mark and not re.search(rf"(?m)[{mark}](\d\d?$|\d{{4}})|^-?(0|\d{{4,}})[{mark}]", joined):
        return None
    try:
        values = np.array([float(text.replace(mark or ".", ".") or "nan") for text in texts])
    except ValueError:
        return None
    return None if (np.abs(values) > _LARGEST).any() else (values, mark)


def _numeral(text: str) -> Numeral | None:
    if isinstance(text, _Stored) or (text.isascii() and text.isdigit()):
        return Numeral({".": float(text), ",": float(text)}, "")
    return read_numeral(text)


def _label(text: str) -> str:
    """A spreadsheet turns the id 12 into 12.0, or 1.2E+01."""
    if text[-1:].isdigit() and re.fullmatch(r"-?\d+[.,]0{1,2}|-?\d[.,]\d+[eE][-+]\d\d?", text):
        value = float(text.replace(",", "."))
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else text
    return " ".join(text.split())
