"""Joins a model's latest rows with the rows that follow them: those of a later file, or the periods to come."""

from collections import Counter
from dataclasses import replace
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from som_agents.logs.log import Log
from som_agents.opponents.learned.features import Features
from som_agents.opponents.learned.forecasting import MOST_PERIODS
from som_agents.opponents.learned.format import Layout, Row, variable_kinds
from som_agents.opponents.learned.history import Column, Indices, Moves, at, codes, is_filled, joined
from som_agents.opponents.learned.learned import Learned

_MOST_ROWS, _MOST_ACTORS = 20_000, 500


def in_order(log: Log) -> Indices:
    """All rows, in their order in time. So the file's order changes no result."""
    moves, episodes = log.moves, joined(log.episode_rank, codes(log.moves.episode))
    time = (episodes, moves.round) if log.columns.get("calendar") else (moves.round, episodes)
    return np.lexsort((np.unique(moves.player, return_inverse=True)[1], *time))


def recent_rows(log: Log, features: Features) -> list[Row]:
    """Where not all fit, everyone's last action counts for more than anyone's earlier ones."""
    rows, owner = np.flatnonzero(features.moves.acted), features.seat if features.calendar else features.player
    from_end = pd.Series(rows).groupby(owner[rows]).cumcount(ascending=False)
    moves = features.moves[np.sort(rows[np.lexsort((-rows, from_end))[:_MOST_ROWS]])]
    actions = [log.option_spellings[key] for key in moves.action] if features.options else _plain(moves.action)
    variables, found = {name: _plain(moves.variables[name]) for name in variable_kinds(features.layout)}, []
    for row, round in enumerate(_plain(moves.round)):
        player, seen = log.spellings[moves.player[row]], {name: column[row] for name, column in variables.items()}
        found.append(Row(episode=moves.episode[row], round=round, player=player, action=actions[row], variables=seen))
    return found


def _plain(column: Column) -> list[Any]:
    values = np.where(is_filled(column), column, np.array(None)).tolist()
    return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]


def continued(past: Moves, log: Log, layout: Layout) -> tuple[Moves, Indices]:
    """Both, and where each of the log's rows is in them.

    An episode goes on unless its rounds start again, which makes it a new one. A row with an action replaces the past
    one of its round. Without rounds, an episode goes on if the new rows bring no history of their own.
    """
    new, spans = log.moves[order := in_order(log)], pd.Series(past.round).groupby(past.episode).agg(["min", "max"])
    start, end = spans.reindex(new.episode).fillna(-np.inf).to_numpy().T
    if layout["rounds"]:
        keys, new_keys = ([*zip(each.episode, each.round, each.player, strict=True)] for each in (past, new))
        given = {key: action for key, action, acted in zip(new_keys, new.action, new.acted, strict=True) if acted}
        same = Counter((key[0], given[key] == old) for key, old in zip(keys, past.action, strict=True) if key in given)
        restarted = {name for name in new.episode[new.round <= start] if same[name, True] <= 9 * same[name, False]}
        past = past[np.flatnonzero([key not in given or key[0] in restarted for key in keys])]
    else:
        restarted, new = {*new.episode[new.acted]}, replace(new, round=new.round + np.maximum(end, 0))
    episodes = np.array([f"\0{name}" if name in restarted else name for name in past.episode.tolist()], dtype=object)
    return replace(past, episode=episodes) + new, len(past) + np.argsort(order)


def skipped_periods(learned: Learned, moves: Moves, rows: Indices) -> Moves:
    """Rows for the periods between an episode's last action and the rows to forecast, so that those roll that far."""
    found, layout = moves[rows[:0]], learned["equation"]["layout"]
    for episode in {*moves.episode[rows][~moves.acted[rows]]} if "step" in layout and "events" not in layout else ():
        if (known := (here := moves.episode == episode) & moves.acted).any():
            ahead = np.round((moves.round[here] - moves.round[known].max()) / layout["step"]).astype(int)
            if len(skipped := np.setdiff1d(np.arange(1, min(ahead.max(), MOST_PERIODS + 1)), ahead)):
                future = next_periods(learned, moves[np.flatnonzero(known)], int(skipped.max()))
                found += future[np.flatnonzero(np.isin(joined(future.round) + 1, skipped))]
    return found


def next_periods(learned: Learned, episode: Moves, periods: int) -> Moves:
    """For the actors that have not left. A number stays as it was, and a label or a yes or no takes its usual value."""
    past, layout, latest = episode[np.argsort(episode.round, kind="stable")], learned["equation"]["layout"], []
    time = joined(past.round)
    for name in sorted([*dict.fromkeys(past.player[::-1])][:_MOST_ACTORS]):
        rows = np.flatnonzero(past.player == name)
        # One that has been silent for far longer than ever before has left.
        if time[-1] - time[rows[-1]] <= 2 * np.diff(time[rows]).max(initial=1) or not layout["rounds"]:
            latest.append(rows[-1])
    future = past[np.tile(latest, periods)]
    step = layout.get("step") or (np.median(np.diff(np.unique(past.round))) if time.max() else 1)
    rounds = past.round.max() + step * np.repeat(np.arange(1, periods + 1), len(latest))
    for name, column in future.variables.items():
        known = past.variables[name][is_filled(past.variables[name])].tolist()
        if name == learned["columns"]["round"]:
            column[:] = rounds
        elif name in layout["texts"]:
            column[:] = ""
        elif known and _is_passing(known):
            column[:] = mode(known)
        elif known:
            column[np.isnan(column) | (name in layout.get("common", ()))] = known[-1]
    return replace(future, round=rounds, action=at(past.action, np.full(len(future), -1)))


def passing_inputs(learned: Learned, episode: str) -> list[str]:
    """Those that `next_periods` sets to their usual value, where that is not every actor's last one."""
    rows, found = [row for row in learned["recent"] if row["episode"] == episode], []
    latest = {row["player"]: row["variables"] for row in rows}.values()
    for name in variable_kinds(layout := learned["equation"]["layout"]).keys() - layout["texts"]:
        known = [value for row in rows if (value := row["variables"].get(name)) is not None]
        if known and _is_passing(known) and any(each.get(name) != mode(known) for each in latest):
            found.append(name)
    return sorted(found)


def _is_passing(values: list[Any]) -> bool:
    """A label or a yes or no, such as a promotion, is not expected to last."""
    return isinstance(values[0], str) or {*values} <= {0, 1}
