"""What a rule may read before a player's next action: its variables, ours, and the latest actions."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.view import Event, View

_LONGEST_LABEL = 40
_MOST_EVENTS = 400
_LAGS = ("last_", "second_last_")
_MEANINGS = {
    "last_": "the last {}",
    "second_last_": "its {} before the last",
    "our_last_": "our last {}",
    "our_second_last_": "our {} before the last",
    "our_": "our {}",
    "others_last_": "the other players' last {}",
}


def rule_inputs(view: View, player: str, variables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The inputs by name. "Our" means the view's seat, and an input that does not exist yet is left out.

    With actions called "bid" they are the player's variables, `round`, `last_bid`, `second_last_bid`,
    `our_last_bid`, `our_second_last_bid`, each of our variables as `our_…`, and at a table of three or more
    `others_last_mean_bid`, `others_last_max_bid` and `others_last_min_bid`. A record's fields go by their own names.
    """
    players, seat = view.players, view.seat
    own = variables or players[player]["variables"]
    row = {name: value for name, value in own.items() if _is_input(value)}
    row.setdefault("round", view.round)
    latest: dict[str, list[Event]] = {}
    for event in reversed(view.history[-min(3 * len(players), _MOST_EVENTS) :]):
        latest.setdefault(event["player"], []).append(event)
    _add_lags(row, "", latest.get(player, []))
    if seat != player:
        _add_lags(row, "our_", latest.get(seat, []))
        for name, value in players[seat]["variables"].items():
            if name != "round" and _is_input(value):
                row.setdefault(f"our_{name}", value)
    others = [events[0] for other, events in latest.items() if other != player]
    if any(event["player"] != seat for event in others):
        _add_others(row, others, players)
    return row


def input_names(view: View, player: str) -> list[str]:
    """Every name that `rule_inputs` gives for this player, now or once more has been played."""
    legal: Mapping[str, Any] = view.players[player]["legal"] or {}
    fields = legal.get("fields") or [legal.get("name", "action")]
    prefixes = [*_LAGS, *(f"our_{lag}" for lag in _LAGS)]
    prefixes += [f"others_last_{figure}" for figure in ("mean_", "max_", "min_", "") if len(view.players) > 2]
    ours = [f"our_{name}" for name in view.players[view.seat]["variables"] if name != "round"]
    lags = [prefix + field for prefix in prefixes for field in fields]
    return list(dict.fromkeys([*view.players[player]["variables"], "round", *lags, *ours, *rule_inputs(view, player)]))


def input_meaning(name: str) -> str:
    """What an input's name stands for, in a few words."""
    for prefix, meaning in _MEANINGS.items():
        if name.startswith(prefix):
            return meaning.format(name.removeprefix(prefix).replace("_", " "))
    return "the round" if name == "round" else f"its {name.replace('_', ' ')}"


def is_remote(name: str) -> bool:
    """Whether it is an input that opponents seldom go by, so that a rule needs more evidence to use it."""
    return name.startswith(("our_", "others_last_", "second_last_")) and not name.startswith("our_last_")


def action_fields(event: Event) -> Mapping[str, Any]:
    """A record's fields, or else the action under the name of its kind."""
    action = event["action"]
    return action if isinstance(action, dict) else {event["kind"]: action}


def _is_input(value: Any) -> bool:
    return len(value) <= _LONGEST_LABEL if isinstance(value, str) else isinstance(value, int | float)


def _add_lags(row: dict[str, Any], owner: str, events: list[Event]) -> None:
    for lag, event in zip(_LAGS, events, strict=False):
        for name, value in action_fields(event).items():
            if name != "message" and (_is_input(value) or (isinstance(value, list) and len(value) <= 3)):
                row.setdefault(owner + lag + name, value)


def _add_others(row: dict[str, Any], events: list[Event], players: Mapping[str, Any]) -> None:
    newest = max(event["round"] for event in events)
    actions: dict[str, list[Any]] = {}
    for event in events:
        if event["round"] == newest or players[event["player"]]["legal"]:
            for name, value in action_fields(event).items():
                if name != "message" and _is_input(value):
                    actions.setdefault(name, []).append(value)
    for name, values in actions.items():
        if not any(isinstance(value, str) for value in values):
            row.setdefault(f"others_last_mean_{name}", sum(values) / len(values))
            row.setdefault(f"others_last_max_{name}", max(values))
            row.setdefault(f"others_last_min_{name}", min(values))
        elif len(events) == 1:
            row.setdefault(f"others_last_{name}", values[0])
