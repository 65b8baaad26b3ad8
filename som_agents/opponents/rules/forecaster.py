"""Rules as a `Forecaster`."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from som_agents.games.formula import DRAW, Formula, cell
from som_agents.games.rule_inputs import action_fields, inputs_for, rule_inputs
from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import family_of
from som_agents.opponents.numbers import nearest
from som_agents.opponents.rules import tracking
from som_agents.opponents.rules.rule import Rule

_MOST_FIELDS, _MOST_PLAYERS, _DRAWS = 8, 32, 20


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
        spaces, row = spaces_of(legal), None
        for name, action in action_fields(event).items():
            if name in spaces and (name in state.opponent or len(state.opponent) < _MOST_FIELDS):
                row = row or rule_inputs(view, event["player"], event["variables"])
                record = dict(state.opponent.get(name, {}))
                tracking.observe(record, row, action, choice=spaces[name]["kind"] == "choice")
                state.opponent[name] = record

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        """The rule's value in this view, made legal."""
        texts = {name: record["rule"]["text"] for name, record in state.opponent.items() if record.get("rule")}
        return forecast_by(texts, view, opponent, {})

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        """The inputs from before the last round that its rules read."""
        texts = [rule["text"] for record in state.opponent.values() if (rule := record.get("rule"))]
        names = [name for text in texts if "second_last_" in text for name in Formula.parse(text).parents]
        return tuple(map(cell, map(rule_inputs(view, opponent).get, names))) if names else None


def spaces_of(legal: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    spaces = legal["fields"] if "fields" in legal else {legal["name"]: legal}
    return {name: space for name, space in spaces.items() if family_of(space) != "other"}


def forecast_by(texts: Mapping[str, str], view: View, opponent: str, followed: Mapping[str, Any]) -> Forecast | None:
    """What these rules, by field, say. `followed` has each one's memory, and the id of the last event in that."""
    legal, fields = view.players[opponent]["legal"], {}
    for name, space in spaces_of(legal).items() if legal and texts else ():
        if name in texts:
            formula = Formula.parse(texts[name])
            row = inputs_for(formula, view, opponent, name, *followed.get(name, ()))
            if counts := Counter(legal_values(formula, row, space)):
                values = [space["options"][place] for place in counts] if "options" in space else list(counts)
                fields[name] = Forecast(values, list(counts.values()), note=f"{name} = {texts[name]}")
    if not (legal and fields) or "fields" not in legal:
        return next(iter(fields.values()), None)
    return Forecast.by_field(fields, note="; ".join(part.note for part in fields.values()))


def legal_values(formula: Formula, row: Mapping[str, Any], space: Mapping[str, Any]) -> list[Any]:
    """Its value at each draw of a mixed strategy: the nearest legal number, or the place of an option."""
    draws = _DRAWS if DRAW in formula.text else 1
    values = [formula.value({**row, DRAW: (draw + 0.5) / draws}) for draw in range(draws)]
    if space["kind"] == "number":
        return [nearest(value, space) for value in values if isinstance(value, float)]
    options = [cell(option) for option in space["options"]]
    return [options.index(value) for value in values if value is not None and value in options]


def is_near(forecast: Any, action: Any, share: float) -> bool:
    """Whether a forecast is the action or, of a number, within this share of it."""
    if is_number(forecast) and is_number(action):
        return bool(abs(forecast - action) <= share * abs(action))
    return bool(forecast == action)
