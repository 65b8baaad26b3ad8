"""Our addition to SOM: set any node, and infer again only what lies downstream of it."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import Space, is_number, show
from som_agents.games.view import View
from som_agents.llm.reader import convert
from som_agents.llm.transcript import show_variables
from som_agents.opponents.causal import drawing, rule_graph, scoring
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.graph import clean_name
from som_agents.opponents.causal.inference import Inferrer, by_equation
from som_agents.opponents.causal.knowledge import ACTION, CONTEXT, Example, Knowledge, Rival, with_rival
from som_agents.opponents.rules.forecaster import rejudged

_LONGEST_VALUE = 500
_COMPUTED_BY = {"equation": "  (computed by an equation)", "rule": "  (computed by a rule)"}
_WORDS = {"yes": True, "true": True, "no": False, "false": False, "none": None}


@dataclass(frozen=True)
class Explanation:
    """Every node's value for one opponent, as last seen and after the intervention, if there was one."""

    player: str
    fixed: dict[str, Any]
    before: dict[str, Any]
    after: dict[str, Any]
    steps: list[Example]
    """How each node of `after` was inferred."""
    outside: dict[str, Any] = field(default_factory=dict)
    """The inputs of a rule that lie beyond what it was tested on, each with the range or the labels that were seen."""

    @property
    def action(self) -> Any:
        return self.after[ACTION]

    def __str__(self) -> str:
        computed = {step["node"]: _COMPUTED_BY.get(step.get("source", ""), "") for step in self.steps}
        return "\n".join(
            f"{node} = {show(value)}"
            + (f"  (was {show(self.before[node])})" if value != self.before[node] else "")
            + ("  (set)" if node in self.fixed else computed.get(node, ""))
            + (f"  ({beyond(self.outside[node])})" if node in self.outside else "")
            for node, value in self.after.items()
            if node not in CONTEXT or node in self.fixed
        )


def beyond(seen: Any) -> str:
    """Says that a value lies outside this range, or these labels."""
    known = ", ".join(map(show, seen["labels"])) if isinstance(seen, dict) else " to ".join(map(show, seen))
    return f"outside what was seen, {known}: the rule is untested here"


async def intervene(
    inferrer: Inferrer | None, memory: Mapping[str, Any], name: str, given: Mapping[str, Any]
) -> Explanation:
    """A rule or an equation answers where it leads or there is no model, unless a node that it cannot read is set."""
    known: Knowledge = memory["som"]
    graph, rival = known["graph"], known["rivals"][name]
    by_rule = rule_graph.computed(name, rival, {})
    the_models = [node for node in (*graph["hidden"], *CONTEXT) if all(step["node"] != node for step in by_rule)]
    computes = not inferrer or scoring.code_leads(rival, at_first=bool(by_rule) or keys.LEARNED in memory)
    computes &= not any(_node_named(node, the_models) for node in given)
    usual = by_rule if computes and by_rule else rival["steps"]
    source = usual[-1].get("source") if computes and usual else None
    roots = drawing.drawn(known, [name] * (source == "rule"))["observations"]
    inputs = rival.get("inputs", {}) if source == "rule" else rival["variables"]
    before = {node: inputs.get(node) for node in roots}
    settable = inputs if source == "rule" else dict.fromkeys([*graph["hidden"], ACTION])
    # A rule's part may be set by its formula as well as by its name, and a last action by SOM's name for it.
    also = {part["formula"]: part["name"] for rule in rule_graph.summaries(name, rival) for part in rule["parts"]}
    also |= rule_graph.input_aliases(rival["legal"]["name"])
    settable = settable | before | {step["node"]: step["value"] for step in usual if source == "rule"}
    fixed = dict(_setting(settable, rival, n if n in settable else also.get(n, n), v) for n, v in given.items())

    async def predict(setting: Mapping[str, Any], earlier: Sequence[Example]) -> list[Example]:
        supposed = with_rival(known, name, _supposing(rival, setting))
        view, steps = _view(supposed, name), []
        if source == "rule":
            if not (steps := rule_graph.computed(name, supposed["rivals"][name], setting)):
                raise BadInput("The rule gives no legal action there: an input is missing, or it divides by zero.")
        elif computes and (source == "equation" or keys.LEARNED in memory):
            steps = by_equation(supposed, memory, view, name)
        if steps:
            return [step for step in steps if step["node"] not in setting]
        if not inferrer:
            raise BadInput("No rule or equation answers this, so explaining it needs a model.")
        reasoned = [step for step in earlier if step.get("source") not in _COMPUTED_BY]
        return await inferrer.infer(view, supposed, name, setting, reasoned * setting.keys().isdisjoint(CONTEXT))

    usual = await predict({}, rival["steps"])
    steps = await predict(fixed, usual)
    before = {node: settable[node] for node in fixed} | before | {step["node"]: step["value"] for step in usual}
    after = before | fixed | {step["node"]: step["value"] for step in steps}
    return Explanation(name, fixed, before, after, steps, _outside(rival, inputs | fixed) if source == "rule" else {})


def _supposing(rival: Rival, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """With less money an opponent cannot bid what it could, and its history must not contradict a last action."""
    variables = rival["variables"] | {node: value for node, value in fixed.items() if node in rival["variables"]}
    last = {node: value for node, value in fixed.items() if node in keys.FROM_HISTORY and node not in CONTEXT}
    if last and (history := variables.get(keys.HISTORY)):
        variables[keys.HISTORY] = f"{history}\nSuppose, against this record, that {show_variables(last)}."
    caps = [fixed[name] for name in rival["capped_by"] if is_number(fixed.get(name))]
    return {"variables": variables, "legal": rival["legal"] | ({"max": min(caps)} if caps else {})}


def _view(known: Knowledge, name: str) -> View:
    """The opponent's own view as far as it is stored: its variables and its last action."""
    rival, cases = known["rivals"][name], known.get("cases") or [{}]
    round, last = cases[-1].get(keys.ROUND, 1), rival["variables"].get(keys.OWN_LAST)
    variables = {node: value for node, value in rival["variables"].items() if node not in keys.FROM_HISTORY}
    players = {name: {"legal": rival["legal"], "variables": variables}}
    history = [{"round": round, "player": name, "action": last}] * (last is not None)
    return View(rules=known["rules"], game=known["game"], seat=name, players=players, history=history)


def _outside(rival: Rival, row: Mapping[str, Any]) -> dict[str, Any]:
    # A rule's own ranges date from its search, and later actions have tested it further.
    judged = [rejudged(rival["search"][action], rule.text) for action, rule in rule_graph.rules_of(rival).items()]
    return {name: rule.ranges[name] for rule in judged for name in rule.outside(row)}


def _setting(values: Mapping[str, Any], rival: Rival, name: str, value: Any) -> tuple[str, Any]:
    """The node that the name means, and the value in the type that the node has."""
    if (node := _node_named(name, values)) is None:
        raise unknown("node", name, list(values))
    if len(str(value)) > _LONGEST_VALUE:
        raise BadInput(f"A value may have at most {_LONGEST_VALUE} characters.")
    if node == ACTION:
        try:
            return node, convert(value, Space.of(rival["legal"]))
        except ValueError as error:
            raise BadInput(f"The action cannot be {value!r}: {error}.") from None
    if isinstance(value, str) and not isinstance(values[node], str):
        with suppress(ValueError):
            value = _WORDS[word] if (word := value.strip().lower()) in _WORDS else json.loads(value)
    if is_number(values[node]) and not (is_number(value) or value is None):
        raise BadInput(f"{node} is a number, such as {show(values[node])}, and {value!r} is not.")
    if isinstance(values[node], bool) and value not in (True, False, None):
        raise BadInput(f"{node} is yes or no, and {value!r} is neither.")
    return node, value


def _node_named(name: str, nodes: Collection[str]) -> str | None:
    """A formula's signs matter, so a loose spelling counts only where it fits one node."""
    fitting = [name] if name in nodes else [node for node in nodes if clean_name(node) == clean_name(name) != ""]
    return fitting[0] if len(fitting) == 1 else None
