"""The values that a chat message names for an issue. A model only chooses among these, so it can make none up."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from som_agents.games.spaces import Space, is_number, show
from som_agents.llm.spelling import NUMBER_WORDS

_SCALES = {"hundred": 100, "k": 1000, "grand": 1000, "thousand": 1000, "m": 10**6, "million": 10**6}
_WORD = rf"(?:{'|'.join([*NUMBER_WORDS, 'hundred', 'thousand', 'grand', 'million'])})\b"
_CURRENCY = r"[$€£¥₹]|(?:usd|eur|gbp|dollars?|euros?|pounds?|bucks|quid)\b"
_AMOUNT = re.compile(
    rf"""(?P<sign>(?:{_CURRENCY})\ ?)?
    (?(sign)|(?<![\w.,:/#'])(?<![^\W\d]-))
    (?:(?P<digits>\d(?:[.,']?\d|\ (?=\d{{3}}\b))*+)(?:\ ?(?P<scale>k|hundred|grand|thousand|million|(?<=\d)m)\b)?
      |(?P<words>(?:a\ (?=hundred|thousand|grand|million))?{_WORD}(?:(?:[ -]|(?<=d)\ and\ ){_WORD})*+))
    (?:\ ?(?P<after>{_CURRENCY})|(?=ish\b)|(?![^\W\d]|[:/]\d))
    (?=[ -]?(?:(?:business|working)\ )?(?P<unit>%|"|[a-z]+)?)""",
    re.VERBOSE,
)
_UNITS = re.compile(
    r"""(%|"|percent|minute|hour|day|week|month|year|mile|km|inch|feet|foot|kg|lb|gb|tb|pm|o'clock)(?:e?s)?"""
)
_FARTHEST = 5
"""How many times larger or smaller than the values so far a bare number may be, and still be one of them."""


class _Amount(NamedTuple):
    value: float
    unit: str
    """A dollar sign for any money, a word such as "day", or empty."""
    is_sure: bool
    """Whether it has a unit and one reading. Otherwise its size must be likely."""


def named_values(text: str, issue: str, space: Space, known: Iterable[Any] = ()) -> list[Any]:
    """Those that could be a value of this issue, in the text's order. `known` are its values on the table."""
    text = text.casefold()
    if space["kind"] != "number":
        options = space["options"]
        return [each for each in options if re.search(rf"(?<!\w){re.escape(show(each).casefold())}(?!\w)", text)]
    sizes = [abs(value) for value in known if is_number(value)] or [max(space["min"], 0), abs(space["max"])]
    own_unit = _unit_in(issue.casefold())
    found = [
        value
        for value, unit, is_sure in _amounts(text)
        if unit in ("", own_unit) and (is_sure or min(sizes) / _FARTHEST <= value <= max(sizes) * _FARTHEST)
    ]
    return list(dict.fromkeys(found))


def _unit_in(issue: str) -> str:
    """What an issue is measured in, by its name. One that names no other unit is taken to be money."""
    if re.search("price|cost|fee|rent|salary|wage|pay(?!ment)", issue):
        return "$"
    if re.search("percent|discount|%|interest", issue):
        return "%"
    if unit := re.search("hour|day|week|month|year", issue):
        return unit[0]
    return "day" if re.search("deliver|lead.?time", issue) else "$"


def _amounts(text: str) -> Iterator[_Amount]:
    for found in _AMOUNT.finditer(text):
        values = _in_words(found["words"]) if found["words"] else _in_digits(found["digits"])
        unit = _UNITS.fullmatch(found["unit"] or "")
        name = "$" if found["sign"] or found["after"] else unit[1].replace("percent", "%") if unit else ""
        for value in values:
            if (value := value * _SCALES.get(found["scale"], 1)) < 10**15:
                yield _Amount(
                    int(value) if value == int(value) else float(value), name, bool(name) and len(values) == 1
                )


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
