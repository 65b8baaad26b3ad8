"""A table's cells by column: as they were written, as labels, and as numbers. What is in doubt is refused."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import show
from som_agents.logs.numerals import StoredNumber, read_numeral
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.history import Column, Floats, Indices, codes, joined, label_key
from som_agents.opponents.learned.learned import Columns

Source: TypeAlias = str | Path | pd.DataFrame | Sequence[Mapping[str, Any]]
Mark = Literal[".", ","]

MOST_BYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 200_000_000, 500_000, 100, 10_000_000

_GAPS = {"", "n/a", "#n/a", "nan", "null", "<na>", "#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!"}
_NO_NUMBER = {*_GAPS, "nat", "na", "n.a.", "none", "-", "--", "–", "—", "?", ".", "\\n"}
_FLAGS = {"yes": 1, "true": 1, "1": 1, "1.0": 1, "no": 0, "false": 0, "0": 0, "0.0": 0}
_SCALES = {"%", "k", "m", "mn", "mio", "bn", "b", "thousand", "million"}


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Column]
    """By `name_key`."""
    rows: Indices
    """Each row's line in its file, or its position in a DataFrame. The actions of one wide row share its number."""
    titles: Mapping[str, str]
    """How the header writes each column's name."""
    separator: str = ""
    decimal: str | None = None
    unobserved: frozenset[str] = frozenset()
    """Columns that are no observations: an export's bookkeeping, and what is known only after the action."""
    _texts: dict[str, list[str]] = field(default_factory=dict, init=False)
    _labels: dict[str, Column] = field(default_factory=dict, init=False)

    def texts(self, name: str) -> list[str]:
        if name not in self._texts:
            self._texts[name] = list(map(text_of, self.columns[name].tolist()))
        return self._texts[name]

    def distinct(self, name: str) -> list[str]:
        return [text for text in dict.fromkeys(self.texts(name)) if text.casefold() not in _GAPS]

    def mapped(self, name: str, values: Mapping[str, float]) -> Floats:
        return np.array([values.get(text, np.nan) for text in self.texts(name)], dtype=float)

    def labels(self, name: str | None) -> Column:
        """Each cell's `label_key`, which is empty for a gap. With no column, all are."""
        if name is None:
            return np.full(len(self.rows), "", dtype=object)
        if name not in self._labels:
            keys = {text: label_key(_label(text)) for text in self.distinct(name)}
            self._labels[name] = np.array([keys.get(text, "") for text in self.texts(name)], dtype=object)
        return self._labels[name]

    def spellings(self, name: str) -> dict[str, str]:
        """The most common spelling of each of the `labels`."""
        found: dict[str, str] = {}
        for (key, text), _ in Counter(zip(self.labels(name), self.texts(name), strict=True)).most_common():
            found.setdefault(key, _label(text))
        return found

    def groups(self, *names: str | None) -> Indices:
        """A number for each combination of these columns' labels, in the order of their first rows."""
        return codes(joined(*(codes(self.labels(name)) for name in names)))

    def holds_numbers(self, name: str, *, flags: bool = True) -> bool:
        """Whether most of a column is numbers, or else all of it yes and no. The rest are then mistakes."""
        texts = [text for text in self.texts(name) if text.casefold() not in _NO_NUMBER]
        if not texts or (flags and all(text.casefold() in _FLAGS for text in texts)):
            return True
        sample = texts[:: len(texts) // 1000 + 1]
        units = Counter(numeral.unit for numeral in map(read_numeral, sample) if numeral.values)
        # Labels such as "3rd" and "4b" begin with a digit too, but do not agree on what follows.
        worded = [units.pop(unit) for unit in list(units) if unit.isalpha()]
        return 2 * (units.total() + max(worded, default=0)) > len(sample)

    def numbers(self, name: str, remedy: str = "") -> Floats:
        """`remedy` says what else to do about a cell that is no number."""
        found = {text: read_numeral(text) for text in self.distinct(name) if text.casefold() not in _NO_NUMBER}
        if all(text.casefold() in _FLAGS for text in found):
            return self.mapped(name, {text: _FLAGS[text.casefold()] for text in found})
        # A currency may be left out in some rows, but a scale may not.
        is_scaled = any(unit in _SCALES for _, unit in found.values())
        first = next((text for text, (_, unit) in found.items() if unit or is_scaled), "")
        values, mark = {}, self.decimal
        for text, (readings, unit) in found.items():
            if not readings:
                raise self.bad_cell(name, text, f"which is not a number. Correct it{remedy}.")
            if (unit or is_scaled) and unit != found[first].unit:
                raise self.bad_cell(name, text, f"but another row has {first!r}. Use one unit in a column.")
            if not mark and len(set(readings.values())) > 1 and not (mark := self._likely_mark(name, text)):
                ways = " or ".join(f"{value:.12g}" for value in readings.values())
                raise self.bad_cell(name, text, f"which may be {ways}. Give the decimal mark with --decimal.")
            values[text] = readings.get(mark or "", min(readings.values()))
            if abs(values[text]) > 1e30:
                raise self.bad_cell(name, text, "which is beyond the limit of 1e30.")
        return self.mapped(name, values)

    def _likely_mark(self, name: str, text: str) -> str | None:
        """For "1,234": the mark of its column, or else of all columns, or else that of its separator or currency."""
        for names in ([name], filter(self.holds_numbers, self.columns)):
            numerals = (read_numeral(each) for other in names for each in self.distinct(other))
            if len(marks := {mark for values, _ in numerals if len(values) == 1 for mark in values}) == 1:
                return marks.pop()
        unit = read_numeral(text).unit
        is_point = "." in text and self.separator != ";" and unit != "€"
        return "." if is_point or self.separator == "," or unit in ("$", "£") else None

    def title(self, name: str) -> str:
        return self.titles.get(name, name)

    def take(self, indices: Indices) -> "Table":
        """These rows, in this order. One may be taken many times."""
        require_size(self.name, len(indices), len(self.columns))
        columns = {key: cells[indices] for key, cells in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[indices])

    def without(self, names: Iterable[str]) -> "Table":
        dropped = set(names)
        return replace(self, columns={key: cells for key, cells in self.columns.items() if key not in dropped})

    def with_columns(self, columns: Mapping[str, Iterable[Any]]) -> "Table":
        return replace(self, columns=self.columns | {key: np.fromiter(cells, object) for key, cells in columns.items()})

    def place(self, indices: Any) -> str:
        """The first few of these rows, by the numbers that the user knows them by."""
        rows = dict.fromkeys(self.rows[indices].tolist())
        return f"{self.name}, row{'s' * (len(rows) > 1)} {some(rows, 3)}"

    def fault(self, index: Any, cause: str) -> BadInput:
        return BadInput(f"{self.place([index])}: {cause}")

    def bad_cell(self, name: str, text: str, cause: str) -> BadInput:
        return self.fault(self.texts(name).index(text), f"{name} is {text[:60]!r}, {cause}")

    def require(self, names: Iterable[str], advice: str = "") -> None:
        for name in (name for name in names if name not in self.columns):
            known = [key[:40] for key in list(self.columns)[:MOST_COLUMNS]]
            raise BadInput(f"{self.name}: {unknown('column', name, known)} {advice}".strip())


def text_of(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip().rstrip("\0")
    if isinstance(cell, bool | np.bool_):
        return show(bool(cell))
    if isinstance(cell, float | Real):
        return StoredNumber(cell) if cell == cell else ""
    return "" if cell is None or cell is pd.NaT else show(cell)


def _label(text: str) -> str:
    """A spreadsheet turns the id 12 into 12.0, or 1.2E+01."""
    if re.fullmatch(r"-?\d+[.,]0{1,2}|-?\d[.,]\d+[eE][-+]\d\d?", text):
        value = float(text.replace(",", "."))
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else text
    return " ".join(text.split())


def some(names: Iterable[Any], most: int = 8) -> str:
    names = list(names)
    return ", ".join(str(name)[:40] for name in names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def names_in(columns: Columns) -> list[str]:
    return [name for name in (columns["actor"], columns["action"], columns["episode"], columns["round"]) if name]


def listed(name: str) -> list[str]:
    """The columns in a name such as "Aldo, Brix"."""
    return [key for key in map(name_key, name.split(",")) if key] or [name]


def require_size(name: str, rows: int, columns: int) -> None:
    if rows > MOST_ROWS or rows * columns > MOST_CELLS:
        raise BadInput(f"{name} is too large. A log may have {MOST_ROWS:,} rows and {MOST_CELLS:,} cells.")
