"""Joins a model's latest rows with the rows that follow them: those of a later file, or the periods to come."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.logs.log import Log
from som_agents.opponents.learned.features import variable_kinds
from som_agents.opponents.learned.forecasting import MOST_PERIODS
from som_agents.opponents.learned.format import Layout, Row
from som_agents.opponents.learned.history import Column, Indices, Lookback, Moves, at, is_filled, is_numeric, joined
from som_agents.opponents.learned.learned import Columns

_MOST_ROWS, _MOST_ACTORS = 20_000, 500


def in_order(log: Log) -> Indices:
    """All rows, in their order in time. So the file's order changes no result."""
    moves, episodes = log.moves, joined(log.episode_rank, Lookback(log.moves).episode)
    time = (episodes, moves.round) if log.columns.get("calendar") else (moves.round, episodes)
    return np.lexsort((np.unique(moves.player, return_inverse=True)[1], *time))


def recent_rows(log: Log, lookback: Lookback, layout: Layout) -> list[Row]:
    """Where not all fit, everyone's last action counts for more than anyone's earlier ones."""
    moves, rows = lookback.moves, np.flatnonzero(lookback.moves.acted)
    owner = (lookback.seat if layout.get("calendar") else lookback.player)[rows]
    by_owner = np.argsort(owner, kind="stable")
    from_end = np.searchsorted(owner[by_owner], owner[by_owner], side="right") - np.arange(len(rows))
    moves = moves[np.sort(rows[by_owner][np.lexsort((-by_owner, from_end))[:_MOST_ROWS]])]
    actions = [log.option_spellings[key] for key in moves.action] if layout["options"] else _plain(moves.action)
    variables = {name: _plain(moves.variables[name]) for name in variable_kinds(layout)}
    found = []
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
    order = in_order(log)
    new, starts, ends = log.moves[order], dict[str, float](), dict[str, float]()
    for episode, round in zip(past.episode.tolist(), past.round.tolist(), strict=True):
        starts[episode], ends[episode] = min(starts.get(episode, round), round), max(ends.get(episode, round), round)
    last = np.array([ends.get(episode, -np.inf) for episode in new.episode.tolist()])
    if layout["rounds"]:
        old, given = _actions(past), _actions(new)
        repeats = Counter((key[0], old[key] == action) for key, action in given.items() if key in old)
        restarted = {e for e, r in zip(new.episode, new.round, strict=True) if r <= starts.get(e, -np.inf)}
        restarted = {episode for episode in restarted if repeats[episode, True] <= 9 * repeats[episode, False]}
        past = past[np.flatnonzero([key not in given or key[0] in restarted for key in _keys(past)])]
    else:
        restarted = {*new.episode[new.acted]}
        new = replace(new, round=new.round + np.maximum(last, 0))
    episodes = np.array([f"\0{name}" if name in restarted else name for name in past.episode.tolist()], dtype=object)
    both = replace(past, episode=episodes) + new
    return both, len(past) + np.argsort(order)


def _keys(moves: Moves) -> list[tuple[str, float, str]]:
    return list(zip(moves.episode.tolist(), moves.round.tolist(), moves.player.tolist(), strict=True))


def _actions(moves: Moves) -> dict[tuple[str, float, str], Any]:
    return {key: action for key, action, acted in zip(_keys(moves), moves.action, moves.acted, strict=True) if acted}


def skipped_periods(moves: Moves, rows: Indices, columns: Columns, layout: Layout) -> Moves:
    """Rows for the periods between an episode's last action and the rows to forecast, so that those roll that far."""
    found, step = moves[rows[:0]], layout.get("step")
    for episode in {*moves.episode[rows][~moves.acted[rows]]} if step and not columns.get("events") else ():
        here = moves.episode == episode
        if step and (known := here & moves.acted).any():
            ahead = np.round((moves.round[here] - moves.round[known].max()) / step).astype(int)
            if len(skipped := np.setdiff1d(np.arange(1, min(ahead.max(), MOST_PERIODS + 1)), ahead)):
                future = next_periods(moves[np.flatnonzero(known)], episode, int(skipped.max()), columns, layout)
                found += future[np.flatnonzero(np.isin(joined(future.round) + 1, skipped))]
    return found


def next_periods(past: Moves, episode: str, periods: int, columns: Columns, layout: Layout) -> Moves:
    """For the actors that have not left. A number stays as it was, and a label or a yes or no takes its usual value."""
    here = np.flatnonzero(past.episode == episode)
    past, latest = past[here[np.argsort(past.round[here], kind="stable")]], []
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
        if name == columns["round"]:
            column[:] = rounds
        elif name in layout["texts"]:
            column[:] = ""
        elif known and (not is_numeric(column) or {*known} <= {0, 1}):
            column[:] = Counter(known).most_common(1)[0][0]
        elif known:
            column[np.isnan(column) | (name in layout.get("common", ()))] = known[-1]
    return replace(future, round=rounds, action=at(past.action, np.full(len(future), -1)))
