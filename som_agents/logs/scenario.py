"""Reads a scenario's settings, and reports each actor's reaction or why the log cannot show it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.logs.notices import collecting, notice
from som_agents.opponents.learned import equation as equations
from som_agents.opponents.learned import scenarios
from som_agents.opponents.learned.actor_rules import PLAYER
from som_agents.opponents.learned.format import Layout, name_key
from som_agents.opponents.learned.history import Floats, label_key
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.learned.named_inputs import LAGS
from som_agents.opponents.learned.rolling import MOST_PERIODS, rolled
from som_agents.opponents.learned.scenarios import Change, Future

if TYPE_CHECKING:
    from pandas import DataFrame

PERIODS = 4

_PERCENTAGE = re.compile(r"\s*([-+−]?)\s*(\d+(?:[.,]\d+)?)\s*%\s*")
_FEWEST_ROWS, _FEWEST_CHANGES, _MOST_ACTORS = 10, 3, 200
_LEAST_SHIFT_IN_CHANCE, _WEAK_RULE = 0.1, 1.3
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

    def to_frame(self) -> "DataFrame":
        """One row for each actor and period."""
        from pandas import DataFrame

        return DataFrame(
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
            lines.append(
                f"{actor} {found.verdict}: {changes}" if changes else f"{actor}: cannot tell, as {found.cause}"
            )
        return "\n".join([*lines, *self.notices])


def relative_change(value: Any) -> float | None:
    """The share that "-10%" or "+5%" stands for. Without a sign, a percentage is a value, as it is in a log."""
    found = _PERCENTAGE.fullmatch(value) if isinstance(value, str) else None
    return float(found[2].replace(",", ".")) / (100 if found[1] == "+" else -100) if found and found[1] else None


def scenario_of(
    learned: Learned, settings: Mapping[str, Any], periods: int, player: str | None, episode: str | None
) -> Scenario:
    if "responses" not in learned:
        cause = "infers a trait" if "trait" in learned else "was saved by an earlier release. Learn it again"
        raise BadInput(f"A scenario needs each actor's rule, and this model {cause}.")
    if not isinstance(periods, int) or not 1 <= periods <= MOST_PERIODS:
        raise BadInput(f"A scenario has from 1 to {MOST_PERIODS} periods, not {periods}.")
    layout, episode = learned["equation"]["layout"], _episode(learned, player, episode)
    rows = [row for row in learned["recent"] if row["episode"] == episode]
    spellings = {label_key(row["player"]): row["player"] for row in rows}
    # A reaction may begin only after the periods that are asked for.
    horizon = max(periods, LAGS + 1)
    usual = scenarios.baseline(equations.moves_for(layout, rows), layout, learned["columns"]["round"], horizon)
    with collecting() as notices:
        unused = {name_key(name) for name in settings} & {*learned["report"]["unused"]}
        changes = dict(
            _change(layout, usual, *setting) for setting in settings.items() if name_key(setting[0]) not in unused
        )
        changed = scenarios.with_changes(usual, changes)
        usual = scenarios.with_changes(usual, {name: _unchanged(usual, name) for name in changes if PLAYER in name})
        names = {name: spellings.get(name.removeprefix(PLAYER), name) if PLAYER in name else name for name in changes}
        series = (
            _chances(learned, usual, changed) if layout["options"] else _numbers(learned, usual, changed, [*changes])
        )
        actors = {}
        for place, key in enumerate(usual.players):
            if key == label_key(player) or (player is None and place < _MOST_ACTORS):
                causes = [_unused(learned, name) for name in sorted(unused)]
                causes += [_obstacle(learned, key, name, names[name], changed.input(name)[place]) for name in changes]
                verdict = "is set" if PLAYER + key in changes else None if settings else "unchanged"
                actors[spellings[key]] = _outlook(series[place], periods, next(filter(None, causes), ""), verdict)
                _warn_of_a_weak_rule(learned, spellings[key], bool(changes))
        if not actors:
            raise BadInput(f"{player} took no part in the last rounds of the log, so it has no next period.")
    words = {names[name]: _in_words(usual.input(name), changed.input(name), change) for name, change in changes.items()}
    words |= {name_key(name): str(value) for name, value in settings.items() if name_key(name) in unused}
    return Scenario(words, periods, episode, actors, notices, dict(settings))


def _episode(learned: Learned, player: str | None, episode: str | None) -> str:
    """The one that is asked for, or else the latest, or the player's latest."""
    rows = [row for row in learned["recent"] if episode is None or row["episode"] == label_key(episode)]
    if not rows:
        raise unknown("episode", episode, [*dict.fromkeys(row["episode"] for row in learned["recent"])][-20:])
    if not (own := [row for row in rows if player is None or label_key(row["player"]) == label_key(player)]):
        raise unknown("player", player, [*dict.fromkeys(row["player"] for row in rows)][:50])
    return own[-1]["episode"]


def _change(layout: Layout, usual: Future, name: str, value: Any) -> tuple[str, Change]:
    kinds, key = equations.variable_kinds(layout), name_key(name)
    if key not in kinds and layout["rounds"] and label_key(name) in usual.players:
        key, kinds = PLAYER + label_key(name), {PLAYER + label_key(name): not layout["options"]}
    if key not in kinds:
        raise unknown("input or actor", name, [*kinds, *usual.players[:20]])
    if not kinds[key]:
        known = [*map(label_key, layout["options"] or [])] if PLAYER in key else layout["labels"].get(key)
        if known and label_key(value) not in known:
            raise unknown(f"value of {name},", value, known)
        return key, Change(label_key(value))
    if (share := relative_change(value)) is not None:
        return key, Change(share, relative=True)
    text = {"yes": "1", "no": "0"}.get(label_key(value), str(value).strip()) if isinstance(value, str | bool) else value
    try:
        number = float(text[:-1]) / 100 if isinstance(text, str) and text.endswith("%") else float(text)
    except (TypeError, ValueError):
        number = np.nan
    if not abs(number) < 1e30:
        raise BadInput(f"{name} is a number. Give it a value such as 9.5, or a change such as -10%, not {value!r:.60}.")
    seen = usual.moves.action if PLAYER in key else usual.moves.variables[key]
    if isinstance(text, str) and text.startswith(("+", "-")) and not (seen < 0).any():
        raise BadInput(
            f"{name}={text} could be a change or a value, and the log's latest {name} is never negative. "
            "Give the new value, or a change in percent such as -10%."
        )
    return key, Change(number)


def _unchanged(usual: Future, name: str) -> Change:
    moves = usual.moves
    return Change(moves.action[(moves.player == name.removeprefix(PLAYER)) & moves.acted][-1])


def _numbers(learned: Learned, usual: Future, changed: Future, names: list[str]) -> list[dict[str, Any]]:
    equation, rows = learned["equation"], usual.rows.ravel()
    found = rolled(equation, usual.moves, rows)
    low, high = equations.interval(equation, found, usual.moves, rows, equations.COVERAGE)
    held = usual.moves.action[rows]
    level, low, high = (
        np.where(np.isnan(held), each, held).reshape(usual.rows.shape) for each in (found.value, low, high)
    )
    change, doubt = scenarios.reactions(equation, learned["responses"], usual, changed, names)
    tables = (level, level + change, change, change - doubt, change + doubt, low + change, high + change)
    return [
        {name: table[:, place] for name, table in zip(_SERIES, tables, strict=True)} for place in range(len(level.T))
    ]


def _chances(learned: Learned, usual: Future, changed: Future) -> list[dict[str, Any]]:
    """Of the option whose chance rises most, or else of the likeliest."""
    equation, found = learned["equation"], list[dict[str, Any]]()
    before, after = (rolled(equation, each.moves, each.rows.ravel()).value for each in (usual, changed))
    for place in range(len(usual.players)):
        old, new = before[place :: len(usual.players)], after[place :: len(usual.players)]
        option = int(((new - old).sum(axis=0) + 1e-3 * old.sum(axis=0)).argmax())
        series = {"baseline": old[:, option], "scenario": new[:, option], "change": (new - old)[:, option]}
        found.append(dict.fromkeys(_SERIES, np.full(len(old), np.nan)) | series)
        found[-1]["option"] = (equation["layout"]["options"] or [])[option]
    return found


def _unused(learned: Learned, name: str) -> str:
    return f"{name} never varied in the log" if name in learned["report"]["constant"] else f"{name} was of no use"


def _obstacle(learned: Learned, player: str, key: str, name: str, value: Any) -> str:
    """Why the log cannot show this player's reaction to this input. What only weakens the answer gets a notice."""
    response = learned["responses"].get(player)
    if key == PLAYER + player:
        return ""
    if not response or response["rows"] < _FEWEST_ROWS:
        return f"the log has under {_FEWEST_ROWS} rows for it, or it is not among the most active"
    if not (reaction := response["reactions"].get(key)):
        is_crowded = PLAYER in key and not learned["equation"]["layout"]["options"]
        return "the log has too many actors to tell their effects apart" * is_crowded
    if not reaction["range"] or reaction["range"][0] == reaction["range"][1]:
        return f"{name} never varied in its rows"
    if "twin" in reaction:
        return f"{name} always moved with {reaction['twin']}, so their effects cannot be told apart"
    if min(reaction["errors"]) < 0:
        return f"it has too few rows with {name}"
    if reaction["changes"] < _FEWEST_CHANGES:
        notice(f"{name} changed fewer than {_FEWEST_CHANGES} times, so its effect may be that of something else.")
    low, high = reaction["range"]
    if not low <= value <= high:
        notice(f"{name} = {value:.6g} is outside what was seen, {low:.6g} to {high:.6g}. No rule is tested there.")
    return ""


def _warn_of_a_weak_rule(learned: Learned, actor: str, is_changed: bool) -> None:
    rule = learned["report"]["rules"].get(actor)
    if is_changed and rule and rule["weight"] < 0.5 and (rule["error"] or 0) > _WEAK_RULE * (rule["model_error"] or 0):
        notice(
            f"{actor}'s rule misses by {rule['error']:.3g} where the best model misses by {rule['model_error']:.3g}, "
            "so it may react in ways that its rule does not show."
        )


def _outlook(series: dict[str, Any], periods: int, cause: str, verdict: Any) -> Outlook:
    least = _LEAST_SHIFT_IN_CHANCE if "option" in series else 1e-9 * np.abs(series["baseline"]).max()
    moved = np.abs(series["change"]) > least
    reaction = "reacts" if moved[:periods].any() else "reacts later" if moved.any() else "does not react"
    verdict = verdict or ("cannot tell" if cause else reaction)
    shown = {name: series[name][:periods] * (np.nan if cause and name != "baseline" else 1) for name in _SERIES}
    lists = {name: _listed(values) for name, values in shown.items()}
    return Outlook(verdict, cause, series.get("option"), **lists)


def _listed(values: Floats) -> Series:
    return [value + 0 if np.isfinite(value) else None for value in equations.rounded(values, 10)]


def _in_words(before: Any, after: Any, change: Change) -> str:
    if before.dtype == object:
        return str(change.value)
    share = f"{change.value:+.4g}"[0] + f"{abs(100 * change.value):.4g}%" if change.relative else f"{change.value:.6g}"
    if np.ptp(before) or np.isnan(before).any():
        return share
    return f"{before[0]:.6g} → {after[0]:.6g}" + f" ({share})" * change.relative
