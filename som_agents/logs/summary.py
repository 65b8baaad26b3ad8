"""Puts what was learned from a log into the form of SOM's memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.spaces import Choice, Number, Space
from som_agents.graphs.som.equations import last_actions
from som_agents.graphs.som.knowledge import (
    A_LOG,
    ACTION,
    FORMAT,
    FORMAT_VERSION,
    Effect,
    GraphData,
    Rival,
)
from som_agents.graphs.som.storage import SavedModel
from som_agents.logs.log import Log
from som_agents.logs.timelines import timelines
from som_agents.opponents.learned.equation import variable_kinds
from som_agents.opponents.learned.features import history_kept
from som_agents.opponents.learned.format import Equation, Row
from som_agents.opponents.learned.history import Indices, codes
from som_agents.opponents.learned.learned import Columns, Learned
from som_agents.opponents.learned.training import Trained
from som_agents.opponents.learned.traits import trait_kinds

_MOST_PLAYERS, _MOST_ROWS = 500, 20_000
_RULES = (
    'This is a log of players\' past decisions. Each decision is a "{action}", made after seeing some observations.'
)


def saved_model(learned: Learned) -> SavedModel:
    """With an edge from each input to what is learned, and no opponents yet."""
    nodes = [*trait_kinds(learned["trait"])] if "trait" in learned else list(learned["report"]["effects"])
    return SavedModel(
        format=FORMAT,
        version=FORMAT_VERSION,
        game=A_LOG,
        rules=_RULES.format(action=learned["columns"]["action"]),
        learned=learned,
        graph=GraphData(observations=nodes, hidden={}, edges=[[node, ACTION] for node in nodes], retired={}, clock=0),
        rivals={},
    )


def knowledge_of(
    log: Log, columns: Columns, trained: Trained, report: dict[str, Any], forecasts: Mapping[int, list[Any]]
) -> SavedModel:
    """`forecasts` are those of the rows that were held out."""
    equation, design = trained.equation, trained.design
    effects = [
        Effect(parent=node, child=ACTION, effect=effect, rows=len(design.rows))
        for node, effect in report["effects"].items()
    ]
    order = log.in_order()
    latest = list(dict(zip(log.moves.player[order].tolist(), order.tolist(), strict=True)).values())
    if len(latest) > _MOST_PLAYERS:
        latest = order[np.isin(order, latest)][-_MOST_PLAYERS:].tolist()
    recent = [
        row_of(log, equation, index) for index in _tail(log, order, latest, history_kept(equation["layout"])).tolist()
    ]
    known = saved_model(Learned(columns=columns, report=report, equation=equation, recent=recent))
    known["learned"]["rules"] = {log.spellings[key]: rule.to_json() for key, rule in trained.readable.rules.items()}
    known["learned"]["responses"] = trained.readable.responses
    known["learned"]["timelines"] = timelines(log, forecasts)
    known["graph"]["effects"] = effects
    legal, episodes = legal_of(log, columns, equation), by_episode(recent)
    for row in (row_of(log, equation, index) for index in latest):
        known["rivals"][row["player"]] = rival_at(known, row, episodes.get(row["episode"], []), legal)
    return known


def _action(log: Log, index: int) -> Any:
    action = log.moves.action[index]
    return log.option_spellings[action] if log.option_spellings else _plain(action)


def by_episode(rows: Sequence[Row]) -> dict[str, list[Row]]:
    episodes: dict[str, list[Row]] = {}
    for row in rows:
        episodes.setdefault(row["episode"], []).append(row)
    return episodes


def legal_of(log: Log, columns: Columns, equation: Equation) -> Space:
    """The actions that the log shows to be possible."""
    if options := equation["layout"]["options"]:
        return Choice(options, name=columns["action"])
    ends = float(np.nanmin(log.moves.action)), float(np.nanmax(log.moves.action))
    return Number(*ends, whole=equation["whole"], name=columns["action"])


def rival_at(known: SavedModel, row: Row, history: Sequence[Row], legal: Space) -> Rival:
    """The row's player, just before that action. `history` is of the same episode."""
    values = row["variables"] | last_actions(history, row["player"], row["round"])
    return Rival(
        pool=[],
        variables={node: values.get(node) for node in known["graph"]["observations"]},
        legal=dict(legal),
        capped_by=[],
        steps=[],
        at={"episode": row["episode"], "round": row["round"]},
    )


def row_of(log: Log, equation: Equation, index: int) -> Row:
    moves = log.moves
    return Row(
        episode=moves.episode[index],
        round=_plain(moves.round[index]),
        player=log.spellings[moves.player[index]],
        action=_action(log, index),
        variables={name: _plain(moves.variables[name][index]) for name in variable_kinds(equation["layout"])},
    )


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value or None
    return None if np.isnan(value) else int(value) if value.is_integer() else float(value)


def _tail(log: Log, order: Indices, latest: Sequence[int], kept: int) -> Indices:
    """The rows that later forecasts and explanations look back on, with those of the `latest` rows first in line."""
    moves, size = log.moves, len(log.moves)
    episode = codes(moves.episode)
    seat = codes(episode * size + codes(moves.player))
    by_seat = order[np.argsort(seat[order], kind="stable")]
    from_end = np.full(size, size)
    from_end[by_seat] = np.searchsorted(seat[by_seat], seat[by_seat], side="right") - np.arange(len(by_seat))
    moment = np.zeros(size, dtype=np.intp)
    moment[order] = np.cumsum(
        (np.diff(episode[order], prepend=-1) != 0) | (np.diff(moves.round[order], prepend=0) != 0)
    )
    is_context = np.isin(moment, [moment[latest] - back for back in (1, 2, 3)])
    wanted = order[((from_end <= kept + 1) | is_context)[order]]
    is_urgent = (is_context | np.isin(seat, seat[latest]))[wanted]
    # Where not all fit, everyone's last action counts for more than anyone's twelfth-last.
    places = np.lexsort((-np.arange(len(wanted)), from_end[wanted], ~is_urgent))[:_MOST_ROWS]
    return wanted[np.sort(places)]
