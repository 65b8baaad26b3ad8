"""What actors would do with some inputs set: in the periods to come (a scenario), or in one row (a what-if)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import show
from som_agents.logs.continuation import next_periods
from som_agents.logs.notices import collecting, notice
from som_agents.logs.reactions import Change, Reaction, Reactions
from som_agents.opponents.causal.intervention import Explanation, beyond
from som_agents.opponents.causal.knowledge import ACTION
from som_agents.opponents.learned.features import Features, action_table, options_of
from som_agents.opponents.learned.forecasting import MOST_PERIODS, estimates, rolled, within_limits
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, name_key, rounded, variable_kinds
from som_agents.opponents.learned.history import Floats, Indices, Moves, is_numeric, label_key
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.rules import Rule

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
    number = _as_number(name, value)
    if isinstance(value, str) and value.strip().startswith(("+", "-")) and not (seen < 0).any():
        raise BadInput(
            f"{name}={value} could be a change or a value, and the log's latest {name} is never negative. "
            "Give the new value, or a change in percent such as -10%."
        )
    return Change(key, value, before, np.full(count, number), is_actor)


def _as_number(name: str, value: Any) -> float:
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


def what_if(learned: Learned, player: str, given: Mapping[str, Any]) -> Explanation:
    """Forecasts the actor's latest row again."""
    layout, recent = learned["equation"]["layout"], learned["recent"]
    past, changed = Features(layout, moves := Moves.of(recent, layout)), Moves.of(recent, layout)
    row = np.flatnonzero(moves.player == label_key(player))[-1:]
    earlier = past.periods(row, 1, moves.acted)[0]
    others = (past.period == past.period[earlier]) & (moves.player != label_key(player)) & (earlier >= 0)
    last = {OWN_LAST: np.setdiff1d(past.previous[row], -1), OTHERS_LAST: np.flatnonzero(others & layout["rounds"])}
    before = recent[row[0]]["variables"] | {node: _typical([recent[r]["action"] for r in last[node]]) for node in last}
    steps = learned.get("som", {}).get("rivals", {}).get(player, {}).get("steps", [])
    before |= {step["node"]: step["value"] for step in steps if step["node"] != ACTION}
    places, fixed = dict.fromkeys(moves.variables, row) | last, dict[str, Any]()
    for name, value in given.items():
        if relative_change(value) is not None:
            raise BadInput("A change in percent lasts, so it is a scenario. Use: model.scenario(set, periods=4)")
        if (node := name_key(name)) in learned["report"].get("constant", ()):
            raise BadInput(f"The log cannot answer, as {node} never varied in it.")
        if node not in places:
            raise unknown("node", name, list(places))
        if not len(places[node]):
            raise BadInput(f"{node} cannot be set, as no such action came before this player's latest.")
        column = changed.variables.get(node, changed.action)
        fixed[node] = _as_number(name, value) if is_numeric(column) else value
        column[places[node]] = fixed[node] if is_numeric(column) else label_key(value)
    usual, step = (_step(learned, player, each, row) for each in (moves, changed))
    outside = {}
    if player in learned.get("rules", {}):
        rule, table = Rule.from_json(learned["rules"][player]), Features(layout, changed).table(row)
        inputs = {name: table.columns[name].item() for name in rule.parents}
        outside = {name: rule.ranges[name] for name in rule.outside(inputs)}
        for name, seen in outside.items():
            notice(f"{name} = {show(inputs[name])} is {beyond(seen)}.")
        lagged = {table.origins[name].node for name in inputs if table.origins[name].back}
        for node in sorted(lagged & fixed.keys() - last.keys()):
            notice(f"{player} reacts to {node} in later periods. To see them, add --periods 4.")
    after, steps = before | fixed | {ACTION: step["value"]}, [step | {"parents": before | fixed}]
    return Explanation(player, fixed, before | {ACTION: usual["value"]}, after, steps, outside)


def _typical(actions: list[Any]) -> Any:
    if not actions or isinstance(actions[0], str):
        return max(actions, key=actions.count, default=None)
    return rounded([np.mean(actions)])[0]


def _step(learned: Learned, player: str, moves: Moves, row: Indices) -> Any:
    """Where the actor's rule has half the weight or more, its own value is the answer."""
    equation, options = learned["equation"], learned["equation"]["layout"]["options"]
    found, place = estimates(equation, moves, row), len(equation["members"])
    by_rule = within_limits(equation, found.guesses.values[:, place], moves, row)

    def plain(values: Any) -> Any:
        if options:
            return options[values.argmax()]
        return rounded(values[0], 12)[0] if equation["digits"] else round(values.item())

    value, reasoning = plain(found.value), "Computed by a fitted equation."
    if found.weights[0, place] >= 0.5:
        text = learned["report"]["rules"][player]["text"]
        value, reasoning = plain(by_rule), f"Computed by its rule, a fitted equation: {text}."
    elif not np.isnan(by_rule).any():
        reasoning += f" Its rule alone gives {show(plain(by_rule))}."
    step = {"node": ACTION, "value": value, "source": "equation", "examples": []}
    if options:
        return step | {"reasoning": f"{reasoning} Its chance is {found.value[0, options.index(value)]:.0%}."}
    low, high = rounded(found.quantiles[0] + value - found.value[0], 10)
    return step | {"interval": [low, high], "reasoning": f"{reasoning} 80% interval {low:.6g} to {high:.6g}."}
