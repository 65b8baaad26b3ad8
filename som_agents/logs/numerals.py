"""Reads numbers as people write them: "$1,200.50", "1.200,50 €", "(40)", "12 %"."""

import re
import unicodedata
from collections.abc import Iterable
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
_SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_MULTIPLIERS = ("k", "m", "mn", "mio", "bn", "b", "thousand", "million")
_LONGEST = 60


class Numeral(NamedTuple):
    values: dict[Mark, float]
    """What it is under each decimal mark that it fits."""
    unit: str

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    @property
    def is_scaled(self) -> bool:
        """Whether a bare number beside it would be on another scale."""
        return self.unit == "%" or self.unit in _MULTIPLIERS


def read_numeral(text: str) -> Numeral | None:
    if len(text) > _LONGEST:
        return None
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removeprefix("'")
    text = text.replace("−", "-").replace("–", "-").replace("’", "'")
    is_bracketed = text.startswith("(") and text.endswith(")")
    if not (found := _NUMERAL.fullmatch(text[1:-1] if is_bracketed else text)):
        return None
    unit = (found["before"] or found["after"] or "").rstrip(".")
    is_negative = is_bracketed or "-" in (found["sign"], found["inner_sign"], found["late_sign"])
    values: dict[Mark, float] = {}
    mark: Mark
    for mark in (".", ","):
        if _SPELLINGS[mark].fullmatch(found["digits"]):
            plain = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(mark, ".")
            exponent = int((found["exponent"] or "e0")[1:]) - 2 * (unit == "%")
            values[mark] = float(f"{'-' * is_negative}{plain}e{exponent}")
    return Numeral(values, _SAME_UNIT.get(unit, unit)) if values else None


def decimal_mark(numerals: Iterable[Numeral]) -> Mark | None:
    """The mark to which all the numerals that fit only one point, if there are any and they agree."""
    marks = {next(iter(numeral.values)) for numeral in numerals if len(numeral.values) == 1}
    return marks.pop() if len(marks) == 1 else None


def require_mark(decimal: object) -> None:
    if decimal not in (None, ".", ","):
        raise BadInput(f"The decimal mark is '.' or ',', not {decimal!r}.")
