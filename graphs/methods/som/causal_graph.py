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

from som_agents.graphs.methods.som.knowledge import ACTION, GraphData, Hypothesis

LONGEST_NAME = 32
_MOST_WORDS = 4
_MOST_RETIRED = 100
_FILLER = r"(?:the|a|an|his|her|its|their|of|to|is|in|on|at|by|with|and|or|that|for|was)"
_LOOSE_ENDS = re.compile(rf"^(?:{_FILLER}(?: |$))+|(?: {_FILLER})+$")

Change = dict[str, Any]
"""What happened to which node, and why: {"change": "added", "node": ..., "why": ...}."""


def clean_name(text: str) -> str:
    """A short lower-case name from whatever the model wrote. Empty if that has no word in it."""
    words = re.findall(r"[^\W_]+(?:'[^\W_]+)?", text[:200].casefold())
    name = _LOOSE_ENDS.sub("", " ".join(words))
    name = _LOOSE_ENDS.sub("", " ".join(name.split()[:_MOST_WORDS])[:LONGEST_NAME].strip(" '"))
    return name if re.search(r"[^\W\d]{2}", name) else ""


def is_taken(data: GraphData, name: str) -> bool:
    """Whether the name is that of an observation or of the action, however it is spelled."""
    return any(name in (fixed, clean_name(fixed)) for fixed in (*data["observations"], ACTION))


def to_digraph(data: GraphData) -> "nx.DiGraph[str]":
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(data["observations"], role="observation")
    for name, hypothesis in data["hidden"].items():
        graph.add_node(name, role="hidden", count=hypothesis["count"])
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


def reinforce(data: GraphData, chains: Iterable[Sequence[str]], source: str) -> tuple[GraphData, list[Change]]:
    """Add one reflection's chains, each an observation and then hidden variables. A variable counts once."""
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
                hidden[name] = Hypothesis(count=1 + (earlier["count"] if earlier else 0), seen=clock)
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
    ranked = sorted(hidden, key=lambda name: (-hidden[name]["count"] * by_count, -hidden[name]["seen"]))
    changes = []
    for rank, name in enumerate(ranked[keep:], keep + 1):
        # Its parents lead straight to its children, so that no other node is stranded.
        graph.add_edges_from(list(product(graph.predecessors(name), graph.successors(name))))
        graph.remove_node(name)
        retired[name] = hidden[name]
        why = f"ranked {rank} by {'count' if by_count else 'recency'}, and {keep} are kept"
        changes.append(_change("pruned", name, why, count=hidden[name]["count"]))
    newcomers = [name for name in hidden if name in graph and name not in places]
    order = [name if name in graph or not newcomers else newcomers.pop(0) for name in places] + newcomers
    kept = {name: hidden[name] for name in order if name in graph}
    remembered = dict(sorted(retired.items(), key=lambda item: item[1]["seen"])[-_MOST_RETIRED:])
    return _rebuilt(data, graph, kept, remembered, data["clock"]), changes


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
