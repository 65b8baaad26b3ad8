"""Our addition to SOM: how much a node or an edge improves forecasts of cases that were held out.

This is predictive evidence, not proof of cause: an edge gets credit for whatever goes along with it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.formula import cell
from som_agents.opponents.causal.graph import to_digraph, without
from som_agents.opponents.causal.knowledge import ACTION, CONTEXT, PLAYER, Case, Change, GraphData, change, spelled

FEWEST_CASES = 10
_PENALTY, _NEIGHBOURS, _MOST_LABELS = 0.01, 3, 8
_LEAST_GAIN, _STANDARD_ERRORS, _LEAST_ERROR = 0.1, 2.0, 0.01
_USELESS = "it does not improve the forecasts of held-out actions"

Floats = NDArray[np.float64]


def encoded(node: str, cases: Sequence[Mapping[str, Any]]) -> Floats:
    """Numbers become one standardised column, and labels a column for each common one. A gap is the mean."""
    numbers = np.array([_number(case.get(node)) for case in cases])
    labels = Counter(spelled(case[node]) for case in cases if case.get(node) is not None)
    if 2 * np.isfinite(numbers).sum() > labels.total():
        return np.array(np.nan_to_num((numbers - np.nanmean(numbers)) / (np.nanstd(numbers) or 1))[:, None])
    common = [label for label, count in labels.most_common(_MOST_LABELS) if count > 1]
    return np.array(np.array([spelled(case.get(node)) for case in cases])[:, None] == np.array(common, str), float)


def _number(value: Any) -> float:
    number = cell(float(value) if isinstance(value, str) and value.replace(".", "", 1).isdecimal() else value)
    return number if isinstance(number, float) and abs(number) < 1e100 else np.nan


def ridge(parents: Sequence[Floats], size: int) -> Floats:
    """The weights that ridge regression gives to the first `size` rows, in its forecast of each row."""
    design = np.column_stack([np.ones(len(parents[0]) if parents else size), *parents])
    seen = design[:size]
    penalty = np.diag([0] + [_PENALTY] * (seen.shape[1] - 1))
    return np.array(design @ np.linalg.solve(seen.T @ seen + penalty, seen.T))


def _misses(parents: Sequence[Floats], child: Floats) -> Floats:
    """Each case's error when it is left out, by the better of a regression and the nearest other cases."""
    weights = ridge(parents, len(child))
    found = [(child - weights @ child) / np.maximum(1 - weights.diagonal(), 1e-9)[:, None]]
    if parents:
        points = np.column_stack(parents)
        distances = (points**2).sum(axis=1) - 2 * points @ points.T + np.diag([np.inf] * len(child))
        near = distances <= np.partition(distances, _NEIGHBOURS - 1)[:, [_NEIGHBOURS - 1]] + 1e-9
        found.append(child - near @ child / near.sum(axis=1, keepdims=True))
    return np.array(min((np.abs(errors).sum(axis=1) for errors in found), key=np.sum))


class _Judge:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases, self._column = cases, cache(lambda node: encoded(node, cases))

    def gain(self, parent: str, others: Sequence[str], child: str) -> tuple[float, bool, int]:
        """The share of the error that the parent removes, whether that is beyond chance, and on how many cases."""
        rows = [at for at, case in enumerate(self._cases) if parent in case and child in case]
        if len(rows) < FEWEST_CASES:
            return 0.0, False, len(rows)
        *given, added, target = (self._column(node)[rows] for node in (*others, parent, child))
        saved = (before := _misses(given, target)) - _misses([*given, added], target)
        share = max(float(saved.sum() / before.sum()), -1.0) if before.mean() > _LEAST_ERROR else 0.0
        is_clear = saved.mean() > _STANDARD_ERRORS * saved.std() / len(rows) ** 0.5
        return share, share > _LEAST_GAIN and is_clear, len(rows)


def measured(graph: GraphData, cases: Sequence[Case]) -> GraphData:
    """The graph with an effect on each edge that has enough cases."""
    effects, judge = list[Any](), _Judge(cases)
    for parent, child in graph["edges"]:
        share, _, rows = judge.gain(parent, [a for a, b in graph["edges"] if b == child and a != parent], child)
        if rows >= FEWEST_CASES:
            effects.append({"parent": parent, "child": child, "effect": round(share, 3), "rows": rows})
    return {**graph, "effects": effects} if effects or "effects" in graph else graph


def _helpful(candidates: Sequence[str], child: str, cases: Sequence[Case]) -> dict[str, str]:
    """The parents that improve the forecasts of some opponent, each with the reason. They are chosen one by one."""
    found: dict[str, str] = {}
    for player in sorted({case.get(PLAYER, "") for case in cases}):
        judge, chosen = _Judge([case for case in cases if case.get(PLAYER, "") == player]), list[str]()
        while True:
            gains = {node: judge.gain(node, chosen, child) for node in candidates if node not in chosen}
            if not (best := max((node for node in gains if gains[node][1]), key=gains.__getitem__, default=None)):
                break
            chosen.append(best)
            share, _, rows = gains[best]
            found.setdefault(best, f"it removes {share:.0%} of the error on {rows} held-out cases of {player or child}")
    return found


def by_forecasts(data: GraphData, cases: Sequence[Case], k: int) -> tuple[GraphData, list[Change]]:
    """With the nodes and edges that improve forecasts or are still on trial, and at most `k` hidden nodes."""
    import networkx as nx

    waiting = {name: node for name, node in data["retired"].items() if "waits_on" in node}
    hidden = {name: node.copy() for name, node in (data["hidden"] | waiting).items()}
    roots = [name for name in data["observations"] if name not in CONTEXT]
    tried = {n: max(Counter(c.get(PLAYER) for c in cases if n in c).values(), default=0) for n in (*roots, *hidden)}
    on_trial = {n: f"on trial, with {tried[n]} of {FEWEST_CASES} cases" for n in tried if tried[n] < FEWEST_CASES}
    stays = _helpful([name for name in tried if name not in on_trial], ACTION, cases) | on_trial
    queue = sorted(stays.keys() & hidden, key=lambda name: (name in on_trial, -tried[name], hidden[name]["seen"], name))
    edges = data["edges"] + [[parent, name] for name, node in waiting.items() for parent in node["waits_on"]]
    retired = {name: node for name, node in data["retired"].items() if name not in waiting}
    whole: GraphData = {**data, "hidden": hidden, "retired": retired, "edges": edges}
    graph = without(whole, sorted(hidden.keys() - queue[:k]))
    for name in hidden.keys() & (nodes := graph["retired"] | graph["hidden"]).keys():
        nodes[name].pop("waits_on", None)
        if name in queue[k:]:
            nodes[name]["waits_on"] = sorted(nx.ancestors(to_digraph(whole), name) & {*data["observations"]})
    parents = {name: [a for a, b in graph["edges"] if b == name] for name in queue[:k]}
    parents |= {name: [*_helpful(of, name, cases)] or of for name, of in parents.items() if name not in on_trial}
    has_judged = any(name not in on_trial for name in roots)
    parents[ACTION] = [name for name in data["observations"] if name in stays or not has_judged] + queue[:k]
    changes = [change("kept", name, stays[name]) for name in queue[:k]]
    for name in (name for name in data["hidden"] if name not in queue[:k]):
        changes.append(change("pruned", name, f"it waits for one of the {k} places" if name in stays else _USELESS))
    for name in (name for name in roots if name not in on_trial):
        if name in stays or [name, ACTION] in data["edges"]:
            changes.append(
                change("kept" if name in stays else "pruned", f"{name} → {ACTION}", stays.get(name, _USELESS))
            )
    return {**graph, "edges": [[parent, child] for child in parents for parent in parents[child]]}, changes
