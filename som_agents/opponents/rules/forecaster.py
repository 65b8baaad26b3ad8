"""The search as a `Forecaster`. An opponent's rule is kept up to date, action by action, in a bounded JSON record.

A search costs far more than a forecast, so it is repeated only when the rule is surprised or the evidence has grown
by half, and ever more rarely while that does not help.
"""

import json
import math
from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import zip_longest
from typing import Any

from som_agents.games.formula import DRAW, Formula, cell
from som_agents.games.rule_inputs import action_fields, inputs_for, rule_inputs
from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import family_of
from som_agents.opponents.numbers import nearest
from som_agents.opponents.rules.rule import Rule
from som_agents.opponents.rules.search import FEWEST_ROWS, find_rule, judge

Record = dict[str, Any]

WINDOW = 60
"""How many of the latest actions are kept."""
_MOST_INPUTS, _MOST_CANDIDATES, _FIRST_SEARCH, _LONGEST_WAIT, _BACKOFF = 40, 8, 5, 200, 1.45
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
        """The opponent's rules, by the name of the action or of a record's field. `since` counts all its actions."""
        return {name: Rule.from_json(record["rule"]) for name, record in state.opponent.items() if record.get("rule")}

    def update(self, view: View, event: Event, state: State) -> None:
        """Keep the action with its inputs, and search again if that is due."""
        if not (legal := view.players[event["player"]]["legal"]) or len(view.players) > _MOST_PLAYERS:
            return
        spaces, row = spaces_of(legal), None
        for name, action in action_fields(event).items():
            if name in spaces and (name in state.opponent or len(state.opponent) < _MOST_FIELDS):
                row = row or rule_inputs(view, event["player"], event["variables"])
                record = state.opponent[name] = dict(state.opponent.get(name, {}))
                observe(record, row, action, choice=spaces[name]["kind"] == "choice")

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


def observe(record: Record, row: Mapping[str, Any], action: Any, *, choice: bool) -> None:
    """Add an action and the inputs before it to the record, which starts as `{}`."""
    value = cell(action)
    if value is None or (isinstance(value, str) and not choice):
        return
    if record.get("choice") != choice:
        record.clear()
        record.update(choice=choice, names=[], rows="", candidates=[], seen=0, searched=0)
        record.update(wait=1.0, misses=0.0, doubt=False, streak=0, surprised=0)
    names = record["names"] = list(dict.fromkeys([*record["names"], *row]))[:_MOST_INPUTS]
    # The rows are one text, so that copying and storing a memory stays cheap.
    line = json.dumps([_short(value), *(_short(cell(row.get(name))) for name in names)], separators=(",", ":"))
    kept = record["rows"] if record["rows"].count("\n") < WINDOW else record["rows"].partition("\n")[2]
    record["rows"] = f"{kept}{line}\n"
    record["seen"] += 1
    if _is_due(record, row, value):
        _search(record)


def propose(record: Record, text: str) -> Rule:
    """Enter a formula from elsewhere. Gives its evidence, or raises `BadInput` with the reason to refuse it.

    One that beats the current rule replaces it, and the best others compete again in later searches.
    """
    new = rejudged(record, text)
    if new.text not in record["candidates"]:
        rules = sorted([new, *(rejudged(record, old) for old in record["candidates"])], key=lambda rule: rule.error)
        record["candidates"] = [rule.text for rule in rules[:_MOST_CANDIDATES]]
        if new.rows >= FEWEST_ROWS and (new.gain > 0 or new.error < 0.5 * new.baseline):
            _search(record)
    return new


def rejudged(record: Mapping[str, Any], text: str) -> Rule:
    """A formula's evidence on the actions that are kept now."""
    return judge(text, *table(record), choice=record.get("choice"))


def table(record: Mapping[str, Any]) -> tuple[dict[str, list[Any]], list[Any]]:
    """The columns and the actions that are kept."""
    rows = json.loads(f"[{','.join(record.get('rows', '').splitlines())}]")
    actions, *columns = map(list, zip_longest(*rows)) if rows else [[]]
    return dict(zip(record.get("names", ()), columns, strict=False)), actions


def _short(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


def _is_due(record: Record, row: Mapping[str, Any], action: float | str) -> bool:
    waited = record["seen"] - record["searched"]
    if not (rule := record.get("rule")):
        return bool(record["seen"] >= _FIRST_SEARCH and waited >= max(int(record["wait"]), 2))
    formula = Formula.parse(rule["text"])
    predicted = formula.value(row)
    if formula.remembered:
        predicted = cell(Rule.from_json(rule).predict_columns(table(record)[0])[-1])
    if isinstance(predicted, float) and isinstance(action, float) and not rule["choice"]:
        fixed, share = rule["spread"]
        allowed = 3 * math.hypot(fixed, share * predicted)
        right, sharp = abs(predicted - action) <= allowed, allowed <= max(0.2 * abs(predicted), 0.6 * rule["baseline"])
        tolerated = 0.0 if rule["rows"] < 30 else 1.1
    else:
        right, sharp = predicted == action, rule["error"] <= 0.2
        # A rule that is known to slip is doubted only when it misses several times in a short run.
        tolerated = 0.0 if rule["error"] == 0 and rule["rows"] < 20 else 1.5
    if predicted is not None:
        if not right and record["streak"] >= 3:
            record["surprised"] = record["seen"] - 1
        record["streak"] = record["streak"] + 1 if right and sharp else 0
        record["misses"] = round(0.5 * record["misses"] + (not right), 2)
        record["doubt"] |= not sharp or (not right and record["misses"] > tolerated)
    if right and sharp:
        record["wait"] = max(1.0, round(record["wait"] * 0.85, 2))
    if record["doubt"]:
        return bool(waited >= int(record["wait"]))
    return bool(waited >= min(record["searched"] * (0.5 if rule["error"] else 2), 4 * _LONGEST_WAIT))


def _search(record: Record) -> None:
    columns, actions = table(record)
    earlier, old = record["seen"] - len(actions), record.get("rule")
    if old and old["source"] == "candidate" and not record["doubt"] and record["streak"]:
        # It has been right on actions that it had not seen, which a better fit of the past cannot outweigh.
        record.update(searched=record["seen"], rule=old | {"rows": old["rows"] + record["seen"] - record["searched"]})
        return
    # The plain `others_last_bid` repeats their mean, so only a candidate needs it.
    proposed = [name for text in record["candidates"] for name in Formula.parse(text).parents]
    copies = {name.replace("_mean_", "_", 1) for name in columns if name.startswith("others_last_mean_")}
    columns = {name: columns[name] for name in columns if name in proposed or name not in copies}
    changes = [old["since"] - earlier if old else len(actions) // 2 * (len(actions) >= 20)]
    changes += [record["surprised"] - earlier] * (record["streak"] < 8)
    changes = [row for row in changes if row > 0]
    rule = find_rule(columns, actions, choice=record["choice"], candidates=record["candidates"], changes=changes)
    wait = record["wait"] * _BACKOFF if rule else max(record["wait"], 1.5) * _BACKOFF
    record.update(searched=record["seen"], doubt=False, wait=min(round(wait, 2), _LONGEST_WAIT))
    record["rule"] = rule and rule.to_json() | {"since": rule.since and earlier + rule.since}
