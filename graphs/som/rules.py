"""Our addition to SOM: formulas from the model and from a search, tested on one opponent's history and then run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.games.formula import Formula, cell
from som_agents.games.rule_inputs import rule_inputs
from som_agents.games.spaces import Number, Space, is_number, show
from som_agents.games.view import Event, View
from som_agents.graphs.som.causal_graph import Change
from som_agents.graphs.som.drawing import evidence_for
from som_agents.graphs.som.knowledge import ACTION, Example, Knowledge, Rival, RuleSummary, with_rival
from som_agents.graphs.som.observations import OUR_LAST, OWN_LAST
from som_agents.graphs.som.rule_graph import rules_of, shape_of, summaries
from som_agents.graphs.som.state import Reflection
from som_agents.opponents.contract import State
from som_agents.opponents.positions import positions
from som_agents.opponents.rules import Rule, RuleForecaster, judge, tracking

_FIRST_REFLECTION, _FIRST_REVIEW = 3, 16
_QUOTED_CHARS = 200


def spaces_of(legal: Mapping[str, Any]) -> dict[str, Space]:
    """What a rule can be about: the action, or each field of a record, if it is a number or a choice."""
    spaces = legal["fields"] if "fields" in legal else {legal["name"]: legal}
    return {name: Space.of(space) for name, space in spaces.items() if space["kind"] in ("number", "choice")}


def input_aliases(action: str) -> dict[str, str]:
    """What a formula calls the graph's nodes for the last actions."""
    return {OWN_LAST: f"last_{action}", OUR_LAST: f"our_last_{action}"}


def holds(computed: Any, actual: Any, legal: Mapping[str, Any], tolerance: float) -> bool:
    """Whether the rules were right about every field that they computed."""
    for name, space in spaces_of(legal).items():
        ours, real = _field(computed, name), _field(actual, name)
        if space["kind"] == "number" and is_number(ours) and is_number(real):
            # Rounding to a whole number is no miss, however small the number is.
            if abs(ours - real) > max(tolerance * abs(real), space["whole"]):
                return False
        elif None not in (ours, real) and ours != real:
            return False
    return True


def _field(action: Any, name: str) -> Any:
    return action.get(name) if isinstance(action, dict) else action


def needs_reflection(rival: Rival | None, new_actions: int, *, doubted: bool) -> bool:
    """Whether the model's calls are worth making after these actions of an opponent."""
    if not rival or not spaces_of(rival["legal"]):
        return True
    before = max((record["seen"] for record in rival.get("search", {}).values()), default=0)
    count = before + new_actions
    if not rules_of(rival):
        return count >= _FIRST_REFLECTION
    # Even a rule that holds may have a better form, so the model gets a look each time that the evidence doubles.
    return doubted or (count >= _FIRST_REVIEW and count.bit_length() > before.bit_length())


def tested(
    known: Knowledge, view: View, events: Sequence[Event], reflections: Sequence[Reflection], game: Mapping[str, Any]
) -> tuple[Knowledge, list[Change]]:
    """The knowledge after the search has seen these events, and the reflections' formulas have been judged."""
    rivals = known["rivals"]
    states = {name: State(dict(rivals[name].get("search", {}))) for name in view.players if name in rivals}
    last_seen = {name: {"legal": rivals[name]["legal"], "variables": {}} for name in states}
    recent = events[-(tracking.WINDOW + 1) * len(view.players) :]
    for before, event in positions(view, recent, game.get("together", {}), last_seen):
        if event["player"] in states:
            RuleForecaster().update(before, event, states[event["player"]])
    changes: list[Change] = []
    for name, state in states.items():
        for reflection in (reflection for reflection in reflections if reflection["rival"] == name):
            for action, text in reflection.get("formulas", {}).items():
                changes += _judged(state.opponent, name, action, text)
        old, known = rivals[name], with_rival(known, name, {"search": state.opponent})
        if news := _news(name, old, known["rivals"][name]):
            # The track record was another rule's.
            known["rivals"][name].pop("record", None)
        changes += news
    return known, changes


def _judged(records: dict[str, Any], name: str, action: str, text: str) -> list[Change]:
    if action not in records:
        return []
    record = records[action] = dict(records[action])
    for node, input_name in input_aliases(action).items():
        if node not in record["names"]:
            text = f"`{input_name}`".join(re.split(rf"\b{node}\b", text))
    verdict, leader = tracking.propose(record, [text])[text], tracking.rule_of(record)
    if not isinstance(verdict, Rule):
        return [{"change": "refused", "node": f"{name}: {text[:_QUOTED_CHARS]}", "why": verdict}]
    if leader and leader.text == verdict.text:
        return []
    rest = f"; the leading rule has {show(leader.error)}" if leader else ", which does not yet support it"
    why = f"the model's formula has an error of {show(verdict.error)} on {verdict.rows} actions{rest}"
    return [{"change": "tested", "node": f"{name}: {action} = {verdict.text}", "why": why}]


def _news(name: str, old: Rival, new: Rival) -> list[Change]:
    """The rules that were adopted or dropped. Refining a constant is neither."""
    before, now = rules_of(old), rules_of(new)
    changes: list[Change] = [
        {"change": "dropped", "node": f"{name}: {action} = {rule.text}", "why": "the evidence no longer supports it"}
        for action, rule in before.items()
        if action not in now
    ]
    for rule in summaries(name, new):
        action = rule["action"]
        if action not in before or shape_of(before[action], action) != shape_of(now[action], action):
            node, parts = f"{name}: {action} = {rule['text']}", [part["name"] for part in rule["parts"]]
            changes.append(
                {"change": "adopted", "node": node, "why": evidence_for(rule), "player": name, "parts": parts}
            )
    return changes


def with_inputs(rival: Rival, view: View, name: str) -> Rival:
    return {**rival, "inputs": rule_inputs(view, name)}


def steps_for(name: str, rival: Rival, fixed: Mapping[str, Any] | None = None) -> list[Example]:
    """A step for each part of the opponent's rules, and last one for the action, unless no rule has a value.

    `fixed` sets inputs or parts. Of a record, the action holds only the fields that have a rule.
    """
    legal, fixed = Space.of(rival["legal"]), fixed or {}
    spaces, values = spaces_of(legal), {**rival.get("inputs", {}), **fixed}
    rules = [rule for rule in summaries(name, rival) if rule["action"] in spaces]
    steps, fields, why_action = list[Example](), {}, _why(rules)
    for rule in rules:
        given = {part["formula"]: fixed[part["name"]] for part in rule["parts"] if part["name"] in fixed}
        for part in (part for part in rule["parts"] if part["name"] not in fixed):
            formula = Formula.parse(part["formula"])
            values[part["name"]] = _plain(formula, formula.value(values, given))
            parents = {source: values.get(source) for source in part["inputs"]}
            why = f"Computed: {part['formula']}."
            steps.append(Example(node=part["name"], parents=parents, value=values[part["name"]], reasoning=why))
        value = cell(given[rule["text"]]) if rule["text"] in given else Formula.parse(rule["text"]).value(values, given)
        space = spaces[rule["action"]]
        if (made_legal := _legal(value, space)) is not None:
            fields[rule["action"]] = made_legal
            if isinstance(space, Number) and not space["min"] <= value <= space["max"]:
                why_action += f" It gives {show(value)}, and the nearest legal {rule['action']} is {show(made_legal)}."
    if not fields:
        return []
    parents = {source: values.get(source) for rule in rules for source in rule["inputs"]}
    action = fields if "fields" in legal else fields[legal.name]
    steps.append(Example(node=ACTION, parents=parents, value=action, reasoning=why_action, kind=legal.name))
    return [{**step, "source": "rule"} for step in steps]


def outside(rival: Rival, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs whose values lie beyond all that the rules were tested on, each with the range that was seen."""
    row = {**rival.get("inputs", {}), **fixed}
    # A rule's own ranges date from its search, and later actions have tested it further.
    judged = [
        judge(rule.text, *tracking.table(rival["search"][action]), choice=rule.choice)
        for action, rule in rules_of(rival).items()
    ]
    return {name: rule.ranges[name] for rule in judged for name in rule.outside(row)}


def _why(rules: Sequence[RuleSummary]) -> str:
    texts = "; ".join(f"{rule['action']} = {rule['text']}" for rule in rules)
    return f"Computed by a rule, not reasoned by the model: {texts}."


def _plain(formula: Formula, value: Any) -> Any:
    if not isinstance(value, float):
        return value
    is_test = formula.tree[0] in ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not")
    return bool(value) if is_test else float(f"{value:.12g}")


def _legal(value: Any, space: Space) -> Any:
    if not isinstance(space, Number):
        return next((option for option in space["options"] if cell(option) == value), None)
    if not isinstance(value, float):
        return None
    return space.clamp(round(value) if space["whole"] else float(f"{value:.12g}"))
