"""Reads numbers as people write them: "$1,200.50", "1.200,50 €", "(40)", "12 %"."""

import re
import unicodedata
from math import nan
from typing import Literal, NamedTuple

from som_agents.core.errors import BadInput

Mark = Literal[".", ","]

_CODES = "usd|eur|gbp|jpy|chf|cad|aud|cny|rmb|inr|sek|nok|dkk|pln|brl|rub|krw|kr|fr|rs|zł|(?:us|r|ca?|au?|nz|hk|s)?\\$"
_CURRENCY = rf"(?:{_CODES}|[¢-¥\u20a0-\u20bf฿])\.?"
_NUMERAL = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?P<exponent>e[-+]?\d{1,3})?(?P<late_sign>-?)"
    rf" ?(?P<after>{_CURRENCY}|%|[^\W\d_]{{1,12}}\.?(?:/[^\W\d_]{{1,6}})?)?"
)
_SPELLINGS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_BARE = re.compile(r"-?\d+(\.(\d\d?|\d{4,}))?")
_SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}


class Numeral(NamedTuple):
    """What a text is if a point, or a comma, is the decimal mark. NaN where it does not fit that mark."""

    point: float = nan
    comma: float = nan
    unit: str = ""


def read_numeral(text: str) -> Numeral:
    if bare := _BARE.fullmatch(text):
        return Numeral(float(text), nan if bare[1] else float(text))
    text = " ".join(unicodedata.normalize("NFKC", text[:60]).casefold().split()).removeprefix("'")
    text = text.replace("−", "-").replace("–", "-").replace("’", "'")
    is_bracketed = text.startswith("(") and text.endswith(")")
    if not (found := _NUMERAL.fullmatch(text[1:-1] if is_bracketed else text)):
        return Numeral()
    unit = (found["before"] or found["after"] or "").rstrip(".")
    sign = "-" * (is_bracketed or "-" in (found["sign"], found["inner_sign"], found["late_sign"]))
    exponent = int((found["exponent"] or "e0")[1:]) - 2 * (unit == "%")

    def value(mark: str) -> float:
        plain = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(mark, ".")
        return float(f"{sign}{plain}e{exponent}") if _SPELLINGS[mark].fullmatch(found["digits"]) else nan

    return Numeral(value("."), value(","), _SAME_UNIT.get(unit, unit))


def require_mark(decimal: object) -> None:
    if decimal not in (None, ".", ","):
        raise BadInput(f"The decimal mark is '.' or ',', not {decimal!r}.")
