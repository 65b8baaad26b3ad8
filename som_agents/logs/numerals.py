"""Reads numbers as people write them: "$1,200.50", "1.200,50 €", "(40)". What could be read in two ways is refused."""

import re
import unicodedata
from collections import Counter
from typing import Literal, NamedTuple

from som_agents.core.errors import BadInput
from som_agents.logs.tables import GAPS, StoredNumber, Table
from som_agents.opponents.learned.history import Floats

Mark = Literal[".", ","]

_GAPS = {*GAPS, "nat", "na", "n.a.", "none", "-", "--", "–", "—", "?", ".", "\\n"}
_FLAGS = {"yes": 1, "true": 1, "1": 1, "1.0": 1, "no": 0, "false": 0, "0": 0, "0.0": 0}
_SCALES = {"%", "k", "m", "mn", "mio", "bn", "b", "thousand", "million"}
_SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_CODES = "usd|eur|gbp|jpy|chf|cad|aud|cny|rmb|inr|sek|nok|dkk|pln|brl|rub|krw|kr|fr|rs|zł|(?:us|r|ca?|au?|nz|hk|s)?\\$"
_CURRENCY = rf"(?:{_CODES}|[¢-¥\u20a0-\u20bf฿])\.?"
_NUMERAL = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?:e(?P<exponent>[-+]?\d{1,3}))?(?P<late_sign>-?)"
    rf" ?(?P<after>{_CURRENCY}|%|[^\W\d_]{{1,12}}\.?(?:/[^\W\d_]{{1,6}})?)?"
)
_PLAIN = re.compile(r"-?\d+(\.\d\d?|\.\d{4,})?")
_DIGITS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class Numeral(NamedTuple):
    values: dict[str, float]
    """By each decimal mark that its text fits. It is empty for a text that is no number."""
    unit: str = ""


def read_numeral(text: str) -> Numeral:
    if isinstance(text, StoredNumber):
        return Numeral(dict.fromkeys(".,", float(text)))
    if plain := _PLAIN.fullmatch(text):  # Most cells are, and a log has many.
        return Numeral(dict.fromkeys("." if plain[1] else ".,", float(text)))
    text = " ".join(unicodedata.normalize("NFKC", text[:60]).casefold().split()).removeprefix("'")
    text = re.sub(r"^\((.*)\)$", r"-\1", text).replace("−", "-").replace("–", "-").replace("’", "'")
    if not (found := _NUMERAL.fullmatch(text)):
        return Numeral({})
    unit, values = (found["before"] or found["after"] or "").rstrip("."), {}
    sign = "-" if "-" in found.group("sign", "inner_sign", "late_sign") else ""
    for mark in (mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(found["digits"])):
        digits = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(mark, ".")
        values[mark] = float(f"{sign}{digits}e{int(found['exponent'] or 0) - 2 * (unit == '%')}")
    return Numeral(values, _SAME_UNIT.get(unit, unit))


def holds_numbers(table: Table, name: str, *, flags: bool = True) -> bool:
    """Whether most of a column is numbers, or else all of it yes and no. The rest are then mistakes."""
    texts = [text for text in table.texts(name) if text.casefold() not in _GAPS]
    if not texts or (flags and all(text.casefold() in _FLAGS for text in texts)):
        return True
    sample = texts[:: len(texts) // 1000 + 1]
    units = Counter(numeral.unit for numeral in map(read_numeral, sample) if numeral.values)
    # Labels such as "3rd" and "4b" begin with a digit too, but do not agree on what follows.
    worded = [units.pop(unit) for unit in list(units) if unit.isalpha()]
    return 2 * (units.total() + max(worded, default=0)) > len(sample)


def numbers(table: Table, name: str, remedy: str = "") -> Floats:
    """`remedy` says what else to do about a cell that is no number."""
    found = {text: read_numeral(text) for text in table.distinct(name) if text.casefold() not in _GAPS}
    if all(text.casefold() in _FLAGS for text in found):
        return table.mapped(name, {text: _FLAGS[text.casefold()] for text in found})
    # A currency may be left out in some rows, but a scale may not.
    is_scaled = any(unit in _SCALES for _, unit in found.values())
    first = next((text for text, (_, unit) in found.items() if unit or is_scaled), "")
    values, mark = {}, table.decimal
    for text, (readings, unit) in found.items():
        if not readings:
            raise table.bad_cell(name, text, f"which is not a number. Correct it{remedy}.")
        if (unit or is_scaled) and unit != found[first].unit:
            raise table.bad_cell(name, text, f"but another row has {first!r}. Use one unit in a column.")
        if not mark and len(set(readings.values())) > 1 and not (mark := _likely_mark(table, name, text)):
            ways = " or ".join(f"{value:.12g}" for value in readings.values())
            raise table.bad_cell(name, text, f"which may be {ways}. Give the decimal mark with --decimal.")
        values[text] = readings.get(mark or "", min(readings.values()))
        if abs(values[text]) > 1e30:
            raise table.bad_cell(name, text, "which is beyond the limit of 1e30.")
    return table.mapped(name, values)


def _likely_mark(table: Table, name: str, text: str) -> str | None:
    """For "1,234": the mark of its column, or else of all columns, or else that of its separator or currency."""
    for names in ([name], (other for other in table.columns if holds_numbers(table, other))):
        numerals = (read_numeral(each) for other in names for each in table.distinct(other))
        if len(marks := {mark for values, _ in numerals if len(values) == 1 for mark in values}) == 1:
            return marks.pop()
    unit, separator = read_numeral(text).unit, table.separator
    return "." if separator == "," or unit in ("$", "£") or ("." in text and separator != ";" and unit != "€") else None


def require_mark(decimal: object) -> None:
    if decimal not in (None, ".", ","):
        raise BadInput(f"The decimal mark is '.' or ',', not {decimal!r}.")
