"""The values that a chat message names for an issue. A model only chooses among these, so it can make none up."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from som_agents.games.spaces import is_number, show
from som_agents.llm.spelling import NUMBER_WORDS
from som_agents.opponents.negotiators.table import Table

_SCALES = {"hundred": 100, "k": 1000, "grand": 1000, "thousand": 1000, "m": 10**6, "million": 10**6}
_WORD = rf"(?:{'|'.join([*NUMBER_WORDS, 'hundred', 'thousand', 'grand', 'million'])})\b"
_CURRENCY = r"[$€£¥₹]|(?:usd|eur|gbp|dollars?|euros?|pounds?|bucks|quid)\b"
AMOUNT = re.compile(
    rf"""(?P<sign>(?:{_CURRENCY})\ ?)?
    (?(sign)|(?<![\w.,:/#'])(?<![^\W\d]-))
    (?:(?P<digits>\d(?:[.,']?\d|\ (?=\d{{3}}\b))*+)(?:\ ?(?P<scale>k|hundred|grand|thousand|million|(?<=\d)m)\b)?
      |(?P<words>(?:a\ (?=hundred|thousand|grand|million))?{_WORD}(?:(?:[ -]|(?<=d)\ and\ ){_WORD})*+))
    (?:\ ?(?P<after>{_CURRENCY})|(?=ish\b)|(?![^\W\d]|[:/]\d))
    (?=[ -]?(?:(?:business|working)\ )?(?P<unit>%|"|[a-z]+)?)""",
    re.VERBOSE,
)
_UNITS = re.compile(
    r"""(%|"|percent|minute|hour|day|week|month|year|mile|km|inch|feet|foot|kg|lb|gb|tb|pm|o'clock|unit)(?:e?s)?"""
)
_CLAUSE_END = re.compile(r"(?<=\?)|[.,;!](?!\d)|[\n—]| - |\b(?:but|so|with|(?<!hundred )(?<!thousand )and)\b")
_FARTHEST = 5
"""How many times larger or smaller than the values so far a bare number may be, and still be one of them."""


class Amount(NamedTuple):
    value: float
    unit: str
    """A dollar sign for any money, a word such as "day", or empty."""
    is_sure: bool
    """Whether it has a unit and one reading. Otherwise its size must be likely."""


def values_in(text: str, table: Table) -> dict[str, list[Any]]:
    """By issue, the values that the text might name for it, in the text's order.

    An issue whose name shows no unit is taken for money. If another may be money too, it gets only the numbers of the
    clauses that name it.
    """
    text, units = text.casefold(), units_of(table)
    found = {}
    for issue, space in table.issues.items():
        if issue not in units:
            found[issue] = [each for each in space["options"] if re.search(as_word(show(each)), text)]
            continue
        on_table = [abs(terms[issue]) for terms in table.standing.values() if is_number(terms.get(issue))]
        sizes = on_table or [max(space["min"], 0), abs(space["max"])]
        if units[issue] or sum(unit in ("", "$") for unit in units.values()) == 1:
            amounts = [each for each in amounts_in(text) if each.unit in ("", units[issue] or "$")]
        else:
            naming = ", ".join(clause for clause in clauses(text) if re.search(as_word(issue, stem=True), clause))
            amounts = [each._replace(is_sure=False) for each in amounts_in(naming)]
        likely = (a.value for a in amounts if a.is_sure or min(sizes) / _FARTHEST <= a.value <= max(sizes) * _FARTHEST)
        found[issue] = list(dict.fromkeys(likely))
    return found


def as_word(name: str, *, stem: bool = False) -> str:
    """A pattern for the name in folded text. Its `stem` is in the singular or the plural."""
    word = re.escape(name.casefold())
    return rf"(?<!\w){word.removesuffix('s').replace('_', '[_ ]') + 's?' if stem else word}(?!\w)"


def clauses(text: str) -> list[str]:
    """A question keeps its mark."""
    return [clause.strip() for clause in _CLAUSE_END.split(text) if clause.strip()]


def units_of(table: Table) -> dict[str, str]:
    """What each issue that is a number is measured in, by its name. It is empty if the name does not show that."""
    return {issue: _unit_in(issue.casefold()) for issue, space in table.issues.items() if space["kind"] == "number"}


def _unit_in(issue: str) -> str:
    if re.search("price|cost|fee|rent|salary|wage|pay(?!ment)", issue):
        return "$"
    if re.search("percent|discount|%|interest", issue):
        return "%"
    if unit := re.search("hour|day|week|month|year", issue):
        return unit[0]
    return "day" if re.search("deliver|lead.?time", issue) else "unit" if re.search("quantity|units", issue) else ""


def amounts_in(text: str) -> Iterator[Amount]:
    return (amount for found in AMOUNT.finditer(text) for amount in readings_of(found))


def readings_of(found: re.Match[str]) -> Iterator[Amount]:
    """What a match of `AMOUNT` may mean."""
    values = _in_words(found["words"]) if found["words"] else _in_digits(found["digits"])
    unit = _UNITS.fullmatch(found["unit"] or "")
    name = "$" if found["sign"] or found["after"] else unit[1].replace("percent", "%") if unit else ""
    for value in values:
        if (value := value * _SCALES.get(found["scale"], 1)) < 10**15:
            yield Amount(int(value) if value == int(value) else float(value), name, bool(name) and len(values) == 1)


def _in_digits(digits: str) -> list[Decimal]:
    """A mark before three digits groups thousands, and any other is the decimal point. 1.299 may be either."""
    found = re.fullmatch(r"([1-9][0-9]{0,2}(?:[.,' ][0-9]{3})+|[0-9]+)(?:[.,]([0-9]+))?", digits)
    if not found:
        return []
    grouped = Decimal(f"{re.sub('[^0-9]', '', found[1])}.{found[2] or 0}")
    return [grouped, Decimal(digits)] if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits) else [grouped]


def _in_words(words: str) -> list[Decimal]:
    total = group = 0
    for word in re.findall(_WORD, words):
        if word == "hundred":
            group = max(group, 1) * 100
        elif word in _SCALES:
            total, group = total + max(group, 1) * _SCALES[word], 0
        elif 0 < group < 20 and NUMBER_WORDS[word] >= 10:
            group = 100 * group + NUMBER_WORDS[word]  # "four fifty"
        elif group % 10:
            return []
        else:
            group += NUMBER_WORDS[word]
    # A lone "one" is far more often a pronoun.
    return [] if words in ("one", "grand") else [Decimal(total + group)]
