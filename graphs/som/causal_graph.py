"""The causal graph and the only ways in which it changes (SOM, section 4.2).

Whatever it is given, it stays a DAG in which every hidden node lies on a path from an observation
to the action.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Any

import networkx as nx

from som_agents.graphs.som.knowledge import ACTION, GraphData, Hypothesis, Meaning, hidden_nodes

LONGEST_NAME = 48
_MOST_WORDS = 6
_MOST_RETIRED, _MOST_ALIASES = 100, 200
_FILLER = r"(?:the|a|an|his|her|its|their|of|to|is|in|on|at|by|with|and|or|that|for|was)"
_WORD = re.compile(r"\d+\.\d+%?|[^\W_]+(?:'[^\W_]+|%)?")

Change = dict[str, Any]
"""What happened to which node, and why: {"change": "added", "node": ..., "why": ...}."""


def clean_name(text: str) -> str:
    """A short lower-case name from whatever the model wrote. Empty if that has no word in it."""
    words = _WORD.findall(text[:200].casefold())
    while words and words[0] in ("the", "his", "her", "its", "their"):
        del words[0]
    kept = words[:_MOST_WORDS]
    while len(" ".join(kept)) > LONGEST_NAME:
        del kept[-1]
    # A sentence that is cut short should not end on "of the", but "all in" is whole as it is.
    while kept and len(kept) < len(words) and re.fullmatch(_FILLER, kept[-1]):
        del kept[-1]
    says_something = any(re.search(r"[^\W\d]{2}", word) and not re.fullmatch(_FILLER, word) for word in kept)
    return " ".join(kept) if says_something else ""


def describe(name: str, meaning: Meaning) -> str:
    """A hidden node as prompts show it. One from an older file has only its name."""
    about = [meaning.get("definition", "").rstrip("."), f"scale: {meaning['scale']}" if "scale" in meaning else ""]
    return f'"{name}" ({"; ".join(filter(None, about))})' if any(about) else f'"{name}"'


def is_taken(data: GraphData, name: str) -> bool:
    """Whether the name is that of an observation or of the action, however it is spelled."""
    return any(name in (fixed, clean_name(fixed)) for fixed in (*data["observations"], ACTION))


def to_digraph(data: GraphData) -> "nx.DiGraph[str]":
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(data["observations"], role="observation")
    for name in hidden_nodes(data):
        about = {key: value for key, value in data["hidden"][name].items() if key not in ("seen", "place")}
        graph.add_node(name, role="hidden", **about)
    graph.add_node(ACTION, role="action")
    graph.add_edges_from((parent, child) for parent, child in data["edges"])
    return graph


def stages(data: GraphData) -> list[dict[str, list[str]]]:
    """The nodes to infer, with their parents. Those of one stage do not depend on each other."""
    return _stages(tuple((parent, child) for parent, child in data["edges"]))


@lru_cache(maxsize=256)
def _stages(edges: tuple[tuple[str, str], ...]) -> list[dict[str, list[str]]]:
    graph: nx.DiGraph[str] = nx.DiGraph(edges)
    _, *generations = nx.topological_generations(graph)
    return [{node: list(graph.predecessors(node)) for node in sorted(nodes)} for nodes in generations]


def fault(data: GraphData) -> str | None:
    """Which invariant the data breaks, if any."""
    names = [*data["observations"], *data["hidden"], ACTION]
    if len(set(names)) != len(names) or not data["observations"]:
        return "its nodes need different names, and at least one observation"
    for edge in data["edges"]:
        if len(edge) != 2 or not set(edge) <= set(names):
            return f"the edge {edge} does not join two of its nodes"
    graph = to_digraph(data)
    if not nx.is_directed_acyclic_graph(graph):
        return "its graph has a cycle"
    for name in names:
        is_root, is_leaf = not graph.in_degree(name), not graph.out_degree(name)
        if (is_root, is_leaf) != (name in data["observations"], name == ACTION):
            return f"{name!r} is not on a path from an observation to the action"
    return None


def reinforce(
    data: GraphData, chains: Iterable[Sequence[str]], source: str, meanings: Mapping[str, Meaning] | None = None
) -> tuple[GraphData, list[Change]]:
    """Add one reflection's chains, each an observation and then hidden variables. A variable counts once.

    A node keeps its first definition and scale, so that its values and examples stay comparable.
    """
    graph, clock = to_digraph(data), data["clock"] + 1
    hidden, retired = dict(data["hidden"]), dict(data["retired"])
    changes: list[Change] = []
    for observation, *given in chains:
        if observation not in data["observations"]:
            changes.append(_change("refused", observation[:LONGEST_NAME], "it is not an observation"))
            continue
        names = []
        for name in filter(None, dict.fromkeys(map(clean_name, given))):
            if is_taken(data, name):
                changes.append(_change("refused", name, "it is observed, not hidden"))
                continue
            names.append(name)
            if name not in hidden or hidden[name]["seen"] != clock:
                earlier = hidden.get(name) or retired.pop(name, None)
                kind = "reinforced" if name in hidden else "restored" if earlier else "added"
                first = earlier or Hypothesis(count=0, seen=clock)
                hidden[name] = {**(meanings or {}).get(name, {}), **first, "count": first["count"] + 1, "seen": clock}
                changes.append(_change(kind, name, f"named in {source}", count=hidden[name]["count"]))
        graph.add_nodes_from(names)
        for parent, child in pairwise([observation, *names, ACTION]):
            if not nx.has_path(graph, child, parent):
                graph.add_edge(parent, child)
                continue
            changes.append(_change("refused", f"{parent} → {child}", "the edge would close a cycle"))
            if not graph.out_degree(parent):
                graph.add_edge(parent, ACTION)
    return _rebuilt(data, graph, hidden, retired, clock), changes


def prune(
    data: GraphData, keep: int, *, places: Sequence[str] = (), by_count: bool = True
) -> tuple[GraphData, list[Change]]:
    """Keep the hidden nodes named most often. A tie goes to the more recent, so a new idea can get in.

    `places` is the order of the nodes before this round, which those that stay will keep.
    """
    graph, hidden, retired = to_digraph(data), data["hidden"], dict(data["retired"])
    ranked = sorted(hidden, key=lambda name: (-hidden[name]["count"] * by_count, -hidden[name]["seen"], name))
    changes = []
    for rank, name in enumerate(ranked[keep:], keep + 1):
        # Its parents lead straight to its children, so that no other node is stranded.
        graph.add_edges_from(list(product(graph.predecessors(name), graph.successors(name))))
        graph.remove_node(name)
        retired[name] = hidden[name].copy()
        retired[name].pop("place", None)
        why = f"ranked {rank} by {'count' if by_count else 'recency'}, and {keep} are kept"
        changes.append(_change("pruned", name, why, count=hidden[name]["count"]))
    newcomers = [name for name in ranked if name in graph and name not in places]
    order = [name if name in graph or not newcomers else newcomers.pop(0) for name in places] + newcomers
    order = [name for name in order if name in graph]
    kept: dict[str, Hypothesis] = {name: {**hidden[name], "place": place} for place, name in enumerate(order)}
    remembered = dict(sorted(retired.items(), key=lambda item: (item[1]["seen"], item[0]))[-_MOST_RETIRED:])
    return _rebuilt(data, graph, kept, remembered, data["clock"]), changes


def aliases_in(data: GraphData) -> dict[str, str]:
    return {pair[0]: pair[-1] for pair in data.get("aliases", []) if pair}


def with_aliases(data: GraphData, matches: Mapping[str, str]) -> GraphData:
    """Remember what these names mean, so that the model is not asked again. An alias goes with its node."""
    pairs = {**aliases_in(data), **matches}
    kept = [[name, node] for name, node in pairs.items() if node in data["hidden"] or node in data["retired"]]
    return {**data, "aliases": kept[-_MOST_ALIASES:]} if pairs else data


def _rebuilt(
    data: GraphData,
    graph: "nx.DiGraph[str]",
    hidden: Mapping[str, Hypothesis],
    retired: Mapping[str, Hypothesis],
    clock: int,
) -> GraphData:
    edges = [list(edge) for edge in graph.edges]
    return {**data, "hidden": dict(hidden), "edges": edges, "retired": dict(retired), "clock": clock}


def _change(change: str, node: str, why: str, **more: Any) -> Change:
    return {"change": change, "node": node, "why": why, **more}
