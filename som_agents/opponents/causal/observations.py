"""The graph's roots: an opponent's public variables, and the history of play (SOM, sections 4.1 and 4.3)."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from statistics import fmean
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.llm.transcript import estimate_tokens, show_action, show_move, show_variables
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.knowledge import ACTION, CONTEXT, FROM_HISTORY, Case, Knowledge, Rival

MOST_CASES = 120
_RECENT_MOVES, _RECENT_TOKENS, _MOST_OTHERS = 8, 700, 12


def fitted_to(known: Knowledge | None, view: View) -> Knowledge:
    """The knowledge for this view's game, with any root that the game has only now shown."""
    others = [entry for player, entry in view.players.items() if player != view.seat]
    variables = list(dict.fromkeys(name for entry in others for name in entry["variables"] or ["round"])) or ["round"]
    for name in {ACTION, *CONTEXT} & set(variables):
        raise BadInput(f"SOM keeps the name {name!r} for a node of its own. Rename that variable.")
    known = known or Knowledge(
        format=keys.FORMAT, version=keys.FORMAT_VERSION, game="", rules="", graph=keys.minimal_graph([]), rivals={}
    )
    graph = known["graph"]
    ours = [name for name in graph["observations"] if name not in FROM_HISTORY]
    if ours and known["game"] not in (view["game"], "a log") and set(ours) != set(variables) - set(FROM_HISTORY):
        raise BadInput(
            f"The opponent model is from {known['game'] or 'a game'} with the variables {', '.join(ours)}, "
            f"and this game has {', '.join(variables)}."
        )
    plays = view.players[view.seat]["legal"] or any(event["player"] == view.seat for event in view.history)
    absent = {keys.OUR_LAST: not plays, keys.OTHERS_LAST: len(others) < 2}
    roots = dict.fromkeys([*variables, *(name for name in FROM_HISTORY if not absent.get(name))])
    new = [name for name in roots if name not in graph["observations"] and name not in graph["hidden"]]
    edges = [*graph["edges"], *([name, ACTION] for name in new)]
    graph = {**graph, "observations": [*graph["observations"], *new], "edges": edges}
    return {**known, "game": view["game"], "rules": view["rules"], "graph": graph}


def rival_now(before: Rival | None, view: View, name: str, reflection: str | None = None) -> Rival:
    """An opponent's entry brought up to this view, with no prediction yet."""
    own, legal = view.players[name]["variables"], view.as_seen_by(name).legal
    lines = recent_moves(view, name, view.last_event)
    if not own and view["situation"]:
        lines.append(f"The position now:\n{view['situation']}")
    variables = _roots(view, name, own, view.round, {event["player"]: event for event in _tail(view)})
    caps = before["capped_by"] if before else list(own)
    now = Rival(
        pool=before["pool"] if before else [],
        variables=variables | {keys.HISTORY: "\n".join(lines) or None, keys.REFLECTION: reflection},
        legal=legal,
        capped_by=[cap for cap in caps if "max" in legal and own.get(cap) == legal["max"]],
        steps=[],
    )
    return before | now if before else now


def cases_since(view: View, learned_to: int) -> Iterator[tuple[int, Case]]:
    """Each new action of an opponent by its id, with the observations' values before its round."""
    latest: dict[str, Event] = {}
    for round, group in groupby(_tail(view), lambda event: event["round"]):
        events = list(group)
        for event in events:
            if event["id"] > learned_to and (name := event["player"]) != view.seat:
                case = _roots(view, name, event["variables"], round, latest)
                case |= {keys.PLAYER: name, keys.ROUND: round, keys.KIND: event["kind"], ACTION: event["action"]}
                yield event["id"], {node: value for node, value in case.items() if value is not None}
        latest |= {event["player"]: event for event in events}


def with_cases(known: Knowledge, view: View, new: list[Case]) -> Knowledge:
    """With these cases, and an entry for each opponent. Old cases go in blocks, so that tables keep their start."""
    for name in (name for name in view.rivals if name not in known["rivals"]):
        known = keys.with_rival(known, name, rival_now(None, view, name))
    cases = [*known.get("cases", []), *new]
    return {**known, "cases": cases if len(cases) <= MOST_CASES else cases[-MOST_CASES * 3 // 4 :]}


def _tail(view: View) -> list[Event]:
    return view.history[-(MOST_CASES + 1) * len(view.players) :]


def _roots(view: View, name: str, own: Mapping[str, Any], round: int, latest: Mapping[str, Event]) -> dict[str, Any]:
    others = [event for player, event in latest.items() if player not in (name, view.seat)]
    newest = max((event["round"] for event in others), default=0)
    theirs = [event["action"] for event in others if event["round"] == newest][:_MOST_OTHERS]
    typical = float(f"{fmean(theirs):.4g}") if theirs and all(map(is_number, theirs)) else theirs or None
    last = {keys.OWN_LAST: name, keys.OUR_LAST: view.seat}
    found = {node: latest[player]["action"] if player in latest else None for node, player in last.items()}
    return {**found, keys.OTHERS_LAST: typical, **(own or {"round": round})}


def recent_moves(view: View, name: str, last: int) -> list[str]:
    """A line for each of the opponent's latest moves up to the event `last`, with the rest of that round."""
    tail, lines, room = _tail(view), list[str](), _RECENT_TOKENS
    for event in [e for e in reversed(tail) if e["player"] == name and e["id"] <= last][:_RECENT_MOVES]:
        line = _move_line(event, [other for other in tail if other["round"] == event["round"]], view.seat)
        room -= estimate_tokens(line)
        if room < 0 and len(lines) >= 2:
            break
        lines.insert(0, line)
    return lines


def _move_line(event: Event, same_round: list[Event], seat: str) -> str:
    seen = {name: value for name, value in event["variables"].items() if name != "round" and value is not None}
    parts = [f"Round {event['round']}:", *([f"it saw {show_variables(seen)}."] if seen else [])]
    parts.append(f"Its {event['kind']}: {show_action(event['action'])}.")
    parts += (f"Your {e['kind']}, as {seat}: {show_action(e['action'])}." for e in same_round if e["player"] == seat)
    if others := [e for e in same_round if e["player"] not in (seat, event["player"])][:_MOST_OTHERS]:
        parts.append(f"Others: {', '.join(show_move(e['player'], e['action']) for e in others)}.")
    parts += (other["result"] for other in same_round if other["id"] >= event["id"] and other.get("result"))
    return " ".join(parts)
