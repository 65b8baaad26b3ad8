"""The causal graph and the ways in which it changes (SOM, section 4.2).

Whatever it is given, it stays a DAG in which every hidden node lies on a path from an observation to the action.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product, takewhile
from typing import TYPE_CHECKING

from som_agents.opponents.causal.knowledge import ACTION, Change, GraphData, Hypothesis, Meaning, change, hidden_nodes

if TYPE_CHECKING:
    import networkx as nx

LONGEST_NAME = 48
OBSERVED = "it is observed, not hidden"
_MOST_WORDS, _MOST_RETIRED, _MOST_ALIASES = 6, 100, 200
_FILLER = r"(?:the|a|an|his|her|its|their|of|to|is|in|on|at|by|with|and|or|that|for|was)"
_WORD = re.compile(r"\d+\.\d+%?|[^\W_]+(?:'[^\W_]+|%)?")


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
    """A node as prompts show it."""
    about = [meaning.get("definition", "").rstrip("."), f"scale: {meaning['scale']}" if "scale" in meaning else ""]
    return f'"{name}" ({"; ".join(filter(None, about))})' if any(about) else f'"{name}"'


def to_digraph(data: GraphData) -> "nx.DiGraph[str]":
    import networkx as nx

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(data["observations"], role="observation")
    for name in hidden_nodes(data):
        about = {key: value for key, value in data["hidden"][name].items() if key not in ("seen", "place")}
        graph.add_node(name, role="hidden", **about)
    graph.add_node(ACTION, role="action")
    graph.add_edges_from((parent, child) for parent, child in data["edges"])
    for found in data.get("effects", []):
        if graph.has_edge(found["parent"], found["child"]):
            graph.edges[found["parent"], found["child"]]["effect"] = found["effect"]
    return graph


def stages(data: GraphData) -> list[dict[str, list[str]]]:
    """The nodes to infer, with their parents. Those of one stage do not depend on each other."""
    import networkx as nx

    graph = to_digraph(data)
    generations = nx.topological_generations(graph.subgraph([*data["hidden"], ACTION]).copy())
    return [{node: list(graph.predecessors(node)) for node in sorted(nodes)} for nodes in generations]


def fault(data: GraphData) -> str | None:
    """Which invariant the data breaks, if any."""
    import networkx as nx

    names = [*data["observations"], *data["hidden"], ACTION]
    if len(set(names)) != len(names) or not data["observations"]:
        return "its nodes need different names, and at least one observation"
    for edge in data["edges"]:
        if len(edge) != 2 or not set(edge) <= set(names) or edge[1] in data["observations"]:
            return f"the edge {edge} does not lead from one of its nodes to a hidden one or the action"
    graph = to_digraph(data)
    if not nx.is_directed_acyclic_graph(graph):
        return "its graph has a cycle"
    stranded = (name for name in data["hidden"] if not graph.in_degree(name) or not nx.has_path(graph, name, ACTION))
    return next((f"{name!r} is not on a path from an observation to the action" for name in stranded), None)


def reinforce(
    data: GraphData, chains: Iterable[Sequence[str]], source: str, meanings: Mapping[str, Meaning] | None = None
) -> tuple[GraphData, list[Change]]:
    """Add one reflection's chains, each an observation and then hidden variables. A variable counts once.

    A node keeps its first definition and scale, so that its values and examples stay comparable.
    """
    import networkx as nx

    graph, clock = to_digraph(data), data["clock"] + 1
    hidden, retired, changes = dict(data["hidden"]), dict(data["retired"]), []
    taken = {spelling for name in (*data["observations"], ACTION) for spelling in (name, clean_name(name))}
    for observation, *given in chains:
        if observation not in data["observations"]:
            changes.append(change("refused", observation[:LONGEST_NAME], "it is not an observation"))
            continue
        names = [name for name in dict.fromkeys(map(clean_name, given)) if name]
        changes += (change("refused", name, OBSERVED) for name in names if name in taken)
        names = [name for name in names if name not in taken]
        for name in (name for name in names if name not in hidden or hidden[name]["seen"] != clock):
            earlier = hidden.get(name) or retired.pop(name, None)
            what = "reinforced" if name in hidden else "restored" if earlier else "added"
            first = earlier or Hypothesis(count=0, seen=clock)
            hidden[name] = {**(meanings or {}).get(name, {}), **first, "count": first["count"] + 1, "seen": clock}
            hidden[name].pop("waits_on", None)
            changes.append(change(what, name, f"named in {source}", count=hidden[name]["count"]))
        graph.add_nodes_from(names)
        for parent, child in pairwise([observation, *names, ACTION]):
            if nx.has_path(graph, child, parent):
                changes.append(change("refused", f"{parent} → {child}", "the edge would close a cycle"))
                child = ACTION
            graph.add_edge(parent, child)
    return {**data, "hidden": hidden, "edges": [*map(list, graph.edges)], "retired": retired, "clock": clock}, changes


def renamed(data: GraphData, chain: Sequence[str], matches: Mapping[str, str]) -> list[str]:
    """A chain in the graph's own names. It starts anew at a step that is an observation, and ends at the action."""
    names = list(takewhile(ACTION.__ne__, (matches.get(name, name) for name in chain)))
    return names[max((at for at, name in enumerate(names) if name in data["observations"]), default=0) :]


def with_aliases(data: GraphData, matches: Mapping[str, str]) -> GraphData:
    """Remember what these names mean, so that the model is not asked again."""
    older = [pair for pair in data.get("aliases", []) if pair and pair[0] not in matches]
    return {**data, "aliases": [*older, *map(list, matches.items())][-_MOST_ALIASES:]} if matches else data


def without(data: GraphData, names: Iterable[str]) -> GraphData:
    """With these hidden nodes retired. Each one's parents lead straight to its children, so that none is stranded."""
    graph, hidden, retired = to_digraph(data), dict(data["hidden"]), dict(data["retired"])
    for name in names:
        graph.add_edges_from(list(product(graph.predecessors(name), graph.successors(name))))
        graph.remove_node(name)
        retired[name] = hidden.pop(name).copy()
    remembered = dict(sorted(retired.items(), key=lambda item: (item[1]["seen"], item[0]))[-_MOST_RETIRED:])
    return {**data, "hidden": hidden, "edges": [*map(list, graph.edges)], "retired": remembered}


def top(data: GraphData, k: int, *, by_count: bool = True) -> tuple[GraphData, list[Change]]:
    """With the `k` hidden nodes named most often. A tie goes to the more recent, so that a new idea can get in."""
    hidden, measure = data["hidden"], "count" if by_count else "recency"
    ranked = sorted(hidden, key=lambda name: (-hidden[name]["count"] * by_count, -hidden[name]["seen"], name))
    whys = {name: f"ranked {rank} by {measure}, with room for {k}" for rank, name in enumerate(ranked, 1)}
    return without(data, ranked[k:]), [
        change("pruned" if name in ranked[k:] else "kept", name, why, count=hidden[name]["count"])
        for name, why in whys.items()
    ]
