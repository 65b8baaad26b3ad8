"""Our addition to SOM: set any node, and infer again only what lies downstream of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.games.errors import BadInput, unknown
from som_agents.games.spaces import Space, is_number, show
from som_agents.games.view import View
from som_agents.graphs.door.reader import convert
from som_agents.graphs.structured.causal_graph import clean_name
from som_agents.graphs.structured.inference import Inferred, Inferrer
from som_agents.graphs.structured.knowledge import ACTION, Knowledge, Rival

_LONGEST_VALUE = 500


@dataclass(frozen=True)
class Explanation:
    """Every node's value for one rival, as last seen and after the intervention, if there was one."""

    player: str
    fixed: dict[str, Any]
    before: dict[str, Any]
    after: dict[str, Any]
    steps: list[Inferred]
    """How each node of `after` was inferred."""

    @property
    def action(self) -> Any:
        return self.after[ACTION]

    def __str__(self) -> str:
        return "\n".join(
            f"{node} = {show(value)}"
            + (f"  (was {show(self.before[node])})" if value != self.before[node] else "")
            + ("  (set)" if node in self.fixed else "")
            for node, value in self.after.items()
        )


async def intervene(inferrer: Inferrer, known: Knowledge, player: str | None, given: Mapping[str, Any]) -> Explanation:
    if not known["rivals"]:
        raise BadInput("This opponent model has not predicted any rival yet.")
    name = next(iter(known["rivals"])) if player is None else player
    if name not in known["rivals"]:
        raise unknown("player", name, known["rivals"])
    graph, rival = known["graph"], known["rivals"][name]
    fixed = dict(_setting(known, rival, node, value) for node, value in given.items())
    view = View(rules=known["rules"], game=known["game"], seat=name, players={name: {"legal": rival["legal"]}})
    usual = await inferrer.infer(view, graph, name, rival, known=rival["steps"])
    changed = _with_limits(rival, fixed)
    steps = await inferrer.infer(view, graph, name, changed, fixed=fixed, known=usual)
    before = {node: rival["variables"].get(node) for node in graph["observations"]}
    before |= {step["node"]: step["value"] for step in usual}
    return Explanation(name, fixed, before, before | fixed | {step["node"]: step["value"] for step in steps}, steps)


def _setting(known: Knowledge, rival: Rival, name: str, value: Any) -> tuple[str, Any]:
    """The node that the name means, and the value in the type that the node has."""
    nodes = [*known["graph"]["observations"], *known["graph"]["hidden"], ACTION]
    node = name if name in nodes else next((n for n in nodes if clean_name(n) == clean_name(name) != ""), None)
    if node is None:
        raise unknown("node", name, nodes)
    if len(str(value)) > _LONGEST_VALUE:
        raise BadInput(f"A value may have at most {_LONGEST_VALUE} characters.")
    usual = rival["variables"].get(node)
    if node == ACTION:
        try:
            return node, convert(value, Space.of(rival["legal"]))
        except ValueError as error:
            raise BadInput(f"The action cannot be {value!r}: {error}.") from None
    if isinstance(value, str) and not isinstance(usual, str):
        value = _typed(value)
    if is_number(usual) and not (is_number(value) or value is None):
        raise BadInput(f"{node} is a number, such as {show(usual)}, and {value!r} is not.")
    return node, value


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
