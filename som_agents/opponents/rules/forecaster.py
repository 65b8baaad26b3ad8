"""Rules as a `Forecaster`."""

from collections.abc import Hashable, Mapping
from typing import Any

from som_agents.games.formula import Formula, cell
from som_agents.games.rule_inputs import action_fields, rule_inputs
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import family_of
from som_agents.opponents.rules import tracking
from som_agents.opponents.rules.rule import Rule

_MOST_FIELDS = 8
_MOST_PLAYERS = 32


class RuleForecaster(Forecaster):
    """Forecasts with a formula found in the opponent's own history, and has no opinion while it finds none.

    It serves numbers, choices, and each such field of a record. A forecast's `note` is the rule's text.
    At a table of more than 32 players it learns nothing, since the searches would take seconds a round.

    Example:
        >>> from som_agents.games import Number, View
        >>> def seeing(cost):
        ...     return View(rules="", seat="us", players={"us": {}, "acme": {
        ...         "variables": {"cost": cost}, "legal": Number(0, 999, name="quote")}})
        >>> rules, state = RuleForecaster(), State()
        >>> for cost in (100, 180, 140, 260, 220):
        ...     event = {"player": "acme", "kind": "quote", "action": 1.5 * cost, "variables": {}}
        ...     rules.update(seeing(cost), event, state)
        >>> forecast = rules.forecast(seeing(400), "acme", state)
        >>> forecast.note, forecast.quantile(0.5)
        ('quote = 1.5 * cost', 600)
    """

    name = "rule"
    prior = 2.0

    @staticmethod
    def rules(state: State) -> dict[str, Rule]:
        """The opponent's rules, by the name of the action or of a record's field."""
        return {name: rule for name, record in state.opponent.items() if (rule := tracking.rule_of(record))}

    def update(self, view: View, event: Event, state: State) -> None:
        """Keep the action with its inputs, and search again if that is due."""
        if not (legal := view.players[event["player"]]["legal"]) or len(view.players) > _MOST_PLAYERS:
            return
        spaces, row = _spaces(legal), None
        for name, action in action_fields(event).items():
            if name in spaces and (name in state.opponent or len(state.opponent) < _MOST_FIELDS):
                row = row or rule_inputs(view, event["player"], event["variables"])
                record = dict(state.opponent.get(name, {}))
                tracking.observe(record, row, action, choice=spaces[name]["kind"] == "choice")
                state.opponent[name] = record

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        """The rule's value in this view, made legal."""
        legal = view.players[opponent]["legal"]
        if not legal or not any(record.get("rule") for record in state.opponent.values()):
            return None
        row, fields = rule_inputs(view, opponent), {}
        for name, space in _spaces(legal).items():
            if (rule := state.opponent.get(name, {}).get("rule")) and (
                made := _forecast(name, rule["text"], row, space)
            ):
                fields[name] = made
        if "fields" not in legal:
            return fields.get(legal.name)
        return Forecast.by_field(fields, note="; ".join(part.note for part in fields.values())) if fields else None

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        """The inputs from before the last round that its rules read."""
        texts = [rule["text"] for record in state.opponent.values() if (rule := record.get("rule"))]
        names = [name for text in texts if "second_last_" in text for name in Formula.parse(text).parents]
        return tuple(map(cell, map(rule_inputs(view, opponent).get, names))) if names else None


def _spaces(legal: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    spaces = legal["fields"] if "fields" in legal else {legal["name"]: legal}
    return {name: space for name, space in spaces.items() if family_of(space) != "other"}


def _forecast(name: str, text: str, row: Mapping[str, Any], space: Mapping[str, Any]) -> Forecast | None:
    value, note = Formula.parse(text).value(row), f"{name} = {text}"
    if space["kind"] == "choice":
        chosen = [option for option in space["options"] if value is not None and cell(option) == value]
        return Forecast(chosen[:1], note=note) if chosen else None
    if not isinstance(value, float):
        return None
    number = min(max(value, space["min"]), space["max"])
    return Forecast([round(number) if space["whole"] else number], note=note)
