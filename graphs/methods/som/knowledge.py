"""What SOM knows, as plain JSON. The same data is its memory and its saved file (docs/som.md, docs/learning.md)."""

import logging
from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput
from som_agents.games.view import View
from som_agents.graphs.forecasting.tabular.format import OTHERS_LAST, OWN_LAST, Equation, Place, Row, name_key

FORMAT = "som-agents opponent model"
FORMAT_VERSION = 1
ACTION = "action"
A_LOG = "a log"
"""The game of a model learned from a log, until it plays one."""

_RELIED_ON = 0.05
_log = logging.getLogger(__name__)


class Hypothesis(TypedDict):
    count: int
    """How many reflections have named this hidden variable."""
    seen: int
    """The graph's clock when one last did."""


class Effect(TypedDict):
    parent: str
    child: str
    effect: FiniteFloat
    """The share of the child's held-out error that knowing the parent removes."""
    rows: int


class GraphData(TypedDict):
    observations: list[str]
    hidden: dict[str, Hypothesis]
    """In the order of the drawing: a new node takes the place of a pruned one."""
    edges: list[list[str]]
    retired: dict[str, Hypothesis]
    clock: int
    effects: NotRequired[list[Effect]]


class Example(TypedDict):
    """One step of a prediction: a node's value, inferred from those of its parents."""

    node: str
    parents: dict[str, Any]
    value: Any
    reasoning: str
    kind: NotRequired[str]
    """For the action node, which action it was: "clue" or "vote"."""
    source: NotRequired[Literal["equation"]]
    """Without it, the step is the model's."""
    interval: NotRequired[list[FiniteFloat]]


class TrackRecord(TypedDict):
    """The recent errors of the model and of the equation, on the same actions."""

    model: FiniteFloat
    equation: FiniteFloat
    rows: int


class Rival(TypedDict):
    pool: list[Example]
    """Steps of predictions that came true, oldest first."""
    variables: dict[str, Any]
    legal: dict[str, Any]
    capped_by: list[str]
    """Variables that have always equalled its highest legal number, as a balance does."""
    steps: list[Example]
    """Its latest prediction, made from `variables`."""
    at: NotRequired[Place]
    """Which action that prediction is for."""
    record: NotRequired[TrackRecord]


class Columns(TypedDict):
    actor: str
    action: str
    episode: str | None
    round: str | None


class Source(TypedDict):
    columns: Columns
    report: dict[str, Any]


class Knowledge(TypedDict):
    format: str
    version: int
    game: str
    rules: str
    graph: GraphData
    rivals: dict[str, Rival]
    cases: NotRequired[list[dict[str, Any]]]
    """The nodes' values in recent predictions, with the real actions: what the effects are measured on."""
    equation: NotRequired[Equation]
    recent: NotRequired[list[Row]]
    """The latest actions, which are the equation's history."""
    log: NotRequired[Source]


def observed(variables: Mapping[str, Any], round: int) -> dict[str, Any]:
    """The root nodes' values. A game with no variables still has its round."""
    return dict(variables) or {"round": round}


def observation_names(view: View) -> list[str]:
    rivals = (entry for player, entry in view.players.items() if player != view.seat)
    names = list(dict.fromkeys(name for entry in rivals for name in observed(entry["variables"], view.round)))
    if ACTION in names:
        raise BadInput(f"SOM keeps the name {ACTION!r} for what it predicts. Rename that variable.")
    return names or ["round"]


def blank(view: View) -> Knowledge:
    """Section 4.2's minimal graph: an edge from each observation to the action."""
    names = observation_names(view)
    graph = GraphData(observations=names, hidden={}, edges=[[name, ACTION] for name in names], retired={}, clock=0)
    return Knowledge(
        format=FORMAT, version=FORMAT_VERSION, game=view["game"], rules=view["rules"], graph=graph, rivals={}
    )


def require_same_variables(knowledge: Knowledge, view: View) -> None:
    ours, theirs = knowledge["graph"]["observations"], observation_names(view)
    if "log" in knowledge:
        _require_use_for(knowledge, view)
    elif set(ours) != set(theirs):
        raise BadInput(
            f"The opponent model is from {knowledge['game'] or 'a game'} with the variables {', '.join(ours)}, "
            f"and this game has {', '.join(theirs)}."
        )


def _require_use_for(knowledge: Knowledge, view: View) -> None:
    """A log seldom has just a game's variables. It is refused only if it is about something else."""
    wanted = "choice" if knowledge["equation"]["layout"]["options"] else "number"
    kinds = {view.as_seen_by(rival).legal["kind"] for rival in view.rivals}
    if knowledge["game"] == A_LOG and kinds and kinds.isdisjoint({wanted, "text"}):
        raise BadInput(f"The opponent model predicts a {wanted}, and this game's action is a {min(kinds)}.")
    theirs = observation_names(view)
    if (lacking := _lacking(knowledge, view)) and _own_columns(knowledge).isdisjoint(map(name_key, theirs)):
        raise BadInput(
            f"The opponent model relies on the columns {', '.join(lacking)}, and this game has {', '.join(theirs)}. "
            "Learn it again with those columns renamed or ignored."
        )


def _own_columns(knowledge: Knowledge) -> set[str]:
    """The observations of a log that only a game's variables can supply."""
    names = {node for node in knowledge["graph"]["observations"] if node not in (OWN_LAST, OTHERS_LAST)}
    return names - {knowledge["log"]["columns"]["round"] or ""}


def _lacking(knowledge: Knowledge, view: View) -> list[str]:
    absent = _own_columns(knowledge) - set(map(name_key, observation_names(view)))
    effects = knowledge["graph"].get("effects", [])
    return [e["parent"] for e in effects if e["parent"] in absent and e["child"] == ACTION and e["effect"] > _RELIED_ON]


def fitted_to(knowledge: Knowledge | None, view: View) -> Knowledge:
    """The knowledge with this view's rules, and with any variable that its game has only now shown."""
    if knowledge is None:
        return blank(view)
    if knowledge["game"] != view["game"]:
        require_same_variables(knowledge, view)
        if "log" in knowledge and (lacking := _lacking(knowledge, view)):
            _log.warning("This game has no %s, on which the opponent model's equation relies.", ", ".join(lacking))
    graph = knowledge["graph"]
    nodes = {*graph["observations"], *graph["hidden"]}
    spelled = name_key if "log" in knowledge else str
    if new := [name for name in observation_names(view) if nodes.isdisjoint({name, spelled(name)})]:
        edges = [*graph["edges"], *([name, ACTION] for name in new)]
        graph = {**graph, "observations": [*graph["observations"], *new], "edges": edges}
    return {**knowledge, "game": view["game"], "rules": view["rules"], "graph": graph}


def rival_now(before: Rival | None, view: View, name: str) -> Rival:
    """A rival's entry brought up to this view, with no prediction yet."""
    variables, legal = observed(view.players[name]["variables"], view.round), view.as_seen_by(name).legal
    caps = before["capped_by"] if before else list(variables)
    rival = Rival(
        pool=before["pool"] if before else [],
        variables=variables,
        legal=legal,
        capped_by=[cap for cap in caps if "max" in legal and variables.get(cap) == legal["max"]],
        steps=[],
    )
    return {**rival, "record": before["record"]} if before and "record" in before else rival
