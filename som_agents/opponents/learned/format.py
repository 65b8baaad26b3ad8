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


class WordScore(TypedDict):
    back: Literal[0, 1]
    """Whether it reads the row's own text, or that of the player's row before."""
    weights: dict[str, list[FiniteFloat]]
    usual: NotRequired[list[FiniteFloat]]
    """The score of a text with no known phrase, if the log had none such. Otherwise that is 0."""
    embedder: NotRequired[str]
    meaning: NotRequired[list[list[FiniteFloat]]]
    """The weights of the embedding."""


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
    action: NotRequired[str]
    """Its name, after which rules call earlier actions."""
    usual: NotRequired[dict[str, FiniteFloat]]
    """The median of each number that had no gaps."""
    states: NotRequired[list[str]]
    """The recurring observations that take only a few values."""
    wide: NotRequired[bool]
    """Whether the actions span so many scales that errors count in proportion to them."""
    patterns: NotRequired[bool]
    """Whether each player's running patterns of choices are inputs."""
    texts: NotRequired[dict[str, list[WordScore]]]
    lags: NotRequired[list[str]]
    """Earlier values that some actor's rule reads. The members may read them too."""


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
    by_option: NotRequired[dict[str, FiniteFloat]]
    """The slope on each input that has a value for each option."""


class ActorRule(TypedDict):
    text: str
    weight: FiniteFloat
    """Its share in that actor's forecast. The members have the rest."""


class Widening(TypedDict):
    """The factors on the interval of a row that lacks an observation, a history or a known player."""

    missing: dict[str, FiniteFloat]
    no_history: FiniteFloat
    stranger: FiniteFloat
    newcomer: FiniteFloat
    """For an unknown player with no history."""
    opening: FiniteFloat | None
    """Up to this round, having no history is usual."""


class Equation(TypedDict):
    layout: Layout
    whole: bool
    never_negative: bool
    capped_by: list[str]
    spread: list[FiniteFloat]
    misses: list[FiniteFloat]
    members: list[Member]
    rules: NotRequired[dict[str, ActorRule]]
    scales: NotRequired[dict[str, FiniteFloat]]
    """The factor on each player's interval."""
    widening: NotRequired[Widening]


class Reaction(TypedDict):
    """What one actor's rows can say about one input."""

    range: list[FiniteFloat]
    changes: int
    errors: list[FiniteFloat]
    """The standard error of the effect of one more unit, after 0 to 3 periods. Below 0 it is unknown."""
    twin: NotRequired[str]
    """Another observation that moved in step with it."""


class Response(TypedDict):
    rows: int
    reactions: dict[str, Reaction]


class Timeline(TypedDict):
    """One actor's latest actions, for its chart."""

    episode: str
    rounds: list[str]
    actions: list[FiniteFloat | str]
    forecasts: list[list[FiniteFloat | str]]
    """For a row that was held out: the forecast, and the ends of its interval."""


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
