"""Checks that a reply of ours makes one plain move. A model may misread it, so code accounts for every number in it."""

import re
from typing import Any

from som_agents.games.offer import Terms
from som_agents.games.spaces import show
from som_agents.opponents.negotiators.table import Table
from som_agents.planning.bargaining.amounts import (
    AMOUNT,
    amounts_in,
    as_word,
    clauses,
    readings_of,
    units_of,
    values_in,
)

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


def plain_move(text: str, read_as: str, table: Table, seat: str) -> dict[str, Any]:
    """The move that our reply makes, with whole terms. `read_as` is the kind that a model took it for.

    Raises `Stopped` if the other side could take it to grant anything else.
    """
    theirs = table.taken_by(seat)
    asked = [value for move in table.moves if move.player != seat for value in move.terms.values()]
    if "adviser" in text.casefold():
        raise Stopped("It gives the advice away.")
    said = [each for each in clauses(text.casefold().replace("\u2019", "'")) if not _refuses(each, asked)]
    named = {issue: values for issue, values in values_in(", ".join(said), table).items() if values}
    terms = {issue: values[0] for issue, values in named.items()}
    if any(len(values) > 1 for values in named.values()) or _has_other_numbers(", ".join(said), terms, table):
        raise Stopped("It names a value that is not its one offer.")
    bare = [clause for clause in said if not any(values_in(clause, table).values())]
    if any(_IMPLIES.search(AMOUNT.sub("0", clause)) for clause in said) or any(map(_COMMITS.search, bare)):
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
    is_theirs = all(amount.value in asked for amount in amounts_in(clause))
    return is_theirs and bool(_REFUSES.fullmatch(AMOUNT.sub("0", clause)))


def _has_other_numbers(text: str, terms: Terms, table: Table) -> bool:
    """Whether the numbers are other than these terms, each once. A time or a size that is no issue is harmless."""
    units = units_of(table)
    due = [value for issue, value in terms.items() if issue in units]
    for issue in terms.keys() - units:
        text = re.sub(as_word(show(terms[issue])), "", text)
    for found in AMOUNT.finditer(text):
        readings = list(readings_of(found))
        if stated := [each.value for each in readings if each.value in due]:
            due.remove(stated[0])
        elif found[0] != "one" and (not readings or readings[0].unit in ("", "$", "%", *units.values())):
            return True
    return bool(due) or any(map(str.isnumeric, AMOUNT.sub("", text)))
