"""The graph's roots: an opponent's public variables, and the history of play (SOM, sections 4.1 and 4.3)."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.view import Event, View
from som_agents.graphs.som.knowledge import (
    A_LOG,
    ACTION,
    FORMAT,
    FORMAT_VERSION,
    Knowledge,
    Rival,
    minimal_graph,
)
from som_agents.llm.transcript import estimate_tokens, show_action, show_variables

OWN_LAST, OUR_LAST = "own_last_action", "our_last_action"
HISTORY, REFLECTION = "recent_history", "last_reflection"
CONTEXT = (HISTORY, REFLECTION)
"""The roots that are long texts. Every inference reads them, and no step or example repeats them."""
FROM_HISTORY = (OWN_LAST, OUR_LAST, *CONTEXT)

_RECENT_MOVES, _RECENT_TOKENS = 8, 600


def observed(variables: Mapping[str, Any], round: int) -> dict[str, Any]:
    """A game with no variables still has its round."""
    return dict(variables) or {"round": round}


def variable_names(view: View) -> list[str]:
    rivals = (entry for player, entry in view.players.items() if player != view.seat)
    names = list(dict.fromkeys(name for entry in rivals for name in observed(entry["variables"], view.round)))
    for name in {ACTION, *CONTEXT} & set(names):
        raise BadInput(f"SOM keeps the name {name!r} for a node of its own. Rename that variable.")
    return names or ["round"]


def _root_names(view: View) -> list[str]:
    is_onlooker = not view.players[view.seat]["legal"] and not _latest(view, view.seat)
    history = [name for name in FROM_HISTORY if name != OUR_LAST or not is_onlooker]
    return list(dict.fromkeys([*variable_names(view), *history]))


def blank(view: View) -> Knowledge:
    graph = minimal_graph(_root_names(view))
    return Knowledge(
        format=FORMAT, version=FORMAT_VERSION, game=view["game"], rules=view["rules"], graph=graph, rivals={}
    )


def require_same_variables(known: Knowledge, view: View) -> None:
    """A log seldom has just a game's variables, so a model that was learned from one is not held to this."""
    ours = [name for name in known["graph"]["observations"] if name not in FROM_HISTORY]
    theirs = [name for name in variable_names(view) if name not in FROM_HISTORY]
    if known["game"] != A_LOG and set(ours) != set(theirs):
        raise BadInput(
            f"The opponent model is from {known['game'] or 'a game'} with the variables {', '.join(ours)}, "
            f"and this game has {', '.join(theirs)}."
        )


def fitted_to(known: Knowledge, view: View, supplied: Mapping[str, str]) -> Knowledge:
    """The knowledge with this view's rules, and with any root that its game has only now shown.

    `supplied` gives the node that stands for a variable, where a log spelled its name in another way.
    """
    graph = known["graph"]
    nodes = {*graph["observations"], *graph["hidden"]}
    if new := [name for name in _root_names(view) if nodes.isdisjoint({name, supplied.get(name)})]:
        edges = [*graph["edges"], *([name, ACTION] for name in new)]
        graph = {**graph, "observations": [*graph["observations"], *new], "edges": edges}
    return {**known, "game": view["game"], "rules": view["rules"], "graph": graph}


def rival_now(before: Rival | None, view: View, name: str) -> Rival:
    """An opponent's entry brought up to this view, with no prediction yet."""
    own, legal = view.players[name]["variables"], view.as_seen_by(name).legal
    theirs, ours = _latest(view, name), _latest(view, view.seat)
    lines = recent_moves(view, name, view.last_event)
    if not own and view["situation"]:
        lines.append(f"The position now:\n{view['situation']}")
    variables = observed(own, view.round)
    history = {
        OWN_LAST: theirs["action"] if theirs else None,
        OUR_LAST: ours["action"] if ours else None,
        HISTORY: "\n".join(lines) or None,
        REFLECTION: before.get("reflection") if before else None,
    }
    caps = before["capped_by"] if before else list(variables)
    now = Rival(
        pool=before["pool"] if before else [],
        variables=history | variables,
        legal=legal,
        capped_by=[cap for cap in caps if "max" in legal and variables.get(cap) == legal["max"]],
        steps=[],
    )
    return before | now if before else now


def recent_moves(view: View, name: str, last: int) -> list[str]:
    """A line for each of the opponent's latest moves up to the event `last`: what it saw, did, and what came of it."""
    moves = (event for event in reversed(view.history) if event["player"] == name and event["id"] <= last)
    rounds: dict[int, list[Event]] = {}
    latest = list(islice(moves, _RECENT_MOVES))
    for event in reversed(view.history) if latest else ():
        if event["round"] < latest[-1]["round"]:
            break
        rounds.setdefault(event["round"], []).insert(0, event)
    lines, room = list[str](), _RECENT_TOKENS
    for event in latest:
        line = _move_line(event, rounds.get(event["round"], []), view.seat)
        room -= estimate_tokens(line)
        if room < 0 and len(lines) >= 2:
            break
        lines.insert(0, line)
    return lines


def _move_line(event: Event, same_round: list[Event], seat: str) -> str:
    seen = {name: value for name, value in event["variables"].items() if name != "round" and value is not None}
    parts = [f"Round {event['round']}:", *([f"it saw {show_variables(seen)}."] if seen else [])]
    parts.append(f"Its {event['kind']}: {show_action(event['action'])}.")
    for other in same_round:
        if other["player"] == seat != event["player"]:
            parts.append(f"Your {other['kind']}, as {seat}: {show_action(other['action'])}.")
    parts += (other["result"] for other in same_round if other["id"] >= event["id"] and other.get("result"))
    return " ".join(parts)


def _latest(view: View, player: str) -> Event | None:
    return next((event for event in reversed(view.history) if event["player"] == player), None)
