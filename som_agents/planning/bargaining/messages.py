"""What code does with the words of a negotiation: it states our terms, finds the values that a message names, and
checks that a reply of ours makes one plain move. A model only chooses among those values, so it can make none up.
"""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from som_agents.games.offer import Terms
from som_agents.games.spaces import is_number, listed, show
from som_agents.llm.spelling import NUMBER_WORDS
from som_agents.opponents.negotiators.table import Table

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
    r"""(%|"|percent|minute|hour|day|week|month|year|mile|km|inch|feet|foot|kg|lb|gb|tb|pm|o'clock|unit)(?:e?s)?"""
)
_CLAUSE_END = re.compile(r"(?<=\?)|[.,;!](?!\d)|[\n—]| - |\b(?:but|so|with|(?<!hundred )(?<!thousand )and)\b")
_FARTHEST = 5
"""How many times larger or smaller than the values so far a bare number may be, and still be one of them."""

# In these patterns, a zero stands for an amount.
_THEIRS = r"(?:(?:your (?:asking )?(?:price|offer) of )?0(?: \w+s)?|that|this|(?:your|that|the) (?:price|offer))"
_CANNOT = r"(?:i|we) (?:just )?(?:can't|cannot|won't) (?:do|pay|accept|afford|take|meet|(?:agree|go(?: up| down)?) to)"
_BAD = r"(?:too (?:high|much|low|little|steep|expensive|long|slow|many|few)|steep|not enough|(?:over|out of) my \w+)"
_REFUSES = re.compile(
    rf"(?:i'm afraid |i think )?(?:{_CANNOT} {_THEIRS}|{_THEIRS}(?:'s| is| seems) (?:(?:a bit|far|way|still) )*{_BAD})"
    r"(?: for (?:me|us|it|(?:this|the|my) \w+))?"
)
_IMPLIES = re.compile(
    r"\b(?:half\w*|middle|midway|in between|split\w*|double|twice|dozens?|hundreds|thousands|plus|extra|on top|free"
    r"|throw in|unless|until|promise|guarantee|name your|whatever|(?:each|every) (?:week|month|year)"
    r"|(?:another|add|by|than|least|over|above|under|below) 0|0 (?:\w+s )?(?:more|less|off|over|above|under|below"
    r"|higher|lower|times|or|(?:a|per) (?:day|week|month|year)))\b"
)
_COMMITS = re.compile(
    r"(?:\b(?:i|we)(?:'ll|'d| will| would| can| could|(?:'m|'re| am| are) \w+ to)?|let's) (?:\w+ly |also |even )?"
    r"(?:pay|offer|give|take|do(?! not)|go|come (?:up|down)|match|meet|buy|sell|cover|include|add|raise|lower|drop)\b"
)
_AGREES = re.compile(r"\b(?:deal|accept\w*|agree\w*|sold|works|sounds (?:good|fair|great)|is (?:fine|ok\w*)|yours)\b")


class Stopped(Exception):
    """Why a reply may not go out."""


class _Amount(NamedTuple):
    value: float
    unit: str
    """A dollar sign for any money, a word such as "day", or empty."""
    is_sure: bool
    """Whether it has a unit and one reading. Otherwise its size must be likely."""


def statement(move: Mapping[str, Any], accepted: Terms | None = None) -> str:
    """A move in words, which state its terms and nothing else. `accepted` are the terms that an acceptance takes.

    Example:
        >>> statement({"kind": "offer", "price": 310, "days": 12})
        'We offer: price 310, days 12.'
    """
    if move["kind"] == "walk":
        return "We are ending the talks with no deal."
    terms = accepted or {} if move["kind"] == "accept" else move
    named = listed({name: _in_full(value) for name, value in terms.items() if name not in ("kind", "message")})
    return f"We {move['kind']}: {named}." if named else "We accept your offer."


def _in_full(value: Any) -> str:
    """A term binds us, so none of its digits is rounded away."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else show(value)


def values_in(text: str, table: Table) -> dict[str, list[Any]]:
    """By issue, the values that the text might name for it, in the text's order.

    An issue whose name shows no unit is taken for money. If another may be money too, it gets only the numbers of the
    clauses that name it.
    """
    text, units = text.casefold(), _units_of(table)
    found = {}
    for issue, space in table.issues.items():
        if issue not in units:
            found[issue] = [each for each in space["options"] if re.search(_as_word(show(each)), text)]
            continue
        on_table = [abs(terms[issue]) for terms in table.standing.values() if is_number(terms.get(issue))]
        sizes = on_table or [max(space["min"], 0), abs(space["max"])]
        if units[issue] or sum(unit in ("", "$") for unit in units.values()) == 1:
            amounts = [each for each in _amounts_in(text) if each.unit in ("", units[issue] or "$")]
        else:
            naming = ", ".join(clause for clause in _clauses(text) if re.search(_as_word(issue, stem=True), clause))
            amounts = [each._replace(is_sure=False) for each in _amounts_in(naming)]
        likely = (a.value for a in amounts if a.is_sure or min(sizes) / _FARTHEST <= a.value <= max(sizes) * _FARTHEST)
        found[issue] = list(dict.fromkeys(likely))
    return found


def plain_move(text: str, read_as: str, table: Table, seat: str) -> dict[str, Any]:
    """The move that our reply makes, with whole terms. `read_as` is the kind that a model took it for.

    A model may misread it, so code accounts for every number in it, and raises `Stopped` if the other side could take
    it to grant anything else.
    """
    theirs = table.taken_by(seat)
    asked = [value for move in table.moves if move.player != seat for value in move.terms.values()]
    if "adviser" in text.casefold():
        raise Stopped("It gives the advice away.")
    said = [each for each in _clauses(text.casefold().replace("\u2019", "'")) if not _refuses(each, asked)]
    named = {issue: values for issue, values in values_in(", ".join(said), table).items() if values}
    terms = {issue: values[0] for issue, values in named.items()}
    if any(len(values) > 1 for values in named.values()) or _has_other_numbers(", ".join(said), terms, table):
        raise Stopped("It names a value that is not its one offer.")
    bare = [clause for clause in said if not any(values_in(clause, table).values())]
    if any(_IMPLIES.search(_AMOUNT.sub("0", clause)) for clause in said) or any(map(_COMMITS.search, bare)):
        raise Stopped("It implies terms that it does not state.")
    terms = terms and table.offered_to(seat) | table.standing.get(seat, {}) | terms
    if theirs and read_as == "accept" and terms in ({}, theirs):
        return {"kind": "accept"}
    # To offer what they ask is to accept it.
    agrees = any(_AGREES.search(clause) for clause in bare if not (terms and clause.endswith("?")))
    if agrees or read_as == "accept" or (terms and terms == theirs):
        raise Stopped("It may accept, and is unclear.")
    return {"kind": "offer", **terms} if terms else {"kind": "talk" if read_as == "offer" else read_as}


def _refuses(clause: str, asked: list[Any]) -> bool:
    """Whether all that it does is to refuse something that they asked for."""
    is_theirs = all(amount.value in asked for amount in _amounts_in(clause))
    return is_theirs and bool(_REFUSES.fullmatch(_AMOUNT.sub("0", clause)))


def _has_other_numbers(text: str, terms: Terms, table: Table) -> bool:
    """Whether the numbers are other than these terms, each once. A time or a size that is no issue is harmless."""
    units = _units_of(table)
    due = [value for issue, value in terms.items() if issue in units]
    for issue in terms.keys() - units:
        text = re.sub(_as_word(show(terms[issue])), "", text)
    for found in _AMOUNT.finditer(text):
        readings = list(_readings_of(found))
        if stated := [each.value for each in readings if each.value in due]:
            due.remove(stated[0])
        elif found[0] != "one" and (not readings or readings[0].unit in ("", "$", "%", *units.values())):
            return True
    return bool(due) or any(map(str.isnumeric, _AMOUNT.sub("", text)))


def _as_word(name: str, *, stem: bool = False) -> str:
    """A pattern for the name in folded text. Its `stem` is in the singular or the plural."""
    word = re.escape(name.casefold())
    return rf"(?<!\w){word.removesuffix('s').replace('_', '[_ ]') + 's?' if stem else word}(?!\w)"


def _clauses(text: str) -> list[str]:
    """A question keeps its mark."""
    return [clause.strip() for clause in _CLAUSE_END.split(text) if clause.strip()]


def _units_of(table: Table) -> dict[str, str]:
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


def _amounts_in(text: str) -> Iterator[_Amount]:
    return (amount for found in _AMOUNT.finditer(text) for amount in _readings_of(found))


def _readings_of(found: re.Match[str]) -> Iterator[_Amount]:
    """What a match of `_AMOUNT` may mean."""
    values = _in_words(found["words"]) if found["words"] else _in_digits(found["digits"])
    unit = _UNITS.fullmatch(found["unit"] or "")
    name = "$" if found["sign"] or found["after"] else unit[1].replace("percent", "%") if unit else ""
    for value in values:
        if (value := value * _SCALES.get(found["scale"], 1)) < 10**15:
            yield _Amount(int(value) if value == int(value) else float(value), name, bool(name) and len(values) == 1)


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
