"""A view's history as a table, whose last row is the opponent's coming action."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import State
from som_agents.opponents.fields import Field, legal_of
from som_agents.opponents.next_token.spelling import cell

Entry = Mapping[str, Any]
"""An event, with the last action of "ours" that its player had seen."""

_MOST_VARIABLES, _MOST_REMEMBERED, _MOST_READ = 12, 80, 512
_OWN_LAST = "own_last"


def remember(view: View, event: Event, state: State) -> None:
    """Keep the opponent's rows for later episodes."""
    state.episode.setdefault("earlier", rows := state.opponent.get("rows", []))
    ours = next((e["action"] for e in reversed(view.history) if e["player"] == view.seat), None)
    entry = {key: part for key, part in event.items() if key not in ("id", "result")}
    # Half go at a time, so that the table's start seldom moves.
    state.opponent["rows"] = [*rows[len(rows) // _MOST_REMEMBERED * len(rows) // 2 :], entry | {"ours": ours}]


def table_of(view: View, opponent: str, field: Field, state: State, room: int) -> list[list[Any]]:
    """The names of the columns, the rows, and the coming row. The last column is the field.

    Among several players it has everyone's rows while they fit, so that all opponents share one prefix. Otherwise it
    has the opponent's own, also from earlier episodes, beside our last move.
    """
    kind, variables = legal_of(view, opponent).name, view.players[opponent]["variables"]
    coming = {"round": view.round, "player": opponent, "kind": kind, "variables": variables, "action": None}
    *entries, last = _with_ours(view, coming)
    entries = [entry for entry in entries if entry["kind"] == kind]
    if len(view.players) > 2 and 0 < len(entries) < room:
        waiting = [view.players[name] for name in view.rivals]
        shared, names = [*entries, last], _varying([*entries, *waiting], variables)
        if with_own_last := _with_own_last(shared, field):
            shared, names = with_own_last, [*names, _OWN_LAST]
        table = _table(shared, field, "player", names)
        if sum(len(cell(value)) + 1 for row in table[1:-1] for value in row) <= room:
            return table
    earlier = state.episode.get("earlier", state.opponent.get("rows", []))
    own = [entry for entry in [*earlier, *entries] if (entry["player"], entry["kind"]) == (opponent, kind)]
    # In whole blocks, so that the start seldom moves.
    own = [*own[max(len(own) // _MOST_READ - 1, 0) * _MOST_READ :], last]
    return _table(own, field, "ours", _varying(own, variables))


def _with_ours(view: View, coming: Entry) -> list[Entry]:
    """While our own move is still to come, each row is like the coming one: it knows only our earlier rounds."""
    entries, latest, before_round, round = list[Entry](), None, None, None
    for event in [*view.history, coming]:
        if event["round"] != round:
            before_round, round = latest, event["round"]
        entries.append({**event, "ours": before_round if view.seat in view.to_move else latest})
        if event["player"] == view.seat:
            latest = event["action"]
    return entries


def _with_own_last(entries: Sequence[Entry], field: Field) -> list[Entry] | None:
    """A small model loses track of whose row is whose, so where players keep to their own numbers it sees the last."""
    latest, rows, steps = dict[str, Any](), list[Entry](), list[tuple[Any, Any]]()
    for entry in entries:
        before, value = latest.get(entry["player"]), field.of(entry["action"])
        rows.append({**entry, "variables": {**entry["variables"], _OWN_LAST: before}})
        if is_number(before) and is_number(value):
            steps.append((before, value))
        latest[entry["player"]] = value
    if not steps:
        return None
    middle = median(value for _, value in steps)
    moved, spread = sum(abs(value - before) for before, value in steps), sum(abs(value - middle) for _, value in steps)
    return rows if 2 * moved < spread else None


def _varying(entries: Sequence[Entry], variables: Mapping[str, Any]) -> list[str]:
    """A variable that is the same in all rows says nothing, and costs tokens."""
    given = [entry["variables"] for entry in entries]
    values = {name: {repr(known[name]) for known in given if name in known} for name in variables}
    return [name for name in values if len(values[name]) > 1 and name != "round"][:_MOST_VARIABLES]


def _table(entries: Sequence[Entry], field: Field, beside: str, names: Sequence[str]) -> list[list[Any]]:
    others = [entry["player"] if beside == "player" else field.of(entry["ours"]) for entry in entries]
    rows = [
        [entry["round"], other, *map(entry["variables"].get, names), field.of(entry["action"])]
        for entry, other in zip(entries, others, strict=True)
    ]
    table = [["round", "player" if beside == "player" else "other_last", *names, field.name or field.legal.name], *rows]
    return table if any(other is not None for other in others) else [[row[0], *row[2:]] for row in table]
