"""Our addition to SOM: set any node, and infer again only what lies downstream of it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import Space, is_number, show
from som_agents.games.view import View
from som_agents.graphs.som import credit, equations, rule_graph, rules
from som_agents.graphs.som import old_prompts as prompts
from som_agents.graphs.som.causal_graph import clean_name, stages
from som_agents.graphs.som.inference import Inferred, Inferrer
from som_agents.graphs.som.knowledge import ACTION, Example, Knowledge, Rival
from som_agents.graphs.som.observations import CONTEXT, HISTORY, OUR_LAST, OWN_LAST
from som_agents.graphs.som.storage import SavedModel
from som_agents.llm.reader import convert
from som_agents.llm.transcript import show_variables
from som_agents.opponents.learned.format import OTHERS_LAST
from som_agents.opponents.learned.history import label_key

_LONGEST_VALUE = 500
_MOST_PLAYERS_NAMED = 50
_COMPUTED_BY = {"equation": "an equation", "rule": "a rule"}


@dataclass(frozen=True)
class Explanation:
    """Every node's value for one rival, as last seen and after the intervention, if there was one."""

    player: str
    fixed: dict[str, Any]
    before: dict[str, Any]
    after: dict[str, Any]
    steps: list[Inferred]
    """How each node of `after` was inferred."""
    outside: dict[str, Any] = field(default_factory=dict)
    """The inputs of a rule that lie beyond what it was tested on, each with the range or the labels that were seen."""

    @property
    def action(self) -> Any:
        return self.after[ACTION]

    def __str__(self) -> str:
        computed = {step["node"]: _COMPUTED_BY[step["source"]] for step in self.steps if "source" in step}
        return "\n".join(
            f"{node} = {show(value)}"
            + (f"  (was {show(self.before[node])})" if value != self.before[node] else "")
            + ("  (set)" if node in self.fixed else "")
            + (f"  (computed by {computed[node]})" if node in computed else "")
            + (f"  ({beyond(self.outside[node])})" if node in self.outside else "")
            for node, value in self.after.items()
            if node not in CONTEXT or node in self.fixed
        )


def beyond(seen: Any) -> str:
    """Says that a value lies outside this range, or these labels."""
    known = ", ".join(map(show, seen["labels"])) if isinstance(seen, dict) else " to ".join(map(show, seen))
    return f"outside what was seen, {known}: the rule is untested here"


def player_named(known: Knowledge, player: str | None) -> str:
    """The opponent that this means, however it is spelled. By default it is the first."""
    if not known["rivals"]:
        raise BadInput("This opponent model has not predicted any opponent yet.")
    name = next(iter(known["rivals"])) if player is None else player
    if name not in known["rivals"]:
        name = next((other for other in known["rivals"] if label_key(other) == label_key(name)), name)
    if name not in known["rivals"]:
        raise unknown("player", name, list(known["rivals"])[:_MOST_PLAYERS_NAMED])
    return name


async def intervene(
    inferrer: Inferrer | None, known: SavedModel, player: str | None, given: Mapping[str, Any]
) -> Explanation:
    """With no inferrer, the equation computes the action, and no hidden node is inferred again."""
    name = player_named(known, player)
    graph, rival = known["graph"], known["rivals"][name]
    if exact := _by_rule(known, name, given, has_model=inferrer is not None):
        return exact
    usual_values = {node: rival["variables"].get(node) for node in (*graph["observations"], *graph["hidden"], ACTION)}
    fixed = dict(_setting(usual_values, rival, node, value) for node, value in given.items())
    for node in fixed.keys() & {OWN_LAST, OTHERS_LAST} if "learned" in known else ():
        if usual_values[node] is None:
            raise BadInput(f"{node} cannot be set, as no such action came before this player's latest.")
    view = View(rules=known["rules"], game=known["game"], seat=name, players={name: {"legal": rival["legal"]}})
    # An equation reads observations only, so what follows from a hidden node is for the model to say.
    computes = fixed.keys().isdisjoint([*graph["hidden"], *CONTEXT])
    computes &= not inferrer or credit.code_leads(rival, at_first="learned" in known)

    async def predict(setting: Mapping[str, Any], earlier: Sequence[Example]) -> list[Inferred]:
        changed = _with_supposed_history(_with_limits(rival, setting), setting)
        step = computes and ACTION not in setting and equations.step_supposing(known, known, name, changed, setting)
        last = [Inferred(**step, examples=[])] if step else []
        settled = {**setting, **{step["node"]: step["value"] for step in last}}
        if inferrer:
            reasoned = [step for step in earlier if "source" not in step and setting.keys().isdisjoint(CONTEXT)]
            return [*await inferrer.infer(view, graph, name, changed, fixed=settled, known=reasoned), *last]
        if ACTION not in settled:
            cause = "No equation predicts this player" if computes else "The equation does not read hidden variables"
            raise BadInput(f"{cause}, so explaining this needs a model.")
        return [*_still_true(known, rival, settled), *last]

    usual = await predict({}, rival["steps"])
    steps = await predict(fixed, usual)
    before = {node: rival["variables"].get(node) for node in graph["observations"]}
    before |= {step["node"]: step["value"] for step in usual}
    return Explanation(name, fixed, before, before | fixed | {step["node"]: step["value"] for step in steps}, steps)


def _by_rule(known: Knowledge, name: str, given: Mapping[str, Any], *, has_model: bool) -> Explanation | None:
    """The exact answer, if a rule predicts this opponent and no node that only the model can read is set."""
    rival = known["rivals"][name]
    if not (usual := rules.steps_for(name, rival)) or (has_model and not credit.code_leads(rival, at_first=True)):
        return None
    graph, kind = rule_graph.drawn(known, [name]), rival["legal"]["name"]
    inputs = rival.get("inputs", {})
    before = {node: inputs.get(node) for node in graph["observations"]}
    before |= {step["node"]: step["value"] for step in usual}
    settable = inputs | before
    # A part may be set by its formula as well as by its name, and a last action by SOM's name for it.
    also = {part["formula"]: part["name"] for rule in graph["rules"] for part in rule["parts"]}
    also |= rules.input_aliases(kind)
    given = {node if node in settable else also.get(node, node): value for node, value in given.items()}
    the_models = [*known["graph"]["hidden"], *CONTEXT]
    if any(not _node_named(node, settable) and _node_named(node, the_models) for node in given):
        return None
    fixed = dict(_setting(settable, rival, node, value) for node, value in given.items())
    if not (steps := rules.steps_for(name, _with_limits(rival, fixed), fixed)):
        raise BadInput("The rule gives no legal action there: an input is missing, or it divides by zero.")
    steps = [step for step in steps if step["node"] not in fixed]
    before = {node: settable[node] for node in fixed if node not in before} | before
    after = before | fixed | {step["node"]: step["value"] for step in steps}
    inferred = [Inferred(**step, examples=[]) for step in steps]
    return Explanation(name, fixed, before, after, inferred, rules.outside(rival, fixed))


def _with_supposed_history(rival: Rival, fixed: Mapping[str, Any]) -> Rival:
    """The history in words would otherwise contradict a last action that was set."""
    supposed = {node: fixed[node] for node in (OWN_LAST, OUR_LAST) if node in fixed}
    if not supposed or not (history := rival["variables"].get(HISTORY)):
        return rival
    history = f"{history}{prompts.SUPPOSE.format(values=show_variables(supposed))}"
    return {**rival, "variables": {**rival["variables"], HISTORY: history}}


def _still_true(known: Knowledge, rival: Rival, fixed: Mapping[str, Any]) -> list[Inferred]:
    """The hidden nodes as the model last inferred them, or without a value where a parent has changed since."""
    values, stored, steps = {**rival["variables"], **fixed}, {step["node"]: step for step in rival["steps"]}, []
    for node, parents in (item for stage in stages(known["graph"]) for item in stage.items() if item[0] != ACTION):
        given = {parent: values.get(parent) for parent in parents if parent not in CONTEXT}
        step = Example(node=node, parents=given, value=None, reasoning="Not inferred: that needs a model.")
        if node in stored and stored[node]["parents"] == given:
            step = stored[node]
        values[node] = step["value"]
        steps.append(Inferred(**step, examples=[]))
    return steps


def _setting(values: Mapping[str, Any], rival: Rival, name: str, value: Any) -> tuple[str, Any]:
    """The node that the name means, and the value in the type that the node has."""
    if (node := _node_named(name, values)) is None:
        raise unknown("node", name, list(values))
    if len(str(value)) > _LONGEST_VALUE:
        raise BadInput(f"A value may have at most {_LONGEST_VALUE} characters.")
    usual = values[node]
    if node == ACTION:
        try:
            return node, convert(value, Space.of(rival["legal"]))
        except ValueError as error:
            raise BadInput(f"The action cannot be {value!r}: {error}.") from None
    if isinstance(value, str) and not isinstance(usual, str):
        value = _typed(value)
    if is_number(usual) and not (is_number(value) or value is None):
        raise BadInput(f"{node} is a number, such as {show(usual)}, and {value!r} is not.")
    if isinstance(usual, bool) and value not in (True, False, None):
        raise BadInput(f"{node} is yes or no, and {value!r} is neither.")
    return node, value


def _node_named(name: str, nodes: Collection[str]) -> str | None:
    """A formula's signs matter, so a loose spelling counts only where it fits one node."""
    fitting = [name] if name in nodes else [node for node in nodes if clean_name(node) == clean_name(name) != ""]
    return fitting[0] if len(fitting) == 1 else None


def _typed(text: str) -> Any:
    words = {"yes": True, "true": True, "no": False, "false": False, "none": None}
    try:
        number = json.loads(text)
    except ValueError:
        return words.get(text.strip().lower(), text)
    return number if is_number(number) else words.get(text.strip().lower(), text)


def _with_limits(rival: Rival, fixed: Mapping[str, Any]) -> Rival:
    """With less money, a rival cannot bid what it could before."""
    caps = [fixed[name] for name in rival["capped_by"] if is_number(fixed.get(name))]
    return {**rival, "legal": Space.of({**rival["legal"], "max": min(caps)})} if caps else rival
