"""What SOM knows, as plain JSON: its part of an agent's memory, and a saved file (docs/som.md).

Nothing here relies on the order of keys, which some stores change.
"""

import json
from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict

from som_agents.llm.transcript import show_action

FORMAT, FORMAT_VERSION = "som-agents opponent model", 3
ACTION, LEARNED = "action", "learned"
OWN_LAST, OUR_LAST, OTHERS_LAST = "own_last_action", "our_last_action", "others_last_action"
HISTORY, REFLECTION = "recent_history", "last_reflection"
CONTEXT = (HISTORY, REFLECTION)
"""The roots that are long texts, which no step or example repeats."""
FROM_HISTORY = (OWN_LAST, OUR_LAST, OTHERS_LAST, *CONTEXT)
PLAYER, ROUND, KIND = "(player)", "(round)", "(kind)"

Case = dict[str, Any]
"""One real action under `ACTION`, the nodes' values before it, and its `PLAYER`, `ROUND` and `KIND`."""
Change = dict[str, Any]
"""What happened to which node, and why: {"change": "added", "node": ..., "why": ...}."""
Source = Literal["equation", "rule", "next-token"]


class Meaning(TypedDict, total=False):
    definition: str
    scale: str


class Hypothesis(Meaning):
    count: int
    """How many reflections have named this hidden variable."""
    seen: int
    """The graph's clock when one last did."""
    place: NotRequired[int]
    """Its row in the drawing, where the order is not that of the names."""
    waits_on: NotRequired[list[str]]
    """The parents of a retired node that still awaits its trial."""
    formula: NotRequired[str]
    """In a graph of rules, which is only drawn and never stored: how the node is computed."""
    proposed_by: NotRequired[str]


class RuleSummary(TypedDict):
    player: str
    action: str
    text: str
    proposed_by: Literal["model", "search"]
    error: float
    """The mean absolute error on `rows` actions, or for a `choice` the share of them that it misses."""
    rows: int
    choice: bool
    parts: list[dict[str, Any]]
    """Each has a `name`, a `formula`, its `inputs` and perhaps a `definition`."""
    inputs: list[str]


class Effect(TypedDict):
    parent: str
    child: str
    effect: FiniteFloat
    """The share of the held-out error on the child that goes once the parent is known."""
    rows: int


class GraphData(TypedDict):
    observations: list[str]
    hidden: dict[str, Hypothesis]
    edges: list[list[str]]
    retired: dict[str, Hypothesis]
    clock: int
    aliases: NotRequired[list[list[str]]]
    """Pairs of a name and the node that the model found it to mean, oldest first."""
    effects: NotRequired[list[Effect]]
    rules: NotRequired[list[RuleSummary]]


class Example(TypedDict):
    """One step of a prediction: a node's value, inferred from those of its parents."""

    node: str
    parents: dict[str, Any]
    value: Any
    reasoning: str
    kind: NotRequired[str]
    """For the action node, which action it was: "clue" or "vote"."""
    actual: NotRequired[Any]
    """In a pool, the action that really followed."""
    source: NotRequired[Source]
    """Without it, the model reasoned its way to the value."""
    interval: NotRequired[list[FiniteFloat]]
    examples: NotRequired[list[Any]]
    """In a trace, the examples that the step was shown."""


class Rival(TypedDict):
    pool: list[Example]
    """Steps of predictions that came true, oldest first."""
    variables: dict[str, Any]
    """The observations' values at its latest prediction."""
    legal: dict[str, Any]
    capped_by: list[str]
    """Variables that have always equalled its highest legal number, as a balance does."""
    steps: list[Example]
    """Its latest prediction."""
    record: NotRequired[dict[str, list[FiniteFloat]]]
    """The weights of the "model" and of the "code" that computes the action."""
    search: NotRequired[dict[str, dict[str, Any]]]
    """The state of the `RuleForecaster`."""
    inputs: NotRequired[dict[str, Any]]
    """All that a rule could read at its latest prediction."""
    namings: NotRequired[list[dict[str, Any]]]
    """Only in files of format 2: what the model called the `parts` of rules of each `shape`."""
    feedback: NotRequired[list[str]]
    """What became of the model's latest formulas."""


class Knowledge(TypedDict):
    format: str
    version: int
    game: str
    rules: str
    graph: GraphData
    rivals: dict[str, Rival]
    cases: NotRequired[list[Case]]
    learned: NotRequired[dict[str, Any]]
    """Only in a file, as is `fitted`. A memory has them beside its "som"."""
    fitted: NotRequired[dict[str, Any]]


def minimal_graph(observations: list[str]) -> GraphData:
    """Section 4.2's first graph: an edge from each observation to the action."""
    edges = [[name, ACTION] for name in observations]
    return GraphData(observations=observations, hidden={}, edges=edges, retired={}, clock=0)


def hidden_nodes(graph: GraphData) -> list[str]:
    """In the order of the drawing."""
    return sorted(graph["hidden"], key=lambda name: (graph["hidden"][name].get("place", 0), name))


def spelled(value: Any) -> str:
    """A stored value in the same words, however the store has ordered its keys."""
    return show_action(json.loads(json.dumps(value, sort_keys=True)) if isinstance(value, dict) else value)


def with_rival(known: Knowledge, name: str, changes: Mapping[str, Any]) -> Knowledge:
    rival: Any = {**known["rivals"].get(name, {}), **changes}
    return {**known, "rivals": {**known["rivals"], name: rival}}


def change(what: str, node: str, why: str, **more: Any) -> Change:
    return {"change": what, "node": node, "why": why, **more}
