"""What SOM knows, as plain JSON: its part of an agent's memory, and of a saved file (docs/som.md).

Nothing here relies on the order of keys, which some stores change.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict

FORMAT = "som-agents opponent model"
FORMAT_VERSION = 2
ACTION = "action"
A_LOG = "a log"
"""The game of a model learned from a log, until it plays one."""

Source = Literal["equation", "rule"]
Proposer = Literal["model", "search"]


class Meaning(TypedDict, total=False):
    definition: str
    scale: str
    """The values that it takes: a range of numbers, or a few levels."""


class Hypothesis(Meaning):
    count: int
    """How many reflections have named this hidden variable."""
    seen: int
    """The graph's clock when one last did."""
    place: NotRequired[int]
    """Its row in the drawing. A new node takes the place of a pruned one."""
    formula: NotRequired[str]
    """In a graph of rules, which is only drawn and never stored: how the node is computed."""
    proposed_by: NotRequired[Proposer]


class RulePart(TypedDict):
    name: str
    formula: str
    inputs: list[str]
    """Observations, and the names of earlier parts."""
    definition: NotRequired[str]


class RuleSummary(TypedDict):
    player: str
    action: str
    text: str
    proposed_by: Proposer
    error: float
    """The mean absolute error on `rows` actions, or for a `choice` the share of them that it misses."""
    rows: int
    choice: bool
    parts: list[RulePart]
    inputs: list[str]


class Naming(TypedDict):
    """What the model calls the parts of rules of one shape."""

    shape: str
    parts: list[dict[str, str]]


class Effect(TypedDict):
    parent: str
    child: str
    effect: FiniteFloat
    """Its importance: the share of the held-out error on the child that goes once the parent is known."""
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
    """Without it, the step is the model's."""
    interval: NotRequired[list[FiniteFloat]]


class Place(TypedDict):
    episode: str
    round: int | FiniteFloat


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
    reflection: NotRequired[str]
    """The model's latest reflection on it."""
    at: NotRequired[Place]
    """Which action the latest prediction is for, where an equation has to know."""
    record: NotRequired[dict[str, list[FiniteFloat]]]
    """The track record of the model against code that computes the action."""
    search: NotRequired[dict[str, dict[str, Any]]]
    """The state of the `RuleForecaster`: its recent actions, the model's formulas, and the leading rule."""
    inputs: NotRequired[dict[str, Any]]
    """All that a rule could read at its latest prediction."""
    namings: NotRequired[list[Naming]]


class Knowledge(TypedDict):
    format: str
    version: int
    game: str
    rules: str
    graph: GraphData
    rivals: dict[str, Rival]
    cases: NotRequired[list[dict[str, Any]]]
    """The nodes' values in recent predictions, with the real actions: what the effects are measured on."""


def minimal_graph(observations: list[str]) -> GraphData:
    """Section 4.2's first graph: an edge from each observation to the action."""
    edges = [[name, ACTION] for name in observations]
    return GraphData(observations=observations, hidden={}, edges=edges, retired={}, clock=0)


def hidden_nodes(graph: GraphData) -> list[str]:
    """In the order of the drawing."""
    return sorted(graph["hidden"], key=lambda name: graph["hidden"][name].get("place", len(graph["hidden"])))


def with_rival(known: Knowledge, name: str, changes: Mapping[str, Any]) -> Knowledge:
    rival: Any = {**known["rivals"][name], **changes}
    return {**known, "rivals": {**known["rivals"], name: rival}}
