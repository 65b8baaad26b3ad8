"""Reads a number as people write it: "$1,200.50", "1.200,50 €", "(40)"."""

import re
import unicodedata
from typing import NamedTuple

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


class StoredNumber(str):
    """The text of a cell that was stored as a number, so that no decimal mark is in doubt."""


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
