"""The parts of a learned model, as plain JSON (docs/learning.md)."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict

OWN_LAST, OTHERS_LAST = "own_last_action", "others_last_action"
"""In a model learned from a log, the nodes that stand for the player's and the others' earlier actions."""


class Row(TypedDict):
    episode: str
    round: int | FiniteFloat
    player: str
    action: Any
    variables: dict[str, Any]


class Timing(TypedDict, total=False):
    after: list[str]
    """Observations that are known only after the action, so that only their lags are read."""
    common: list[str]
    """Observations that are the same for all actors in a period."""
    calendar: bool
    """Whether the rounds are calendar time, in which episodes run side by side."""
    step: FiniteFloat
    """The usual distance between periods, if they are regular."""
    events: bool
    """Whether there is a row only when the action changes."""


class WordScore(TypedDict):
    back: Literal[0, 1]
    """Whether it reads the row's own text, or that of the actor's row before."""
    weights: dict[str, list[FiniteFloat]]
    usual: NotRequired[list[FiniteFloat]]
    """The score of a text with no known phrase. By default it is 0."""
    embedder: NotRequired[str]
    meaning: NotRequired[list[list[FiniteFloat]]]
    """The weights of the embedding."""


class Layout(Timing):
    """What the table of features holds. `options` are those of a choice, and None for a number."""

    action: str
    options: list[str] | None
    numbers: list[str]
    labels: dict[str, list[str]]
    texts: dict[str, list[WordScore]]
    players: list[str]
    rounds: bool
    """Whether the order of different actors' actions is known."""
    recurring: list[str]
    """Observations whose values come back, so that the actor's actions at the same value are known."""
    usual: dict[str, FiniteFloat]
    """The median of each number that had almost no gaps."""
    aliases: NotRequired[dict[str, str]]
    """The seat of each of a game's players, where the log had seats."""
    products: NotRequired[dict[str, list[str]]]
    """Where episodes run side by side, their column and their names."""
    cycle: NotRequired[int]
    """After how many steps a pattern repeats, such as 7 days."""
    per: NotRequired[str]
    """The observation as a share of which the action is modelled, such as a reserve."""
    wide: NotRequired[bool]
    """Whether the actions span so many scales that errors count in proportion to them."""
    patterns: NotRequired[bool]
    """Whether episodes are long enough for running patterns of choices."""


class Member(TypedDict):
    """Its score is the intercept, the terms, for a choice `by_option`, and a leaf of each tree."""

    name: str
    predicts: Literal["difference", "ratio", "chances"]
    anchor: str | None
    """The feature from which the difference or the log ratio is taken."""
    usual_anchor: FiniteFloat | None
    """Stands in for a missing anchor. With None the member abstains there."""
    offset: FiniteFloat
    """It keeps the ratio to an action of 0 finite."""
    intercept: list[FiniteFloat]
    terms: dict[str, list[FiniteFloat]]
    """For each feature, its centre and then its slopes."""
    by_option: dict[str, FiniteFloat]
    trees: list[Any]
    """A split is [feature, threshold, lower branch, higher branch], and a leaf is a list of numbers."""


class Record(TypedDict):
    """How the members have done on rows that they had not seen. Weights are of the members, rules and advisers."""

    prior: list[FiniteFloat]
    pooled: list[FiniteFloat]
    actors: dict[str, list[FiniteFloat]]
    """Each actor's weights, followed by the fading sum and count of its errors. Those of "" are of first actions."""
    rate: FiniteFloat
    trim: FiniteFloat
    """The share of the weight that is left out at each end, when numbers are averaged."""
    error: FiniteFloat
    misses: list[FiniteFloat]
    """The latest errors, in units of the size that was expected of each."""


class Equation(TypedDict):
    layout: Layout
    digits: int
    """The decimals to which forecasts are rounded."""
    never_negative: bool
    capped_by: list[str]
    members: list[Member]
    rules: dict[str, str]
    advisers: list[str]
    """The names of `Forecaster`s that are not stored, and abstain unless they are given again."""
    record: Record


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


def variable_kinds(layout: Layout | TraitLayout) -> dict[str, bool]:
    """The observations that are read, and whether each is a number."""
    return dict.fromkeys(layout["numbers"], True) | dict.fromkeys([*layout["labels"], *layout["texts"]], False)


def rounded(values: Iterable[Any], digits: int = 7) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


@lru_cache(maxsize=1000, typed=True)
def name_key(name: object) -> str:
    """A column's or variable's name, whatever its letter case and spacing: "Dry days" is "dry_days"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().strip()
    return re.sub(r"[\s_\-\ufeff]+", "_", text).strip("_")
