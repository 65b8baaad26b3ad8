"""The view in which an opponent took an action, rebuilt from a later one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from som_agents.games.spaces import Space
from som_agents.games.view import Event, Player, View


def positions(
    view: View, events: Sequence[Event], together: Mapping[str, bool], known: Mapping[str, Mapping[str, Any]]
) -> Iterator[tuple[View, Event]]:
    """Each of the opponents' actions among the history's last `events`, with the view before it.

    That view has what we would have known when forecasting: the earlier rounds, and our own move where seats take
    turns. `together` says which kinds of action are taken at the same time, and `known` has the players as they
    were last forecast.
    """
    index, unused = len(view.history) - len(events), dict(known)
    for _, group in groupby(events, lambda event: event["round"]):
        moves = list(group)
        start = index
        while start and view.history[start - 1]["round"] == moves[0]["round"]:
            start -= 1
        players = view.players | {e["player"]: _player(e, view, unused.get(e["player"])) for e in reversed(moves)}
        movers = [player for player in dict.fromkeys(e["player"] for e in moves) if players[player]["legal"]]
        shared = view.replace(history=view.history[:start], round=moves[0]["round"], situation="")
        after = {event["player"]: place + 1 for place, event in enumerate(view.history[start:index], start)}
        for event in moves:
            player, at_once = event["player"], together.get(event["kind"], len(view.to_move) != 1)
            entry = _player(event, view, unused.pop(player, None))
            if not entry["legal"]:  # It is out now, and so is everyone who had such actions.
                entry = _player(event, view, known.get(player))
            if player != view.seat and entry["legal"]:
                at_once = at_once and entry["legal"]["kind"] != "offer"
                end = max(start, after.get(player, 0), 0 if at_once else after.get(view.seat, 0))
                table = players if players[player] == entry else players | {player: entry}
                if shared.players is not players:
                    shared = shared.replace(players=players, to_move=movers)
                if at_once and end == start and table is players:
                    yield shared, event
                else:
                    now = movers if at_once else [player]
                    yield shared.replace(history=view.history[:end], players=table, to_move=now), event
            index += 1
            after[player] = index


def _player(event: Event, view: View, known: Mapping[str, Any] | None) -> Player:
    """Events do not say what was legal, so one that was not forecast is judged on what is legal now."""
    if known and known["legal"]["name"] == event["kind"]:
        return Player(variables=event["variables"] or known["variables"] or {}, legal=Space.of(known["legal"]))
    for entry in (view.players[event["player"]], *view.players.values()):
        if entry["legal"] and entry["legal"].name == event["kind"]:
            return Player(variables=event["variables"], legal=_with(entry["legal"], event))
    return Player(variables=event["variables"], legal=None)


def _with(legal: Space, event: Event) -> Space:
    """A range that has shrunk since, as a balance does, is widened to the action."""
    action = event["action"]
    if legal["kind"] == "number" and type(action) in (int, float) and not legal["min"] <= action <= legal["max"]:
        return Space.of({**legal, "min": min(legal["min"], action), "max": max(legal["max"], action)})
    return legal
