"""A fitted equation and its rows, as plain JSON (docs/learning.md)."""

import re
import unicodedata
from typing import Any, Literal, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict

OWN_LAST, OTHERS_LAST = "own_last_action", "others_last_action"
"""In a model learned from a log, the nodes that stand for the player's and the others' earlier actions."""


class Place(TypedDict):
    episode: str
    round: int | FiniteFloat


class Row(Place):
    player: str
    action: Any
    variables: dict[str, Any]


class Layout(TypedDict):
    """What an equation reads, and what it predicts."""

    numbers: list[str]
    labels: dict[str, list[str]]
    recurring: list[str]
    """Observations whose values come back, so that the player's actions at the same value are known."""
    players: list[str]
    options: list[str] | None
    """Those of a choice, the most common first. None for a number."""
    rounds: bool
    """Whether the order of different players' actions is known."""
    aliases: NotRequired[dict[str, str]]
    """A game's names for the players, where the log had their seats."""


class Member(TypedDict):
    about: str
    weight: FiniteFloat
    predicts: Literal["difference", "ratio", "chances"]
    anchor: str | None
    """The input from which the difference or the ratio is taken."""
    usual_anchor: FiniteFloat
    offset: FiniteFloat
    intercept: list[FiniteFloat]
    terms: dict[str, list[FiniteFloat]]
    """For each input, its centre and then its slopes."""
    trees: list[Any]
    """A split is [input, threshold, lower branch, higher branch], and a leaf is a list of numbers."""


class Equation(TypedDict):
    layout: Layout
    whole: bool
    never_negative: bool
    capped_by: list[str]
    spread: list[FiniteFloat]
    misses: list[FiniteFloat]
    members: list[Member]


class Scale(TypedDict):
    centre: FiniteFloat
    unit: FiniteFloat
    step: FiniteFloat
    """The usual size of a change from one of a player's rows to the next."""
    cuts: list[FiniteFloat]


class TraitLayout(TypedDict):
    numbers: dict[str, Scale]
    labels: list[str]
    texts: list[str]
    embedder: str | None


class Trait(TypedDict):
    name: str
    items: list[str]
    """The values, or what an order ranks."""
    separator: str
    """What stands between the items of an order. It is empty for any other trait."""
    layout: TraitLayout
    damping: FiniteFloat
    prior: list[FiniteFloat]
    """For each item, a score at each rank."""
    of_row: dict[str, list[FiniteFloat]]
    """For each feature, scores like the prior's: for the row's own player, and then for the others."""
    of_item: dict[str, list[FiniteFloat]]
    """For each feature of an item, a score at each rank: for the row's own player, and then for the others."""


def name_key(name: object) -> str:
    """A column's or variable's name, whatever its letter case and spacing: "Dry days" is "dry_days"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().strip()
    return re.sub(r"[\s_\-\ufeff]+", "_", text).strip("_")
