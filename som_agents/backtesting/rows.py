"""Chooses the rows that a backtest scores, and the units over which its intervals are taken."""

import math
from collections import defaultdict
from typing import Any

from som_agents.arena.recording import Recording, Step
from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_rng
from som_agents.games.spaces import Text
from som_agents.logs.notices import notice

_FEWEST_UNITS = 6
# Errors in nearby rounds are alike. The means of a few long blocks are nearly independent; those of many are not.
_MOST_BLOCKS, _ROUNDS_FOR_MOST, _SHORTEST_BLOCK = 8, 100, 4


def choose_rows(recordings: list[Recording], sample: int | None, seed: int) -> tuple[str, list[str]]:
    """Mark the steps to score, and drop what has none. Gives the name of the unit, and notes on what was done."""
    if sample is not None and not (type(sample) is int and sample >= 1):
        raise BadInput(f"A sample is a number of rows, 1 or more, not {sample!r}.")
    for recording in recordings:
        _find_previous(recording)
    steps = [step for recording in recordings for step in _scored(recording)]
    if not (rows := sum(len(step.previous) for step in steps)):
        raise BadInput(
            "Nothing can be scored: no opponent has a number or a choice that follows an earlier one of its own. "
            "If each acts once in an episode, use --memory carry."
        )
    kept = 0
    for step in derive_rng(seed, "sample").sample(steps, len(steps)):
        step.previous = step.previous if sample is None or kept < sample else {}
        kept += len(step.previous)
    for recording in recordings:
        last = max((n for n, e in enumerate(recording.episodes) if any(s.previous for s in e.steps)), default=-1)
        episodes = recording.episodes[: last + 1]
        recording.episodes = [e for e in episodes if recording.carries_memory or any(s.previous for s in e.steps)]
    why = "is not in the sample, or has" if kept < rows else "has"
    for name in (f"{each.name} against {each.opponent}" for each in recordings if not each.episodes):
        notice(f"{name} is left out. It {why} no number or choice that follows an earlier one.")
    recordings[:] = [recording for recording in recordings if recording.episodes]
    in_blocks = [_set_units(recording) for recording in recordings]
    where = "" if recordings[0].carries_memory else " in an episode"
    share = f"a sample of {kept:,} of the {rows:,}" if kept < rows else f"the {rows:,}"
    notes = [f"Each agent predicts {share} actions that follow an earlier one by the same actor{where}."]
    if further := sum(len(step.events) - len({event["player"] for event in step.events}) for step in steps):
        notes.append(f"Only an actor's first action of a round is scored. Agents still see the {further:,} others.")
    if recordings[0].carries_memory:
        notes.append("Memory carries from each episode to the next, which assumes that they followed one another.")
    if any(in_blocks):
        return "block", [*notes, "Episodes are few, so the 95% intervals are over long blocks of their rounds."]
    return "episode", [*notes, "Intervals are 95%, over episodes."]


def _scored(recording: Recording) -> list[Step]:
    return [step for episode in recording.episodes for step in episode.steps if step.previous]


def _find_previous(recording: Recording) -> None:
    """The control needs an earlier action, and every agent is scored where the control is."""
    latest: dict[tuple[str, str], Any] = {}
    for episode in recording.episodes:
        if not recording.carries_memory:
            latest.clear()
        for step in episode.steps:
            for event in step.events:
                legal, key = step.legal.get(event["player"]), (event["player"], event["kind"])
                if key in latest and legal and not isinstance(legal, Text):
                    step.previous[event["player"]] = latest[key]
            latest |= {(event["player"], event["kind"]): event["action"] for event in step.events}


def _set_units(recording: Recording) -> bool:
    """Whether the episodes had to be cut into blocks."""
    groups = defaultdict(list)
    for episode in recording.episodes:
        for step in (step for step in episode.steps if step.previous):
            groups[episode.group].append(step)
    in_all = _MOST_BLOCKS if len(_scored(recording)) >= _ROUNDS_FOR_MOST else _FEWEST_UNITS
    wanted, units = 1 if len(groups) >= _FEWEST_UNITS else math.ceil(in_all / len(groups)), 0
    for steps in groups.values():
        blocks = max(1, min(wanted, len(steps) // _SHORTEST_BLOCK))
        for index, step in enumerate(steps):
            step.unit = units + index * blocks // len(steps)
        units += blocks
    return units > len(groups)
