"""Our addition to SOM: a rule as a causal graph, whose hidden nodes are the rule's parts. It needs no model."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from som_agents.games.formula import Formula, cell
from som_agents.games.rule_inputs import inputs_for, rule_inputs
from som_agents.games.spaces import Number, Space, show
from som_agents.games.view import View
from som_agents.opponents.causal.drawing import to_svg
from som_agents.opponents.causal.graph import clean_name
from som_agents.opponents.causal.knowledge import (
    ACTION,
    FROM_HISTORY,
    Change,
    Example,
    GraphData,
    Hypothesis,
    Knowledge,
    Rival,
    RuleSummary,
    hidden_nodes,
)
from som_agents.opponents.contract import State
from som_agents.opponents.rules import Rule, RuleForecaster
from som_agents.opponents.rules.forecaster import spaces_of

_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[+-]?\d+)?")


def rules_of(rival: Mapping[str, Any]) -> dict[str, Rule]:
    """An opponent's rules, by the name of its action or of a record's field."""
    return dict(sorted(RuleForecaster.rules(State(rival.get("search", {}))).items()))


def inputs_now(rival: Rival, view: View, name: str) -> dict[str, Any]:
    """All that a rule could read in this view, with what the opponent's own rules remember of the history."""
    found = (inputs_for(rule.formula, view, name, action) for action, rule in rules_of(rival).items())
    return rule_inputs(view, name) | {key: value for row in found for key, value in row.items()}


def shape_of(rule: Rule, action: str) -> str:
    """The rule with only the rough size of its constants, so that a part keeps its name as they are refined."""

    def roughly(number: re.Match[str]) -> str:
        return f"2^{round(math.log2(value))}" if 0 < (value := float(number[0])) < math.inf else "0"

    return f"{action} = {_NUMBER.sub(roughly, rule.text)}"


def summary(
    rule: Rule, action: str, player: str, namings: Sequence[Mapping[str, Any]] = (), taken: Iterable[str] = ()
) -> RuleSummary:
    """The rule with its parts, which go by their formulas unless they have stored names that are not `taken`."""
    used = {clean_name(name) for name in (ACTION, action, *rule.parents, *taken)} | {""}
    *parts, whole = rule.formula.parts()
    given = next((naming["parts"] for naming in namings if naming["shape"] == shape_of(rule, action)), [])
    names, shown = dict[str, str](), []
    for part, named in zip(parts, [*given, *[{}] * len(parts)], strict=False):
        named = named if named.get("name", "") not in {*used, *names.values()} else {"name": part.text}
        names[part.text] = named["name"]
        shown.append({**named, "formula": part.text, "inputs": [names.get(source, source) for source in part.inputs]})
    return RuleSummary(
        player=player,
        action=action,
        text=rule.text,
        proposed_by="model" if rule.source == "candidate" else "search",
        error=rule.error,
        rows=rule.rows,
        choice=rule.choice,
        parts=shown,
        inputs=[names.get(source, source) for source in whole.inputs],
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
    steps, fields = list[Example](), {}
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


def drawn(known: Knowledge, players: Iterable[str]) -> GraphData:
    """How these opponents are modelled: by their rules, and by the shared graph if any of them has none."""
    found = [summaries(name, known["rivals"][name]) if name in known["rivals"] else [] for name in players]
    if not any(found):
        return known["graph"]
    rules, roots = [rule for own in found for rule in own], known["graph"]["observations"]
    return joined(rules, _variables(roots)) if all(found) else joined(rules, roots, known["graph"])


def picture(
    graph: GraphData, changes: Sequence[Change], steps: Sequence[Example], player: str | None, rows: int
) -> str:
    """One decision's graph as SVG, with what is new marked. With `player`, it is that opponent's, with its values."""
    fresh = {change["node"] for change in changes if change["change"] in ("added", "restored")}
    values = {node: v for step in steps for node, v in (*step["parents"].items(), (step["node"], step["value"]))}
    if own := [rule for rule in graph.get("rules", []) if rule["player"] == player]:
        graph = joined(own, _variables(graph["observations"]))
    return to_svg(graph, values=values, fresh=fresh, rows=rows)


def _variables(roots: Iterable[str]) -> list[str]:
    return [name for name in roots if name not in FROM_HISTORY]


def joined(rules: Sequence[RuleSummary], observations: Iterable[str], base: GraphData | None = None) -> GraphData:
    """One graph of all the rules, on top of the model's own hypotheses in `base`."""
    roots = dict.fromkeys([*observations, *(name for rule in rules for name in Formula.parse(rule["text"]).parents)])
    hidden: dict[str, Hypothesis] = {}
    edges = dict.fromkeys((parent, child) for parent, child in (base["edges"] if base else []))
    if base:
        hidden = {name: {**base["hidden"][name], "proposed_by": "model"} for name in hidden_nodes(base)}
    several = len({rule["player"] for rule in rules}) > 1
    for rule in rules:
        nodes = dict[str, str]()
        for part in rule["parts"]:
            name = f"{rule['player']}: {part['name']}" if several else part["name"]
            while name in roots or (name in hidden and hidden[name].get("formula") != part["formula"]):
                name += "'"
            nodes[part["name"]] = name
            hidden[name] = Hypothesis(count=0, seen=0, formula=part["formula"], proposed_by=rule["proposed_by"])
            hidden[name]["definition"] = part.get("definition", "")
            edges |= dict.fromkeys((nodes.get(source, source), name) for source in part["inputs"])
        edges |= dict.fromkeys((nodes.get(source, source), ACTION) for source in rule["inputs"])
    hidden = {name: {**node, "place": place} for place, (name, node) in enumerate(hidden.items())}
    return GraphData(
        observations=list(roots), hidden=hidden, edges=[*map(list, edges)], retired={}, clock=0, rules=list(rules)
    )
