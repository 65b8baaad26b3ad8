"""Our addition to SOM: how much each edge helps to predict cases that a fit has not seen.

This is predictive evidence, not proof of cause: an edge gets credit for whatever goes along with it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.spaces import is_number
from som_agents.graphs.som.inference import spelled
from som_agents.graphs.som.knowledge import ACTION, Effect, Example, GraphData

MOST_CASES = 120

_FEWEST_CASES, _FOLDS, _PENALTY = 10, 5, 1.0
_MOST_WORDS = 8

Case = Mapping[str, Any]
Floats = NDArray[np.float64]


def case_of(steps: Sequence[Example], action: Any) -> dict[str, Any]:
    """The value that each node had in a prediction, with the action that really followed."""
    values = {node: value for step in steps for node, value in step["parents"].items()}
    return {node: value for node, value in (values | {ACTION: action}).items() if value is not None}


def measured(graph: GraphData, cases: Sequence[Case], settled: Iterable[Effect] = ()) -> GraphData:
    """The graph with an effect on each edge that has enough cases. Effects that are `settled` stay as they are.

    A node is predicted from its parents by ridge regression, with and without the edge's own.
    """
    kept = {(effect["parent"], effect["child"]): effect for effect in settled}
    tables = {node: _encode(node, cases) for node in (*graph["observations"], *graph["hidden"], ACTION)}
    effects = []
    for parent, child in graph["edges"]:
        rows = [index for index, case in enumerate(cases) if parent in case and child in case]
        if (parent, child) in kept:
            effects.append(kept[parent, child])
        elif len(rows) >= _FEWEST_CASES:
            others = [tables[other][rows] for other, end in graph["edges"] if end == child and other != parent]
            without = _held_out_error(others, tables[child][rows])
            having = _held_out_error([*others, tables[parent][rows]], tables[child][rows])
            share = max(1 - having / without, -1.0) if without > 1e-9 else 0.0
            effects.append(Effect(parent=parent, child=child, effect=round(share, 3), rows=len(rows)))
    return {**graph, "effects": effects} if effects or "effects" in graph else graph


def _encode(node: str, cases: Sequence[Case]) -> Floats:
    """Numbers become one column, and text a column for each common word. A gap is the column's mean."""
    values = [case[node] for case in cases if node in case]
    numbers = [_number(value) for value in values]
    if 2 * np.isfinite(numbers).sum() > len(values):
        found = np.array(numbers)[:, None]
        found = np.nan_to_num((found - np.nanmean(found)) / (np.nanstd(found) or 1))
    else:
        words = [dict.fromkeys(re.findall(r"\w+", spelled(value).casefold())) for value in values]
        counts = Counter(word for some in words for word in some)
        common = [word for word, count in counts.most_common() if 1 < count < len(values)][:_MOST_WORDS]
        found = np.array([[word in some for word in common] for some in words], dtype=float)
        found = found.reshape(len(values), len(common))
        found -= found.sum(axis=0) / max(len(values), 1)
    table = np.zeros((len(cases), found.shape[1]))
    table[[index for index, case in enumerate(cases) if node in case]] = found
    return table


def _number(value: Any) -> float:
    if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value):
        value = float(value)
    return float(value) if (is_number(value) or isinstance(value, bool)) and abs(value) < 1e100 else np.nan


def _held_out_error(parents: list[Floats], child: Floats) -> float:
    """The absolute error when each fifth of the cases, in their order, is predicted from the rest."""
    size = len(child)
    design, fold = np.column_stack([np.ones(size), *parents]), np.arange(size) * _FOLDS // size
    seen = design.T * (fold != np.arange(_FOLDS)[:, None])[:, None, :]
    slopes = np.linalg.solve(seen @ design + np.diag([0] + [_PENALTY] * (design.shape[1] - 1)), seen @ child)
    return float(np.abs(child - (design @ slopes)[fold, np.arange(size)]).sum())
