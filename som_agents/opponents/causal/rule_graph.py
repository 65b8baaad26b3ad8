"""Our addition to SOM: rules, tested on an opponent's history and run. A rule's parts are its hidden nodes."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.formula import Formula, cell
from som_agents.games.rule_inputs import inputs_for, rule_inputs
from som_agents.games.spaces import Number, Space, show
from som_agents.games.view import Event, View
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.graph import clean_name
from som_agents.opponents.causal.knowledge import ACTION, Change, Example, Knowledge, Rival, RuleSummary, change
from som_agents.opponents.contract import State
from som_agents.opponents.positions import positions
from som_agents.opponents.rules import Rule, RuleForecaster
from som_agents.opponents.rules.forecaster import WINDOW, propose, spaces_of

PROPOSED = {"model": "proposed by the model", "search": "found by the search"}
_QUOTED_CHARS = 200
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[+-]?\d+)?")


def rules_of(rival: Mapping[str, Any]) -> dict[str, Rule]:
    """An opponent's rules, by the name of its action or of a record's field."""
    return dict(sorted(RuleForecaster.rules(State(rival.get("search", {}))).items()))


def inputs_now(rival: Rival, view: View, name: str) -> dict[str, Any]:
    """All that a rule could read in this view, with what the opponent's own rules remember of the history."""
    found = (inputs_for(rule.formula, view, name, action) for action, rule in rules_of(rival).items())
    return rule_inputs(view, name) | {key: value for row in found for key, value in row.items()}


def _shape(rule: Rule, action: str) -> str:
    """The rule with only the rough size of its constants, so that a part keeps its name as they are refined."""

    def roughly(number: re.Match[str]) -> str:
        return f"2^{round(math.log2(value))}" if 0 < (value := float(number[0])) < math.inf else "0"

    return f"{action} = {_NUMBER.sub(roughly, rule.text)}"


def summary(
    rule: Rule, action: str, player: str, namings: Sequence[Mapping[str, Any]] = (), taken: Iterable[str] = ()
) -> RuleSummary:
    """The rule with its parts, which go by their formulas unless they have stored names that are not `taken`."""
    used = {clean_name(name) for name in (ACTION, action, *rule.parents, *taken)} | {""}
    *parts, (_, whole) = rule.formula.parts().items()
    given: Any = next((each["parts"] for each in namings if each["shape"] == _shape(rule, action)), [])
    names, shown = dict[str, str](), []
    for at, (text, inputs) in enumerate(parts):
        is_named = at < len(given) and given[at].get("name", "") not in {*used, *names.values()}
        named = given[at] if is_named else {"name": text}
        names[text] = named["name"]
        shown.append({**named, "formula": text, "inputs": [names.get(source, source) for source in inputs]})
    return RuleSummary(
        player=player,
        action=action,
        text=rule.text,
        proposed_by="model" if rule.source == "candidate" else "search",
        error=rule.error,
        rows=rule.rows,
        choice=rule.choice,
        parts=shown,
        inputs=[names.get(source, source) for source in whole],
    )


def summaries(name: str, rival: Rival) -> list[RuleSummary]:
    taken = [*rival["variables"], *rival.get("inputs", {})]
    return [summary(rule, action, name, rival.get("namings", []), taken) for action, rule in rules_of(rival).items()]


def computed(name: str, rival: Rival, fixed: Mapping[str, Any]) -> list[Example]:
    """A step for each part of the opponent's rules, and last one for the action, unless no rule has a value.

    `fixed` sets inputs or parts. Of a record, the action holds only the fields that have a rule.
    """
    spaces, values = spaces_of(rival["legal"]), {**rival.get("inputs", {}), **fixed}
    rules = [rule for rule in summaries(name, rival) if rule["action"] in spaces]
    steps, fields = list[Example](), dict[str, Any]()
    why = "Computed by a rule, not reasoned by the model: " + "; ".join(f"{r['action']} = {r['text']}" for r in rules)
    for rule in rules:
        given = {part["formula"]: fixed[part["name"]] for part in rule["parts"] if part["name"] in fixed}
        for part in (part for part in rule["parts"] if part["name"] not in fixed):
            node, parents = part["name"], {source: values.get(source) for source in part["inputs"]}
            values[node] = _value(part["formula"], values, given)
            steps.append(Example(node=node, parents=parents, value=values[node], reasoning=f"It is {part['formula']}."))
        value, space = cell(_value(rule["text"], values, given)), Space.of(spaces[rule["action"]])
        if not isinstance(space, Number):
            fields.update((rule["action"], option) for option in space["options"] if cell(option) == value)
        elif isinstance(value, float):
            fields[rule["action"]] = space.clamp(round(value) if space["whole"] else value)
            why += f". For {show(value)} it takes the nearest legal {rule['action']}" * (value != space.clamp(value))
    if not fields:
        return []
    parents, kind = {source: values.get(source) for rule in rules for source in rule["inputs"]}, rival["legal"]["name"]
    action = fields if "fields" in rival["legal"] else fields[kind]
    steps.append(Example(node=ACTION, parents=parents, value=action, reasoning=f"{why}.", kind=kind))
    return [{**step, "source": "rule"} for step in steps]


def _value(text: str, values: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    formula = Formula.parse(text)
    if not isinstance(value := formula.value(values, given), float):
        return value
    is_test = formula.tree[0] in ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not")
    return bool(value) if is_test else float(f"{value:.12g}")


def evidence_for(rule: RuleSummary) -> str:
    fit = f"misses {rule['error']:.0%} of" if rule["choice"] else f"mean error {show(rule['error'])} on"
    return f"{PROPOSED[rule['proposed_by']]}; {fit} {rule['rows']} actions"


def input_aliases(action: str) -> dict[str, str]:
    """What a formula calls the graph's nodes for the last actions."""
    return {keys.OWN_LAST: f"last_{action}", keys.OUR_LAST: f"our_last_{action}"}


def tested(
    known: Knowledge,
    view: View,
    events: Sequence[Event],
    formulas: Mapping[str, Mapping[str, str]],
    together: Mapping[str, bool],
) -> tuple[Knowledge, list[Change]]:
    """The knowledge after the search has seen these events, and the model's formulas, by opponent, are judged."""
    rivals, changes = known["rivals"], list[Change]()
    states = {name: State(dict(rivals[name].get("search", {}))) for name in view.players if name in rivals}
    last_seen = {name: {"legal": rivals[name]["legal"], "variables": {}} for name in states}
    for before, event in positions(view, events[-(WINDOW + 1) * len(view.players) :], together, last_seen):
        if event["player"] in states:
            RuleForecaster().update(before, event, states[event["player"]])
    for name, state in states.items():
        proposed = {action: text for action, text in formulas.get(name, {}).items() if action in state.opponent}
        verdicts = [_judged(state.opponent, name, action, text) for action, text in proposed.items()]
        feedback = {"feedback": [f"{v['node']}: {v['why']}" for v in verdicts]} if verdicts else {}
        known = keys.with_rival(known, name, {"search": state.opponent, **feedback})
        if (news := _news(name, rivals[name], known["rivals"][name])) and rivals[name]["steps"]:
            # A new rule only fits the past, so it has yet to beat the model that has been predicting.
            known["rivals"][name]["record"] = {"code": [1.0], "model": [1.0]}
        changes += verdicts + news
    return known, changes


def _judged(records: dict[str, Any], name: str, action: str, text: str) -> Change:
    record = records[action] = dict(records[action])
    for node, input_name in input_aliases(action).items():
        text = text if node in record["names"] else f"`{input_name}`".join(re.split(rf"\b{node}\b", text))
    try:
        verdict = propose(record, text)
    except BadInput as error:
        return change("refused", f"{name}: {text[:_QUOTED_CHARS]}", str(error))
    why = f"it has an error of {show(verdict.error)} on {verdict.rows} actions"
    if not (leader := record.get("rule")) or leader["text"] != verdict.text:
        why += f", where the leading rule has {show(leader['error'])}" if leader else ", which does not yet support it"
    return change("tested", f"{name}: {action} = {verdict.text}", why)


def _news(name: str, old: Rival, new: Rival) -> list[Change]:
    """The rules that were adopted or dropped. Refining a constant is neither."""
    before, now = rules_of(old), rules_of(new)
    dropped = (f"{name}: {action} = {rule.text}" for action, rule in before.items() if action not in now)
    changes = [change("dropped", node, "the evidence no longer supports it") for node in dropped]
    for rule in summaries(name, new):
        action = rule["action"]
        if action not in before or _shape(before[action], action) != _shape(now[action], action):
            changes.append(change("adopted", f"{name}: {action} = {rule['text']}", evidence_for(rule), player=name))
    return changes
