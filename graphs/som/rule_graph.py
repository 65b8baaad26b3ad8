"""Our addition to SOM: a rule as a causal graph, whose hidden nodes are the rule's parts. It needs no model."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from som_agents.games.formula import Formula
from som_agents.graphs.som.causal_graph import clean_name
from som_agents.graphs.som.drawing import to_svg
from som_agents.graphs.som.knowledge import (
    ACTION,
    Example,
    GraphData,
    Hypothesis,
    Knowledge,
    Naming,
    Rival,
    RulePart,
    RuleSummary,
    hidden_nodes,
)
from som_agents.graphs.som.observations import FROM_HISTORY, REFLECTION
from som_agents.opponents.rules import Rule, tracking

_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[+-]?\d+)?")


def graph_of(rule: Rule, *, action: str = ACTION, player: str = "", observations: Iterable[str] = ()) -> GraphData:
    """One rule's graph, to draw. Those of `observations` that the rule does not read stay unlinked."""
    return joined([summary(rule, action, player)], observations)


def summary(
    rule: Rule,
    action: str,
    player: str,
    namings: Sequence[Naming] = (),
    *,
    taken: Iterable[str] = (),
    field: bool = False,
) -> RuleSummary:
    """The rule with its parts, which go by their formulas until the model has given them names that are not `taken`.

    The rule for a record's `field` is itself a part, of the whole action.
    """
    used = {clean_name(name) for name in (ACTION, action, *rule.parents, *taken)} | {""}
    *parts, whole = rule.formula.parts()
    given = next((naming["parts"] for naming in namings if naming["shape"] == shape_of(rule, action)), [])
    names, shown = dict[str, str](), list[RulePart]()
    for index, part in enumerate(parts):
        named = given[index] if index < len(given) else {}
        is_free = named.get("name", "") not in {*used, *names.values()}
        names[part.text] = named["name"] if is_free else part.text
        inputs = [names.get(source, source) for source in part.inputs]
        shown.append(RulePart(name=names[part.text], formula=part.text, inputs=inputs))
        if is_free and named.get("definition"):
            shown[-1]["definition"] = named["definition"]
    inputs = [names.get(source, source) for source in whole.inputs]
    if field:
        shown.append(RulePart(name=f"its {action}", formula=rule.text, inputs=inputs))
    return RuleSummary(
        player=player,
        action=action,
        text=rule.text,
        proposed_by="model" if rule.source == "candidate" else "search",
        error=rule.error,
        rows=rule.rows,
        choice=rule.choice,
        parts=shown,
        inputs=[shown[-1]["name"]] if field else inputs,
    )


def shape_of(rule: Rule, action: str) -> str:
    """The rule with only the rough size of its constants, so that a part keeps its name as they are refined."""

    def roughly(number: re.Match[str]) -> str:
        return f"2^{round(math.log2(value))}" if 0 < (value := float(number[0])) < math.inf else "0"

    return f"{action} = {_NUMBER.sub(roughly, rule.text)}"


def rules_of(rival: Mapping[str, Any]) -> dict[str, Rule]:
    """An opponent's rules, by the name of its action or of a record's field."""
    found = ((action, tracking.rule_of(record)) for action, record in sorted(rival.get("search", {}).items()))
    return {action: rule for action, rule in found if rule}


def summaries(name: str, rival: Rival) -> list[RuleSummary]:
    fields = rival["legal"].get("fields", {})
    found, taken = [], [*rival["variables"], *rival.get("inputs", {})]
    for action, rule in rules_of(rival).items():
        found.append(summary(rule, action, name, rival.get("namings", []), taken=taken, field=action in fields))
        taken += [part["name"] for part in found[-1]["parts"]]
    return found


def drawn(known: Knowledge, players: Iterable[str]) -> GraphData:
    """How these opponents are modelled: by their rules, and by the shared graph if any of them has none."""
    graph = known["graph"]
    rules = {name: summaries(name, known["rivals"][name]) if name in known["rivals"] else [] for name in players}
    if not any(rules.values()):
        return graph
    everyones = [rule for found in rules.values() for rule in found]
    if all(rules.values()):
        return joined(everyones, [name for name in graph["observations"] if name not in FROM_HISTORY])
    return joined(everyones, graph["observations"], graph)


def picture(
    graph: GraphData, changes: Sequence[Mapping[str, Any]], steps: Sequence[Example], player: str | None, rows: int
) -> str:
    """One decision's graph as SVG, with what is new marked. With `player`, it is that opponent's, with its values."""
    fresh = {change["node"] for change in changes if change["change"] in ("added", "restored")}
    for change in (change for change in changes if "parts" in change and player in (None, change["player"])):
        fresh |= {name for part in change["parts"] for name in (part, f"{change['player']}: {part}")}
    values = {
        node: value for step in steps for node, value in (*step["parents"].items(), (step["node"], step["value"]))
    }
    if player is not None:
        graph = _of_player(graph, player, is_computed=not steps or steps[-1].get("source") == "rule")
    return to_svg(graph, values=values, fresh=fresh, rows=rows)


def _of_player(graph: GraphData, player: str, *, is_computed: bool) -> GraphData:
    """From a drawn graph, the rules of one opponent, or the model's hypotheses if it has none."""
    if is_computed and (own := [rule for rule in graph.get("rules", []) if rule["player"] == player]):
        return joined(own, [name for name in graph["observations"] if name not in FROM_HISTORY])
    if "rules" not in graph or REFLECTION not in graph["observations"]:
        return graph
    hidden = {name: node for name, node in graph["hidden"].items() if "formula" not in node}
    nodes = {*graph["observations"], *hidden, ACTION}
    theirs: GraphData = {**graph, "hidden": hidden, "edges": [edge for edge in graph["edges"] if nodes >= set(edge)]}
    del theirs["rules"]
    return theirs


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
            if "definition" in part:
                hidden[name]["definition"] = part["definition"]
            edges |= dict.fromkeys((nodes.get(source, source), name) for source in part["inputs"])
        edges |= dict.fromkeys((nodes.get(source, source), ACTION) for source in rule["inputs"])
    return GraphData(
        observations=list(roots),
        hidden={name: {**node, "place": place} for place, (name, node) in enumerate(hidden.items())},
        edges=[list(edge) for edge in edges],
        retired={},
        clock=base["clock"] if base else 0,
        rules=list(rules),
    )
