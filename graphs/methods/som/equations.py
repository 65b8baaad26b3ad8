"""Our addition to SOM: the action computed by an equation, for as long as that predicts better than the model."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from operator import itemgetter
from statistics import fmean, mode
from typing import Any

import numpy as np

from som_agents.games.spaces import Number, Space, is_number, show
from som_agents.games.view import Event, View
from som_agents.graphs.forecasting.tabular import fitting
from som_agents.graphs.forecasting.tabular.equation import forecast, interval, moves_for, rounded
from som_agents.graphs.forecasting.tabular.features import layout_for
from som_agents.graphs.forecasting.tabular.format import OTHERS_LAST, OWN_LAST, Equation, Row, name_key
from som_agents.graphs.forecasting.tabular.history import WINDOW, Moves, label_key
from som_agents.graphs.methods.som.knowledge import A_LOG, ACTION, Example, Knowledge, Rival, TrackRecord, observed

COVERAGE = 0.8

_MOST_ROWS = 300
_MEMORY_OF_ERRORS, _FEWEST_SCORED = 5, 2


def new_episode(known: Knowledge) -> str:
    taken = {row["episode"] for row in known.get("recent", [])}
    return next(name for number in count(1) if (name := f"game {number}") not in taken)


def rows_of(known: Knowledge, events: Sequence[Event], episode: str) -> list[Row]:
    """The events that an equation can read: all of them for one that predicts a choice, and otherwise numbers."""
    is_choice = "equation" in known and known["equation"]["layout"]["options"]
    return [
        Row(
            episode=episode,
            round=event["round"],
            player=event["player"],
            action=event["action"],
            variables=_variables(known, event["variables"], event["round"]),
        )
        for event in events
        if is_choice or is_number(event["action"])
    ]


def _variables(known: Knowledge, variables: Mapping[str, Any], round: int) -> dict[str, Any]:
    """A log may have had its own name for the round."""
    name = known["log"]["columns"]["round"] if "log" in known else None
    return ({name: round} if name else {}) | observed(variables, round)


def with_rows(known: Knowledge, rows: Sequence[Row], rivals: Collection[str]) -> Knowledge:
    """Remember the rows, and fit the equation to the rivals' again. One from a log rests on more, and stays."""
    recent = [*known.get("recent", []), *rows][-_MOST_ROWS:]
    known = {**known, "recent": recent}
    theirs = np.flatnonzero([row["player"] in rivals for row in recent])
    if "log" in known or len(theirs) < fitting.FEWEST_ROWS:
        return known
    kinds: dict[str, bool] = {}
    for row in recent:
        kinds |= {
            name_key(n): is_number(v) or isinstance(v, bool) for n, v in row["variables"].items() if v is not None
        }
    moves = Moves.of(recent, kinds, choice=False)
    layout = layout_for(moves, theirs, options=None, rounds=True)
    # Trees would take seconds a move, and make the memory large.
    design = fitting.choose(moves, theirs, layout, trees=False)
    return {**known, "equation": fitting.fit(moves, theirs, layout, design)}


def placed(
    known: Knowledge, view: View, rivals: Mapping[str, Rival], episode: str
) -> tuple[dict[str, Rival], list[Row]]:
    """The rivals with the round of their next action and the values of the graph's roots, and this game's rows."""
    history = rows_of(known, view.history[-(WINDOW + 1) * len(view.players) :], episode)
    moved = {row["player"] for row in history if row["round"] >= view.round}
    found = {}
    for name, rival in rivals.items():
        round = view.round + (name in moved)
        given = {name_key(n): value for n, value in _variables(known, rival["variables"], round).items()}
        given |= last_actions(history, name, round)
        roots = {node: given.get(name_key(node)) for node in known["graph"]["observations"]}
        found[name] = {**rival, "variables": rival["variables"] | roots, "at": {"episode": episode, "round": round}}
    return found, history  # type: ignore[return-value]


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


def compute(known: Knowledge, history: Sequence[Row], rivals: Mapping[str, Rival]) -> dict[str, Example]:
    """The equation's step for each rival whose next action it can predict. `history` is their episode's."""
    if "equation" not in known or not rivals:
        return {}
    equation = known["equation"]
    asked = [Row(**r["at"], player=name, action=None, variables=r["variables"]) for name, r in rivals.items()]
    moves, rows = moves_for(equation["layout"], [*history, *asked]), len(history) + np.arange(len(asked))
    found, steps = forecast(equation, moves, rows), {}
    ends = None if equation["layout"]["options"] else np.column_stack(interval(equation, found, moves, rows, COVERAGE))
    for index, (name, rival) in enumerate(rivals.items()):
        legal = Space.of(rival["legal"])
        parents = {node: rival["variables"].get(node) for node in known["graph"]["observations"]}
        step = Example(node=ACTION, parents=parents, value=None, reasoning="", kind=legal.name, source="equation")
        if ends is None:
            step["value"], detail = _likeliest(equation, found.value[index], legal)
        elif isinstance(legal, Number):
            # A log shows the range of past actions, which is no rule; a game's range is one.
            limits = (-np.inf, np.inf) if known["game"] == A_LOG else (legal["min"], legal["max"])
            value, *step["interval"] = rounded(np.clip([found.value[index], *ends[index]], *limits), 12)
            step["value"] = round(value) if legal["whole"] else value
            detail = f"{COVERAGE:.0%} interval {' to '.join(map(show, step['interval']))}"
        if step["value"] is not None:
            steps[name] = step
            step["reasoning"] = f"Computed by a fitted equation, not reasoned by the model: {detail}."
    return steps


def _likeliest(equation: Equation, chances: Any, legal: Space) -> tuple[Any, str]:
    allowed = {label_key(action): action for action in legal.actions() or ()} if legal["kind"] == "choice" else {}
    for index in np.argsort(-chances, kind="stable"):
        if (option := label_key((equation["layout"]["options"] or [])[index])) in allowed:
            return allowed[option], f"a chance of {chances[index]:.0%}"
    return None, ""


def leads(known: Knowledge, rival: Rival) -> bool:
    """Whether the equation has predicted this rival better. Until that shows, only one from a log is trusted."""
    record = rival.get("record")
    return record["equation"] < record["model"] if record and record["rows"] >= _FEWEST_SCORED else "log" in known


def scored(record: TrackRecord | None, by_model: Any, by_equation: Any, actual: Any) -> TrackRecord:
    """The record after one more action. Old errors fade, so the lead can change hands."""
    before = record or TrackRecord(model=0, equation=0, rows=0)
    weight = 1 / min(before["rows"] + 1, _MEMORY_OF_ERRORS)
    return TrackRecord(
        model=before["model"] + weight * (miss(by_model, actual) - before["model"]),
        equation=before["equation"] + weight * (miss(by_equation, actual) - before["equation"]),
        rows=before["rows"] + 1,
    )


def miss(predicted: Any, actual: Any) -> float:
    return float(abs(predicted - actual) if is_number(predicted) and is_number(actual) else predicted != actual)
