"""Turns a table's columns into numbers, labels and times. What could be read in two ways is refused."""

import datetime as dt
import numbers
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from som_agents.games.spaces import show
from som_agents.graphs.forecasting.tabular.history import Column, Floats, label_key
from som_agents.logs.numerals import Mark, Numeral, decimal_mark, read_numeral
from som_agents.logs.tables import Table

_GAPS = {"", "n/a", "#n/a", "nan", "null", "<na>", "#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!"}
_GAPS_AMONG_NUMBERS = {*_GAPS, "nat", "na", "n.a.", "none", "-", "--", "–", "—", "?", "."}
_FLAGS = {"yes": 1.0, "no": 0.0}
_LARGEST = 1e30
_DAY_MONTH_YEAR = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d{2})\b(.*)")
_EPOCH = dt.datetime(1970, 1, 1)


class Cells:
    """The columns of a table. Each different cell of a column is read once."""

    def __init__(self, table: Table, decimal: Mark | None) -> None:
        self.table, self._decimal = table, decimal
        self._texts = {name: [_text(cell) for cell in cells] for name, cells in table.columns.items()}
        self._plain = {name: _plain_numbers(texts, decimal) for name, texts in self._texts.items()}
        self._numerals: dict[str, dict[str, Numeral | None]] = {}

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
                    raise self._fault(name, text, f"which is not a number. Correct it{remedy}.")
                values[text] = _FLAGS[label_key(text)]
                continue
            chosen = (mark or self._usual_mark(text, numeral)) if numeral.is_ambiguous else next(iter(numeral.values))
            if chosen is None:
                readings = " or ".join(f"{value:.12g}" for value in numeral.values.values())
                raise self._fault(name, text, f"which may be {readings}. Give the decimal mark with --decimal.")
            if not abs(numeral.values[chosen]) <= _LARGEST:
                raise self._fault(name, text, f"which is beyond the limit of {_LARGEST:.0e}.")
            values[text] = numeral.values[chosen]
        return np.array([values.get(text, np.nan) for text in self._texts[name]])

    def labels(self, name: str) -> tuple[Column, dict[str, str]]:
        """The keys of a column's labels, and the most common spelling of each."""
        keys: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for text, _ in Counter(self._texts[name]).most_common():
            shown = _label(text)
            keys[text] = "" if label_key(shown) in _GAPS else label_key(shown)
            spellings.setdefault(keys[text], shown)
        return np.array([keys[text] for text in self._texts[name]], dtype=object), spellings

    def times(self, name: str) -> Floats | None:
        """A column of dates, times of day, or labels such as "Week 3", as numbers in the same order."""
        texts = dict.fromkeys(text for text in self._texts[name] if text.casefold() not in _GAPS)
        counted = [re.fullmatch(r"(\D*?)(\d{1,15})(\D*)", text.casefold()) for text in texts]
        if all(counted) and len({(found[1].strip(), found[3]) for found in counted if found}) == 1:
            values = {text: float(found[2]) for text, found in zip(texts, counted, strict=True) if found}
        else:
            day_first = self._is_day_first(name, list(texts))
            moments = {text: _moment(text, day_first) for text in texts}
            values = {text: moment for text, moment in moments.items() if moment is not None}
            if 2 * len(values) <= len(texts):
                return None
            for text in (text for text in texts if text not in values):
                raise self._fault(name, text, "which is not a date or a time, as the others are.")
        return np.array([values.get(text, np.nan) for text in self._texts[name]])

    def _is_day_first(self, name: str, texts: Sequence[str]) -> bool:
        dates = [found for text in texts if (found := _DAY_MONTH_YEAR.fullmatch(text))]
        if not dates or any(int(date[3]) > 12 for date in dates):
            return False
        if any(int(date[1]) > 12 or date[2] == "." for date in dates):
            return True
        # Only the order of the rounds matters, so the question is moot if both readings give the same one.
        if len({tuple(sorted(texts, key=lambda t: _moment(t, first) or 0)) for first in (True, False)}) > 1:
            text = next((date for date in dates if int(date[1]) != int(date[3])), dates[0])[0]
            raise self._fault(name, text, "where the day or the month may come first. Write dates as 2024-12-31.")
        return True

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
            raise self._fault(name, text, f"but another row has {first!r}. Use one unit in a column.")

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

    def _fault(self, name: str, text: str, cause: str) -> Exception:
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
    if re.fullmatch(r"-?\d+[.,]0{1,2}|-?\d[.,]\d+[eE][-+]\d\d?", text):
        value = float(text.replace(",", "."))
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else text
    return " ".join(text.split())


def _moment(text: str, day_first: bool) -> float | None:
    """Seconds since 1970, in UTC if the text has a zone."""
    try:
        moment = dt.datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        if quarter := re.fullmatch(r"(?i)(\d{4})[- ]?q([1-4])|q([1-4])[- /]?(\d{4})", text):
            text = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3])}"
        if len(re.findall(r"\d+|[^\W\d]{3,}", text)) < 2 or not re.search(r"\d", text) or len(text) > 60:
            return None
        try:
            moment = parser.parse(text, default=_EPOCH, dayfirst=day_first and bool(_DAY_MONTH_YEAR.fullmatch(text)))
        except (ValueError, OverflowError):
            return None
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
