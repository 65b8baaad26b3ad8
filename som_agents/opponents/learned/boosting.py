"""Gradient boosting on histograms, which yields its trees as nested lists.

scikit-learn's histogram booster keeps its trees private, and its public trees made a large log take minutes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.opponents.learned.equation import rounded, softmax
from som_agents.opponents.learned.history import Floats, Indices

_TREES, _STEP = 140, 0.08
_CHOICE_TREES, _CHOICE_STEP, _DIRECTIONS = 50, 0.2, 3
_DEPTH, _BINS, _SMALLEST_LEAF, _ROWS_A_TREE, _MOST_INPUTS_A_LEVEL = 4, 48, 6, 2500, 40

Bins = NDArray[np.uint8]
Level = tuple[Indices, Indices]
"""For each node at one depth, the input that it splits on and the last bin of its lower branch."""


def boost(
    columns: Mapping[str, Floats], target: Floats, start: Floats, *, is_choice: bool, seed: int
) -> Iterator[list[Any]]:
    """Trees that correct the scores `start`: by Huber's loss for a number, and by log loss for a choice."""
    cuts = {name: _cuts(column) for name, column in columns.items()}
    # A gap goes to the lower branch of every split, as it does in `add_leaves`.
    bins = np.array(
        [np.searchsorted(cuts[name], np.nan_to_num(c, nan=-np.inf)) for name, c in columns.items()], "uint8"
    )
    scores, rng, everyone = start.copy(), np.random.default_rng(seed), np.arange(len(target))
    for _ in range(_CHOICE_TREES if is_choice else _TREES):
        rows = rng.choice(len(target), min(_ROWS_A_TREE, len(target) * 2 // 3), replace=False)
        gradient, hessian = (_log_loss if is_choice else _huber)(target[rows], scores[rows])
        # With many options, a few random mixes of them steer the splits (Iosipoi and Vakhrushev's SketchBoost).
        guide = (
            gradient
            if gradient.shape[1] <= _DIRECTIONS
            else gradient @ rng.normal(size=(gradient.shape[1], _DIRECTIONS))
        )
        sample, leaves, levels = bins[:, rows], np.zeros(len(target), dtype=np.intp), []
        for depth in range(_DEPTH):
            offered = rng.choice(len(bins), min(_MOST_INPUTS_A_LEVEL, len(bins) // 3 + 1), replace=False)
            inputs, last = _best_splits(sample[offered], guide, leaves[rows], 2**depth)
            levels.append((offered[inputs], last))
            leaves = 2 * leaves + (bins[offered[inputs][leaves], everyone] > last[leaves])
        gradients, hessians = (np.eye(2**_DEPTH)[leaves[rows]].T @ each for each in (gradient, hessian))
        values = (_CHOICE_STEP if is_choice else _STEP) * gradients / (hessians + 1)
        scores += values[leaves]
        if values.any():
            yield _nested(levels, 0, list(cuts.items()), values)


def _cuts(column: Floats) -> Floats:
    """Halfway between neighbouring values, so that rounding a threshold moves no row across it."""
    known = np.sort(column[~np.isnan(column)])
    values = np.unique(known)
    places = np.arange(len(values) - 1)
    if len(values) > _BINS:
        places = np.searchsorted(values, known[np.arange(1, _BINS) * len(known) // _BINS]).clip(0, len(values) - 2)
    return np.unique(rounded((values[places] + values[places + 1]) / 2, 10))


def _huber(target: Floats, scores: Floats) -> tuple[Floats, Floats]:
    sizes = np.abs(target - scores)
    rank = len(sizes) * 7 // 10
    limit = max(np.partition(sizes[:, 0], rank)[rank], 0.5 * sizes.mean(), 1e-300)
    return (target - scores).clip(-limit, limit), limit / np.maximum(sizes, limit)


def _log_loss(target: Floats, scores: Floats) -> tuple[Floats, Floats]:
    chances = softmax(scores)
    return target - chances, chances * (1 - chances)


def _best_splits(bins: Bins, guide: Floats, node: Indices, nodes: int) -> Level:
    """A node that no split improves sends all its rows to the lower branch."""
    shape = (nodes, len(bins), _BINS)
    cells = (bins + (node * len(bins) * _BINS + np.arange(len(bins))[:, None] * _BINS)).ravel()

    def running(weights: Floats | None) -> Any:
        return np.bincount(cells, weights, minlength=nodes * len(bins) * _BINS).reshape(shape).cumsum(axis=2)

    lower = running(None)
    total = lower[:, :1, -1:]
    gain = np.zeros(shape)
    for direction in guide.T:
        sums = running(np.tile(direction, len(bins)))
        gain += (sums * total - sums[:, :1, -1:] * lower) ** 2
    gain *= (np.minimum(lower, total - lower) >= _SMALLEST_LEAF) / np.maximum(lower * (total - lower), 1)
    flat = gain.reshape(nodes, -1)
    inputs, last = np.divmod(flat.argmax(axis=1), _BINS)
    return inputs, np.where(flat.max(axis=1) > 0, last, _BINS)


def _nested(levels: list[Level], node: int, cuts: list[tuple[str, Floats]], values: Floats) -> list[Any]:
    if not levels:
        return rounded(values[node].tolist(), 4)
    (inputs, last), *deeper = levels
    lower = _nested(deeper, 2 * node, cuts, values)
    if last[node] == _BINS:
        return lower
    name, thresholds = cuts[inputs[node]]
    return [name, float(thresholds[last[node]]), lower, _nested(deeper, 2 * node + 1, cuts, values)]
