"""What a rule may read before a player's next action: the players' variables, and the latest actions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from operator import itemgetter
from statistics import mode
from typing import Any

from som_agents.games.formula import Formula
from som_agents.games.view import Event, Player, View

_LONGEST_LABEL = 40
_EVENTS_FOR_EACH, _MOST_EVENTS = 8, 400
_LAGS = ("last_", "second_last_")
_phase = itemgetter("round", "kind")


def rule_inputs(
    view: View, player: str, variables: Mapping[str, Any] | None = None, also: Collection[str] = ()
) -> dict[str, Any]:
    """The inputs by name. "Our" means the view's seat, and an input that does not exist yet is left out.

    With actions called "bid" they are the player's variables, `round`, `last_bid`, `second_last_bid`,
    `our_last_bid`, `our_second_last_bid`, each of our variables as `our_…`, and at a table of three or more
    `others_last_bid` and its `mean`, `max` and `min`. A record's fields go by their own names. Messages, and a named
    player's inputs such as `P3.last_bid`, are given only if `also` asks for them.
    """
    players, seat, (lags, rounds) = view.players, view.seat, _latest_actions(view)
    sources = [("", each) for each in (variables or players[player]["variables"], {"round": view.round}, lags[player])]
    if seat != player:
        sources += [("our_", lags[seat]), ("our_", {**players[seat]["variables"], "round": None})]
    if rounds.keys() - {player, seat} or any(name.startswith("others_") for name in also):
        rounds.pop(player, None)
        # A player who has just dropped out still counts, since its last action was seen.
        others = [other for other in rounds if players[other]["legal"] or rounds[other] == max(rounds.values())]
        sources.append(("others_", _of_others([lags[other] for other in others])))
    row: dict[str, Any] = {}
    for owner, values in sources:
        for name, value in values.items():
            if _is_input(name, value):
                row.setdefault(owner + name, value)
    for name in (name for name in also if name not in row):
        owner, _, rest = (f"{seat}.{name[4:]}" if name.startswith("our_") else name).rpartition(".")
        if (owner := owner or player) in players:
            row[name] = lags[owner].get(rest, players[owner]["variables"].get(rest))
    return row


def turns(view: View, player: str, action: str, after: int = -1) -> Iterator[tuple[View, Event]]:
    """Each event after this id in which the player gave this action or field, with the view that it acted in."""
    history, at_once = view.history, len(view.to_move) != 1
    for index in range(len(history) - len(view.since(after)), len(history)):
        event, start = history[index], index
        if event["player"] != player or action_fields(event).get(action) is None:
            continue
        while at_once and start and _phase(history[start - 1]) == _phase(event):
            start -= 1
        moved = [e for e in history[start : start + len(view.players)] if e["round"] == event["round"]]
        then = {e["player"]: Player(variables=e["variables"], legal=view.players[e["player"]]["legal"]) for e in moved}
        earlier = history[max(0, start - _MOST_EVENTS) : start]
        yield view.replace(history=earlier, round=event["round"], players=view.players | then), event


def inputs_for(
    formula: Formula, view: View, player: str, action: str = "", kept: Mapping[str, Any] | None = None, after: int = -1
) -> dict[str, Any]:
    """All that the formula reads at the player's next turn. `kept` is its memory of the turns up to the id `after`."""
    kept, legal = dict(kept or {}), view.players[player]["legal"]
    for before, _ in turns(view, player, action or legal.name, after) if formula.remembered and legal else ():
        formula.follow(rule_inputs(before, player, also=formula.parents), kept)
    return formula.follow(rule_inputs(view, player, also=formula.parents), kept)


def input_names(view: View, player: str, *, named: bool = False) -> list[str]:
    """Every name that `rule_inputs` gives for this player, now or later. With `named`, also those given on demand."""
    legal: Mapping[str, Any] = view.players[player]["legal"] or {"name": "action", "kind": ""}
    spaces = legal.get("fields") or {legal["name"]: legal}
    names = [*view.players[player]["variables"], "round"]
    names += [owner + lag + field for owner in ("", "our_") for lag in _LAGS for field in spaces if field != "message"]
    for field in (field for field in spaces if field != "message" and (named or len(view.players) > 2)):
        figures = ("", "mean_", "max_", "min_") if spaces[field]["kind"] == "number" else ("",)
        names += [f"others_last_{figure}{field}" for figure in figures]
    names += [f"our_{name}" for name in view.players[view.seat]["variables"] if name != "round"]
    if named:
        fields = [*spaces, "message", *(name for e in view.history[-_MOST_EVENTS:] for name in action_fields(e))]
        lags = [lag + field for field in dict.fromkeys(fields) for lag in _LAGS]
        names += [*lags, *(f"our_{lag}" for lag in lags)]
        names += [f"{other}.{name}" for other, entry in view.players.items() for name in (*lags, *entry["variables"])]
    return list(dict.fromkeys([*names, *rule_inputs(view, player)]))


def action_fields(event: Event) -> Mapping[str, Any]:
    """A record's fields, or else the action under the name of its kind."""
    action = event["action"]
    return action if isinstance(action, dict) else {event["kind"]: action}


def _is_input(name: str, value: Any) -> bool:
    if isinstance(value, str | list):
        is_short = len(value) <= (_LONGEST_LABEL if isinstance(value, str) else 3 * ("last_" in name))
        return is_short and not name.endswith("last_message")
    return isinstance(value, int | float)


def _latest_actions(view: View) -> tuple[dict[str, dict[str, Any]], dict[str, int]]:
    """Each player's last and second last value of each field, and the round of its last action."""
    lags: dict[str, dict[str, Any]] = defaultdict(dict)
    rounds: dict[str, int] = {}
    for event in reversed(view.history[-min(_EVENTS_FOR_EACH * len(view.players), _MOST_EVENTS) :]):
        own = lags[event["player"]]
        rounds.setdefault(event["player"], event["round"])
        for name, value in action_fields(event).items():
            if value is not None:
                own.setdefault(f"second_last_{name}" if f"last_{name}" in own else f"last_{name}", value)
    return lags, rounds


def _of_others(lags: list[dict[str, Any]]) -> dict[str, Any]:
    """Figures of their last actions. The plain `last_…` is the commonest of labels, and the mean of numbers."""
    found: dict[str, Any] = {}
    for name in dict.fromkeys(name for each in lags for name in each if name.startswith("last_")):
        values = [each[name] for each in lags if _is_input(name, each.get(name)) and not isinstance(each[name], list)]
        if any(isinstance(value, str) for value in values):
            found[name] = mode(values)
        elif values:
            field, mean = name.removeprefix("last_"), sum(values) / len(values)
            found |= {f"last_mean_{field}": mean, f"last_max_{field}": max(values), f"last_min_{field}": min(values)}
            found[name] = mean
    return found
