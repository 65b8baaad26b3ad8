"""Turns a table's columns into numbers and labels. What could be read in two ways is refused."""

import numbers
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from som_agents.games.spaces import show
from som_agents.logs.numerals import Mark, Numeral, read_numeral
from som_agents.logs.tables import Table, is_blank
from som_agents.opponents.learned.history import Column, Floats, Indices, label_key

_GAPS = {"", "n/a", "#n/a", "nan", "null", "<na>", "#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!"}
_GAPS_AMONG_NUMBERS = {*_GAPS, "nat", "na", "n.a.", "none", "-", "--", "–", "—", "?", ".", "\\n"}
_FLAGS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_SCALES = ["%", "k", "m", "mn", "mio", "bn", "b", "thousand", "million"]


class Cells:
    """The columns of a table. Each different cell of a column is read once."""

    def __init__(self, table: Table, decimal: Mark | None = None) -> None:
        self.table, self.decimal = table, decimal
        self.coded, self.labels, self._numerals = cache(self._coded), cache(self._labels), cache(self._read_numerals)

    def take(self, indices: Indices) -> "Cells":
        return Cells(self.table.take(indices), self.decimal)

    def _coded(self, name: str) -> tuple[Indices, list[str]]:
        """For each row, its place among the column's different texts, and those in the order of their first rows."""
        places: dict[str, int] = {}
        found = [places.setdefault(_text(cell), len(places)) for cell in self.table.columns[name].tolist()]
        return np.array(found, dtype=np.intp), list(places)

    def text(self, name: str, index: Any) -> str:
        return _text(self.table.columns[name][index])[:60]

    def distinct(self, name: str) -> list[str]:
        return [text for text in self.coded(name)[1] if text.casefold() not in _GAPS]

    def mapped(self, name: str, values: Mapping[str, float]) -> Floats:
        places, texts = self.coded(name)
        return np.array([values.get(text, np.nan) for text in texts], dtype=float)[places]

    def fault(self, name: str, text: str, cause: str) -> Exception:
        places, texts = self.coded(name)
        return self.table.fault(np.argmax(places == texts.index(text)), f"{name} is {text[:60]!r}, {cause}")

    def _labels(self, name: str) -> tuple[Column, dict[str, str]]:
        """The keys of a column's labels, and the most common spelling of each."""
        places, texts = self.coded(name)
        shown = list(map(_label, texts))
        keys = ["" if (key := label_key(text)) in _GAPS else key for text in shown]
        spellings: dict[str, str] = {}
        for place in np.argsort(-np.bincount(places), kind="stable"):
            spellings.setdefault(keys[place], shown[place])
        return np.array(keys, dtype=object)[places], spellings

    def _read_numerals(self, name: str) -> pd.DataFrame:
        """By each text that is no gap: its `Numeral`, its `value` under either mark, and how many `rows` have it."""
        places, texts = self.coded(name)
        read = [Numeral(float(t), float(t)) if isinstance(t, _Stored) else read_numeral(t) for t in texts]
        found = pd.DataFrame(read, pd.Index(texts, dtype=object)).assign(rows=np.bincount(places))
        found = found.assign(value=found.point.fillna(found.comma), flag=[_FLAGS.get(t.casefold()) for t in texts])
        return found[[text.casefold() not in _GAPS_AMONG_NUMBERS for text in texts]]

    def is_numeric(self, name: str, *, flags: bool = True) -> bool:
        """Whether most of a column is numbers, or else all of it yes and no. The rest are then mistakes."""
        found = self._numerals(name)
        if found.empty or (flags and found.flag.notna().all()):
            return True
        # Labels such as "3rd" and "4b" begin with a digit too, but do not agree on what follows.
        rows = found[found.value.notna()].groupby("unit").rows.sum().to_dict()
        worded = [rows.pop(unit) for unit in list(rows) if unit.isalpha()]
        return bool(2 * (sum(rows.values()) + max(worded, default=0)) > found.rows.sum())

    def numbers(self, name: str, remedy: str = "") -> Floats:
        """`remedy` says what else to do about a cell that is no number."""
        found = self._numerals(name)
        values = (
            found.value.fillna(found.flag.astype(float)) if found.value.dropna().isin([0, 1]).all() else found.value
        )
        for text in found.index[values.isna()]:
            raise self.fault(name, text, f"which is not a number. Correct it{remedy}.")
        units = found.unit[(found.unit != "") | found.unit.isin(_SCALES).any()]
        for text in units.index[units != next(iter(units), "")]:
            raise self.fault(name, text, f"but another row has {units.index[0]!r}. Use one unit in a column.")
        if (unsure := found[(found.point - found.comma).abs() > 0]).size:
            text, (point, comma, unit) = unsure.index[0], unsure.iloc[0, :3]
            if not (mark := self.decimal or self._mark([name]) or self._usual_mark(text, unit)):
                cause = f"which may be {point:.12g} or {comma:.12g}. Give the decimal mark with --decimal."
                raise self.fault(name, text, cause)
            values = found.comma.fillna(values) if mark == "," else values
        for text in found.index[values.abs() > 1e30]:
            raise self.fault(name, text, "which is beyond the limit of 1e30.")
        return self.mapped(name, dict(zip(found.index.tolist(), values.tolist(), strict=True)))

    def _mark(self, names: list[str]) -> str | None:
        """The mark of all those numerals of these columns that fit only one, if they agree."""
        found = pd.concat(map(self._numerals, names)).dropna(subset="value")
        marks = "." * int(found.comma.isna().any()) + "," * int(found.point.isna().any())
        return marks if len(marks) == 1 else None

    def _usual_mark(self, text: str, unit: str) -> str | None:
        """For "1,234" in a column that does not settle it: what the rest of the file says."""
        separator = self.table.separator
        is_english = separator == "," or unit in ("$", "£") or ("." in text and separator != ";" and unit != "€")
        return self._mark([name for name in self.table.columns if self.is_numeric(name)]) or "." * is_english


class _Stored(str):
    """The text of a cell that was stored as a number, so that no decimal mark is in doubt."""


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip().rstrip("\0")
    if isinstance(cell, bool | np.bool_):
        return show(bool(cell))
    return "" if is_blank(cell) else _Stored(cell) if isinstance(cell, float | numbers.Real) else show(cell)


def _label(text: str) -> str:
    """A spreadsheet turns the id 12 into 12.0, or 1.2E+01."""
    if text[-1:].isdigit() and re.fullmatch(r"-?\d+[.,]0{1,2}|-?\d[.,]\d+[eE][-+]\d\d?", text):
        value = float(text.replace(",", "."))
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else text
    return " ".join(text.split())
