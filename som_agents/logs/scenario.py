"""A scenario: each actor's next actions if nothing changes, and its reaction to a lasting change."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput, unknown
from som_agents.logs.continuation import next_periods
from som_agents.logs.notices import collecting
from som_agents.logs.reactions import Change, Reaction, Reactions
from som_agents.opponents.learned.features import action_table, options_of
from som_agents.opponents.learned.forecasting import MOST_PERIODS, rolled
from som_agents.opponents.learned.format import name_key, rounded, variable_kinds
from som_agents.opponents.learned.history import Floats, Moves, is_numeric, label_key
from som_agents.opponents.learned.learned import Learned

PERIODS = 4

_PERCENTAGE = re.compile(r"\s*([-+−]?)\s*(\d+(?:[.,]\d+)?)\s*%\s*")
_SERIES = ("baseline", "scenario", "change", "change_low", "change_high", "low", "high")

Series = list[float | None]


@dataclass(frozen=True)
class Outlook:
    """One actor's actions in the periods to come. For a choice, they are the chances of its `option`."""

    verdict: Literal["reacts", "reacts later", "does not react", "cannot tell", "is set", "unchanged"]
    cause: str
    """Why the log cannot tell."""
    option: str | None
    baseline: Series
    scenario: Series
    change: Series
    change_low: Series
    change_high: Series
    """With `change_low`, the 95% interval of the change."""
    low: Series
    high: Series
    """With `low`, the 80% interval of the action in the scenario."""


@dataclass(frozen=True)
class Scenario:
    """Each actor's reaction to a lasting change, against the baseline in which nothing changes."""

    set: dict[str, str]
    """The changes in words."""
    periods: int
    episode: str
    actors: dict[str, Outlook]
    notices: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    """The changes as they were given."""

    def to_frame(self) -> pd.DataFrame:
        """One row for each actor and period."""
        return pd.DataFrame(
            {"actor": actor, "period": period + 1, "verdict": found.verdict}
            | ({"option": found.option} if found.option else {})
            | {name: getattr(found, name)[period] for name in _SERIES}
            for actor, found in self.actors.items()
            for period in range(self.periods)
        )

    def __str__(self) -> str:
        lines = [f"{name}: {change}" for name, change in self.set.items()]
        for actor, found in self.actors.items():
            changes = ", ".join(f"{change:+.3g}" if change else "0" for change in found.change if change is not None)
            lines.append(f"{actor} {found.verdict}: {found.cause or changes}")
        return "\n".join([*lines, *self.notices])


def relative_change(value: Any) -> float | None:
    """The share that "-10%" or "+5%" stands for. Without a sign, a percentage is a value, as it is in a log."""
    found = _PERCENTAGE.fullmatch(value) if isinstance(value, str) else None
    return float(found[2].replace(",", ".")) / (100 if found[1] == "+" else -100) if found and found[1] else None


def scenario_of(
    learned: Learned, settings: Mapping[str, Any], periods: int, player: str | None, episode: str | None
) -> Scenario:
    if "equation" not in learned:
        raise BadInput("A scenario needs a model of an --action, and this one is of a trait or of negotiations.")
    if not isinstance(periods, int) or not 1 <= periods <= MOST_PERIODS:
        raise BadInput(f"A scenario has from 1 to {MOST_PERIODS} periods, not {periods}.")
    equation, episode = learned["equation"], _episode(learned, player, episode)
    layout, spellings = equation["layout"], {label_key(row["player"]): row["player"] for row in learned["recent"]}
    past = Moves.of(learned["recent"], layout)
    future = next_periods(learned, past[np.flatnonzero(past.episode == episode)], periods)
    changes = [_change(learned, past, future, name, value) for name, value in settings.items()]
    words = {spellings[change.name] if change.is_actor else change.name: _in_words(change) for change in changes}
    for change in (change for change in changes if change.is_actor):
        future.action[future.player == change.name] = change.before[0]
    found = rolled(equation, past + future, len(past) + np.arange(len(future)))
    levels = np.where(future.acted[:, None], action_table(layout, future.action), found.value)
    ends, players = np.where(future.acted[:, None], levels[:, :1], found.quantiles), [*dict.fromkeys(future.player)]
    reactions, actors = Reactions(learned, past, episode, players), {}
    with collecting() as notices:
        for key in (key for key in players if player is None or key == label_key(player)):
            reaction = reactions.of(key, changes, levels[own := future.player == key])
            actors[spellings[key]] = _outlook(reaction, levels[own, reaction.option], ends[own], layout["options"])
    if not actors:
        raise BadInput(f"{player} took no part in the last rounds of the log, so it has no next period.")
    return Scenario(words, periods, episode, actors, notices, dict(settings))


def _in_words(change: Change) -> str:
    """With the values before and after, if they are the same for all actors."""
    if not change.is_number or np.ptp(change.before) != 0:
        return str(change.given)
    share = "" if relative_change(change.given) is None else f" ({change.given})"
    return f"{change.before[0]:.6g} → {change.after[0]:.6g}{share}"


def _episode(learned: Learned, player: str | None, episode: str | None) -> str:
    """The one that is asked for, or else the latest, or the player's latest."""
    rows = [row for row in learned["recent"] if episode is None or row["episode"] == label_key(episode)]
    if not rows:
        raise unknown("episode", episode, [*dict.fromkeys(row["episode"] for row in learned["recent"])][-20:])
    if not (own := [row for row in rows if player is None or label_key(row["player"]) == label_key(player)]):
        raise unknown("player", player, [*dict.fromkeys(row["player"] for row in rows)][:50])
    return own[-1]["episode"]


def _change(learned: Learned, past: Moves, future: Moves, name: str, value: Any) -> Change:
    """With the input's value before and after, for each actor of the future."""
    layout, key, count = learned["equation"]["layout"], name_key(name), len({*future.player})
    if key in (*learned["report"]["unused"], *layout["texts"]):
        return Change(key, value, blank := np.full(count, "", dtype=object), blank)
    is_actor = key not in (kinds := variable_kinds(layout))
    if is_actor and (not layout["rounds"] or (key := label_key(name)) not in future.player):
        raise unknown("input or actor", name, [*kinds, *future.player[: min(count, 20)]])
    is_here = past.episode == future.episode[0]
    seen = past.action[is_here & (past.player == key)] if is_actor else past.variables[key]
    before = np.repeat(seen[-1:], count) if is_actor else future.variables[key][:count]
    if not is_numeric(before):
        if label_key(value) not in (known := options_of(layout) if is_actor else layout["labels"][key]):
            raise unknown(f"value of {name},", value, known)
        return Change(key, value, before, np.full(count, label_key(value), dtype=object), is_actor)
    if (share := relative_change(value)) is not None:
        return Change(key, value, before, before * (1 + share), is_actor)
    number = as_number(name, value)
    if isinstance(value, str) and value.strip().startswith(("+", "-")) and not (seen < 0).any():
        raise BadInput(
            f"{name}={value} could be a change or a value, and the log's latest {name} is never negative. "
            "Give the new value, or a change in percent such as -10%."
        )
    return Change(key, value, before, np.full(count, number), is_actor)


def as_number(name: str, value: Any) -> float:
    text = {"yes": "1", "no": "0"}.get(label_key(value), str(value).strip())
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = np.nan
    if not abs(number) < 1e30:
        raise BadInput(f"{name} is a number. Give it a value such as 9.5, or a change such as -10%, not {value!r:.60}.")
    return number


def _outlook(reaction: Reaction, level: Floats, ends: Floats, options: list[str] | None) -> Outlook:
    change = (level + reaction.change).clip(0, 1) - level if options else reaction.change
    low, high = (ends[:, end] + change + (np.nan if options else 0) for end in (0, 1))
    series = (level, level + change, change, change - reaction.margin, change + reaction.margin, low, high)
    lists = ([value + 0 if np.isfinite(value) else None for value in rounded(each, 10)] for each in series)
    return Outlook(reaction.verdict, reaction.cause, options[reaction.option] if options else None, *lists)
