"""The forecasters' records of all the rivals: plain JSON that learns from events and gives forecasts."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Protocol

from typing_extensions import TypedDict

from som_agents.games.view import Event, View
from som_agents.graphs.forecasting import choices, numbers, similarity
from som_agents.graphs.forecasting.forecast import Forecast, Occasion

_MOST_RIVALS = 200
_MOST_KINDS = 8


class Family(Protocol):
    """The forecasters for one kind of space. A record's "recent" lasts for one game, and the rest for good."""

    def learn(self, record: Mapping[str, Any], occasion: Occasion, action: Any, table: list[Any]) -> dict[str, Any]: ...

    def forecast(self, record: Mapping[str, Any], occasion: Occasion) -> Forecast | None: ...


class Rivals(TypedDict):
    records: dict[str, dict[str, dict[str, Any]]]
    """By rival, then by the name of its action and the family of its forecasters: "bid:number"."""
    latest: dict[str, Any]
    """Each player's latest action in this game."""
    awaited: dict[str, Occasion]
    """The occasion of each rival's next action, as it was when the forecast was made."""


_FAMILIES: dict[str, Family] = {"number": numbers, "choice": choices, "other": similarity}


def new_game(rivals: Rivals | None) -> Rivals:
    """What carries over from earlier games."""
    records = {
        rival: {kind: {k: v for k, v in record.items() if k != "recent"} for kind, record in kinds.items()}
        for rival, kinds in (rivals["records"] if rivals else {}).items()
    }
    return Rivals(records=records, latest={}, awaited={})


def learn(rivals: Rivals, view: View, events: Sequence[Event]) -> Rivals:
    """Score every forecaster on these events. Each is judged only on what came before the event."""
    records, latest, awaited = dict(rivals["records"]), dict(rivals["latest"]), dict(rivals["awaited"])
    for _, group in groupby(events, lambda event: event["round"]):
        moves = list(group)
        latest |= {event["player"]: event["action"] for event in moves}
        table = [latest.get(view.seat), *(latest.get(rival) for rival in view.players if rival != view.seat)]
        for event in moves:
            rival = event["player"]
            if rival == view.seat or not (occasion := _occasion_of(event, view, awaited.pop(rival, None))):
                continue
            kinds, key = records.pop(rival, {}), _key(occasion["legal"])
            record = _family(occasion).learn(kinds.get(key, {}), occasion, event["action"], table)
            records[rival] = dict(list({**kinds, key: record}.items())[-_MOST_KINDS:])
    return Rivals(records=dict(list(records.items())[-_MOST_RIVALS:]), latest=latest, awaited=awaited)


def occasions(view: View, advice: Mapping[str, Mapping[str, Any]]) -> dict[str, Occasion]:
    """The occasion of each rival's next action. `advice` is by rival, then by forecaster."""
    return {
        rival: Occasion(
            legal=dict(view.players[rival]["legal"] or {}),
            variables=view.players[rival]["variables"],
            advice=dict(advice.get(rival, {})),
        )
        for rival in view.rivals
    }


def forecasts(rivals: Rivals, coming: Mapping[str, Occasion]) -> dict[str, Forecast]:
    """A forecast for each rival, but for one that writes text or records and has shown none yet."""
    made = {rival: _family(o).forecast(_record(rivals, rival, o["legal"]), o) for rival, o in coming.items()}
    return {rival: forecast for rival, forecast in made.items() if forecast}


def standings(rivals: Rivals, view: View, rival: str) -> dict[str, float]:
    """The weight of every forecaster that has been scored on such an action, whether or not it speaks now."""
    weights = _record(rivals, rival, view.players[rival]["legal"] or {}).get("weights", {})
    return {name: sum(row) for name, row in weights.items()}


def _record(rivals: Rivals, rival: str, legal: Mapping[str, Any]) -> Mapping[str, Any]:
    return rivals["records"].get(rival, {}).get(_key(legal), {})


def _occasion_of(event: Event, view: View, awaited: Occasion | None) -> Occasion | None:
    """Events do not say what was legal, so one that was not forecast is judged on what is legal now."""
    if awaited and awaited["legal"]["name"] == event["kind"]:
        return awaited
    for player in (event["player"], *view.players):
        if (legal := view.players[player]["legal"]) and legal.name == event["kind"]:
            return Occasion(legal=legal, variables=event["variables"], advice={})
    return None


def _key(legal: Mapping[str, Any]) -> str:
    return f"{legal['name']}:{_family_name(legal)}"


def _family(occasion: Occasion) -> Family:
    return _FAMILIES[_family_name(occasion["legal"])]


def _family_name(legal: Mapping[str, Any]) -> str:
    fits = legal["kind"] in _FAMILIES and len(legal.get("options", ())) <= choices.MOST_OPTIONS
    return str(legal["kind"]) if fits else "other"
