"""What SOM knows, as plain JSON. The same data is its memory and its saved file (docs/som.md)."""

from collections.abc import Mapping
from typing import Any, NotRequired

from typing_extensions import TypedDict

from som_agents.games.errors import BadInput
from som_agents.games.view import View

FORMAT = "som-agents opponent model"
FORMAT_VERSION = 1
ACTION = "action"


class Hypothesis(TypedDict):
    count: int
    """How many reflections have named this hidden variable."""
    seen: int
    """The graph's clock when one last did."""


class GraphData(TypedDict):
    observations: list[str]
    hidden: dict[str, Hypothesis]
    """In the order of the drawing: a new node takes the place of a pruned one."""
    edges: list[list[str]]
    retired: dict[str, Hypothesis]
    clock: int


class Example(TypedDict):
    """One step of a prediction: a node's value, inferred from those of its parents."""

    node: str
    parents: dict[str, Any]
    value: Any
    reasoning: str
    kind: NotRequired[str]
    """For the action node, which action it was: "clue" or "vote"."""


class Rival(TypedDict):
    pool: list[Example]
    """Steps of predictions that came true, oldest first."""
    variables: dict[str, Any]
    legal: dict[str, Any]
    capped_by: list[str]
    """Variables that have always equalled its highest legal number, as a balance does."""
    steps: list[Example]
    """Its latest prediction, made from `variables`."""


class Knowledge(TypedDict):
    format: str
    version: int
    game: str
    rules: str
    graph: GraphData
    rivals: dict[str, Rival]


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
    if set(ours) != set(theirs):
        raise BadInput(
            f"The opponent model is from {knowledge['game'] or 'a game'} with the variables {', '.join(ours)}, "
            f"and this game has {', '.join(theirs)}."
        )


def fitted_to(knowledge: Knowledge | None, view: View) -> Knowledge:
    """The knowledge with this view's rules, and with any variable that its game has only now shown."""
    if knowledge is None:
        return blank(view)
    if knowledge["game"] != view["game"]:
        require_same_variables(knowledge, view)
    graph = knowledge["graph"]
    if new := [name for name in observation_names(view) if name not in (*graph["observations"], *graph["hidden"])]:
        edges = [*graph["edges"], *([name, ACTION] for name in new)]
        graph = {**graph, "observations": [*graph["observations"], *new], "edges": edges}
    return {**knowledge, "game": view["game"], "rules": view["rules"], "graph": graph}


def rival_now(before: Rival | None, view: View, name: str) -> Rival:
    """A rival's entry brought up to this view, with no prediction yet."""
    variables, legal = observed(view.players[name]["variables"], view.round), view.as_seen_by(name).legal
    caps = before["capped_by"] if before else list(variables)
    return Rival(
        pool=before["pool"] if before else [],
        variables=variables,
        legal=legal,
        capped_by=[cap for cap in caps if "max" in legal and variables.get(cap) == legal["max"]],
        steps=[],
    )
