"""One opponent's rule, kept up to date action by action in a bounded JSON record.

A search costs far more than a forecast, so it is repeated only when the rule is surprised or the evidence has grown
by half, and ever more rarely while that does not help.
"""

import json
import math
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.formula import Formula, cell
from som_agents.opponents.rules.rule import Rule
from som_agents.opponents.rules.search import FEWEST_ROWS, find_rule, judge

Record = dict[str, Any]

WINDOW = 60
"""How many of the latest actions are kept."""
_MOST_INPUTS, _MOST_CANDIDATES, _FIRST_SEARCH, _LONGEST_WAIT, _BACKOFF = 40, 8, 5, 200, 1.45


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


def propose(record: Record, texts: Iterable[str]) -> dict[str, Rule | str]:
    """Enter formulas from elsewhere. Gives each one's evidence, or the reason that it was refused.

    One that beats the current rule replaces it, and the best others compete again in later searches.
    """
    columns, actions = table(record)
    verdicts: dict[str, Rule | str] = {}
    for text in texts:
        try:
            verdicts[text] = judge(text, columns, actions, choice=record.get("choice"))
        except BadInput as error:
            verdicts[text] = str(error)
    new = [rule for rule in verdicts.values() if isinstance(rule, Rule) and rule.text not in record["candidates"]]
    if new:
        rules = [*new, *(judge(text, columns, actions, choice=record["choice"]) for text in record["candidates"])]
        texts = [rule.text for rule in sorted(rules, key=lambda rule: rule.error)]
        record["candidates"] = list(dict.fromkeys(texts))[:_MOST_CANDIDATES]
        if len(actions) >= FEWEST_ROWS and any(rule.gain > 0 or rule.error < 0.5 * rule.baseline for rule in new):
            _search(record)
    return verdicts


def rule_of(record: Mapping[str, Any]) -> Rule | None:
    """The current rule. Its `since` counts from the first action ever observed."""
    return Rule.from_json(record["rule"]) if record.get("rule") else None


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
