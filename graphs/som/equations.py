"""Our addition to SOM: the action computed by an equation. This is its only link to the tabular learner.

The equations stand beside SOM's part of a memory or a saved file, which these functions take as `parts`:
"learned" is from a log and never changes, and "fitted" holds the latest actions in play, and the equation that is
fitted to them if there is no other.
"""

import logging
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import count
from operator import itemgetter
from statistics import fmean, mode
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.spaces import Number, Space, is_number, show
from som_agents.games.view import Event, View
from som_agents.graphs.som.knowledge import A_LOG, ACTION, Effect, Example, GraphData, Knowledge, Place, Rival
from som_agents.graphs.som.observations import CONTEXT, FROM_HISTORY, observed, variable_names
from som_agents.opponents.contract import State
from som_agents.opponents.learned import refitting
from som_agents.opponents.learned.equation import rounded, variable_kinds
from som_agents.opponents.learned.forecaster import LearnedForecaster
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Row, name_key
from som_agents.opponents.learned.history import WINDOW
from som_agents.opponents.learned.learned import KEY, Learned

LEARNED, FITTED = KEY, "fitted"
COVERAGE = 0.8

Parts = Mapping[str, Any]

_RELIED_ON = 0.05
_UNLIMITED = 1e15
_log = logging.getLogger(__name__)


def require_use_for(known: Knowledge, learned: Learned, view: View) -> None:
    """A log seldom has just a game's variables. It is refused only if it is about something else."""
    if "equation" not in learned:
        raise BadInput("This model predicts no action, so SOM cannot start from it.")
    wanted = "choice" if learned["equation"]["layout"]["options"] else "number"
    kinds = {view.as_seen_by(rival).legal["kind"] for rival in view.rivals}
    if known["game"] == A_LOG and kinds and kinds.isdisjoint({wanted, "text"}):
        raise BadInput(f"The opponent model predicts a {wanted}, and this game's action is a {min(kinds)}.")
    theirs = variable_names(view)
    if (lacking := _lacking(known, learned, view)) and _own_columns(known, learned).isdisjoint(map(name_key, theirs)):
        raise BadInput(
            f"The opponent model relies on the columns {', '.join(lacking)}, and this game has {', '.join(theirs)}. "
            "Learn it again with those columns renamed or ignored."
        )


def warn_of_gaps(known: Knowledge, learned: Learned, view: View) -> None:
    if lacking := _lacking(known, learned, view):
        _log.warning("This game has no %s, on which the opponent model's equation relies.", ", ".join(lacking))


def _own_columns(known: Knowledge, learned: Learned) -> set[str]:
    """The observations of a log that only a game's variables can supply."""
    return set(known["graph"]["observations"]) - {*FROM_HISTORY, OTHERS_LAST, learned["columns"]["round"] or ""}


def _lacking(known: Knowledge, learned: Learned, view: View) -> list[str]:
    absent = _own_columns(known, learned) - set(map(name_key, variable_names(view)))
    effects = known["graph"].get("effects", [])
    return [e["parent"] for e in effects if e["parent"] in absent and e["child"] == ACTION and e["effect"] > _RELIED_ON]


def columns_for(view: View, parts: Parts) -> dict[str, str]:
    """How a log would spell each of the view's variables."""
    return {name: name_key(name) for name in variable_names(view)} if LEARNED in parts else {}


def settled_effects(graph: GraphData, parts: Parts) -> list[Effect]:
    """The effects that were measured on a whole log, which a few cases should not replace."""
    equation = parts.get(LEARNED, {}).get("equation")
    read = {OWN_LAST, OTHERS_LAST, *variable_kinds(equation["layout"])} if equation else set()
    return [effect for effect in graph.get("effects", []) if effect["parent"] in read and effect["child"] == ACTION]


def new_episode(parts: Parts) -> str:
    """Views may reuse an episode's name, so a game's rows are filed under a name of our own."""
    taken = {row["episode"] for row in _recent(parts)}
    return next(name for number in count(1) if (name := f"game {number}") not in taken)


def _recent(parts: Parts) -> list[Row]:
    return [row for key in (LEARNED, FITTED) for row in parts.get(key, {}).get("recent", [])]


def updated(parts: Parts, view: View, events: Sequence[Event], episode: str) -> Learned:
    """The "fitted" part after these events. An equation from a log rests on more, so none is fitted beside it."""
    fitted: Learned = parts.get(FITTED) or refitting.unfitted()
    if not (rows := _rows(parts, events, episode)):
        return fitted
    fitted = refitting.with_rows(fitted, rows)
    return fitted if LEARNED in parts else refitting.refitted(fitted, view.players.keys() - {view.seat})


def _rows(parts: Parts, events: Sequence[Event], episode: str) -> list[Row]:
    """The events that an equation can read: all of them for one that predicts a choice, and otherwise numbers."""
    is_choice = LEARNED in parts and parts[LEARNED]["equation"]["layout"]["options"]
    return [
        Row(
            episode=episode,
            round=event["round"],
            player=event["player"],
            action=event["action"],
            variables=observed(event["variables"], event["round"]),
        )
        for event in events
        if is_choice or is_number(event["action"])
    ]


def placed(graph: GraphData, parts: Parts, view: View, name: str, rival: Rival, episode: str) -> Rival:
    """The opponent with the round of its next action, and with values for the roots that a log named."""
    history = _rows(parts, view.history[-(WINDOW + 1) * len(view.players) :], episode)
    round = view.round + any(row["player"] == name and row["round"] >= view.round for row in history)
    variables = rival["variables"]
    if LEARNED in parts:
        given = {parts[LEARNED]["columns"]["round"]: round} | last_actions(history, name, round)
        given |= {name_key(key): value for key, value in view.players[name]["variables"].items()}
        variables = variables | {node: given[node] for node in graph["observations"] if node in given}
    return {**rival, "variables": variables, "at": Place(episode=episode, round=round)}


def last_actions(history: Sequence[Row], player: str, round: float) -> dict[str, Any]:
    """The values of the two nodes that stand for the history, which is in the order of its rounds."""
    own, others = ([history[index]["action"] for index in found] for found in _latest(history, player, round))
    typical = (
        (rounded([fmean(others)])[0] if all(map(is_number, others)) else mode(map(show, others))) if others else None
    )
    return {OWN_LAST: own[0] if own else None, OTHERS_LAST: typical}


def with_last_actions(history: Sequence[Row], player: str, round: float, fixed: Mapping[str, Any]) -> list[Row]:
    """The history as it would be if those two nodes had the values in `fixed`."""
    rows = list(history)
    for node, found in zip((OWN_LAST, OTHERS_LAST), _latest(history, player, round), strict=True):
        for index in found if node in fixed else ():
            rows[index] = {**rows[index], "action": fixed[node]}
    return rows


def _latest(history: Sequence[Row], player: str, round: float) -> tuple[list[int], list[int]]:
    """Where the player's last action before the round is, and where the others' of the round before are."""
    end = bisect_left(history, round, key=itemgetter("round"))
    start = bisect_left(history, history[end - 1]["round"], key=itemgetter("round")) if end else 0
    own = next(([index] for index in reversed(range(end)) if history[index]["player"] == player), [])
    return own, [index for index in range(start, end) if history[index]["player"] != player]


def step_for(known: Knowledge, parts: Parts, view: View, name: str, rival: Rival) -> Example | None:
    """The equation's step for the opponent's next action in this view, if there is one that can predict it."""
    forecast = LearnedForecaster().forecast(
        view, name, State(memory={LEARNED: parts.get(LEARNED) or parts.get(FITTED)})
    )
    if forecast is None:
        return None
    legal = Space.of(rival["legal"])
    parents = {node: rival["variables"].get(node) for node in known["graph"]["observations"] if node not in CONTEXT}
    (value, chance), *_ = forecast.likeliest(1)
    step = Example(node=ACTION, parents=parents, value=value, reasoning="", kind=legal.name, source="equation")
    detail = f"a chance of {chance:.0%}"
    if isinstance(legal, Number):
        shares = (0.5, (1 - COVERAGE) / 2, (1 + COVERAGE) / 2)
        value, *step["interval"] = rounded(map(forecast.quantile, shares), 12)
        step["value"] = int(value) if legal["whole"] else value
        detail = f"{COVERAGE:.0%} interval {' to '.join(map(show, step['interval']))}"
    return {**step, "reasoning": f"Computed by a fitted equation, not reasoned by the model: {detail}."}


def step_supposing(known: Knowledge, parts: Parts, name: str, rival: Rival, fixed: Mapping[str, Any]) -> Example | None:
    """The equation's step for the opponent as it was last seen, but with the `fixed` values."""
    if "at" not in rival:
        return None
    at, legal = rival["at"], Space.of(rival["legal"])
    rows = [row for row in _recent(parts) if row["episode"] == at["episode"] and row["round"] < at["round"]]
    rows = with_last_actions(rows, name, at["round"], fixed)
    if known["game"] == A_LOG and isinstance(legal, Number):
        # A log shows the range of past actions, which is no rule; a game's range is one.
        legal = Number(-_UNLIMITED, _UNLIMITED, whole=legal["whole"], name=legal.name)
    rival = {**rival, "variables": {**rival["variables"], **fixed}}
    players: dict[str, Any] = {row["player"]: {"variables": {}, "legal": legal} for row in rows}
    players[name] = {"variables": rival["variables"], "legal": legal}
    history = [{**row, "id": index, "kind": legal.name} for index, row in enumerate(rows)]
    view = View(rules="", seat=name, players={name: {"legal": legal}})
    return step_for(known, parts, view.replace(players=players, history=history, round=at["round"]), name, rival)
