"""Fitting a formula's constants, and rounding each to the digits that the evidence pays for."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from som_agents.games.formula_syntax import COMPARISONS, Tree, branches
from som_agents.opponents.rules.columns import ROW_BY_ROW, Floats
from som_agents.opponents.rules.pieces import threshold_between
from som_agents.opponents.rules.score import OPERATOR, NumberScorer

_MOST_CONSTANTS, _STEPS, _NUDGE = 24, 3, 1e-6
_STEPWISE = (*COMPARISONS, *ROW_BY_ROW, "and", "or", "not", "%", "//", "round", "floor", "ceil")

Path = tuple[int, ...]


def tuned(tree: Tree, scorer: NumberScorer) -> Tree:
    """The tree with the constants fitted that its value changes smoothly with. Thresholds stay as they are."""
    found = [(path, node[1], op == "*") for path, node, op in _nodes(tree, _STEPWISE) if type(node[-1]) is float]
    if 0 < len(found) <= _MOST_CONSTANTS:
        paths, values, factors = zip(*found, strict=True)
        with suppress(np.linalg.LinAlgError):
            fitted, covariance = _fitted(tree, paths, np.array(values), scorer)
            if np.isfinite(fitted).all() and np.isfinite(covariance).all():
                tree = _replaced(tree, dict(zip(paths, _rounded(fitted, covariance, factors, scorer), strict=True)))
    return _simplified(tree)


def with_exact_thresholds(tree: Tree, scorer: NumberScorer) -> Tree:
    """The tree with each threshold at its best place among all the rows. The search tries only some places."""
    for path, test, _ in list(_nodes(tree)):
        if test[0] not in ("<=", ">") or test[2][0] != "value":
            continue
        sides = [scorer.predict(_replaced(tree, {(*path, 2): edge})) for edge in (-np.inf, np.inf)]
        above, below = scorer.losses(np.array(sides), scorer.predict(tree))[0]
        column = scorer.predict(test[1])
        order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
        costs = np.where(np.diff(column[order]) > 0, np.cumsum((below - above)[order])[:-1], np.inf)
        # Of the places that do about as well, such as those in another branch's rows, take the middle.
        best = np.flatnonzero(costs <= costs.min() + 0.1)
        low, high = float(column[order[best[0]]]), float(column[order[best[-1] + 1]])
        moved = _replaced(tree, {(*path, 2): threshold_between(low, high)})
        tree = moved if scorer.score(moved) <= scorer.score(tree) + 0.1 else tree
    return tree


def _fitted(tree: Tree, paths: tuple[Path, ...], values: Floats, scorer: NumberScorer) -> tuple[Floats, Floats]:
    """The constants after some robust Gauss-Newton steps, and their covariance."""
    for _ in range(_STEPS):
        sizes = np.where(values != 0, np.abs(values), 1.0)
        variants = np.vstack([values, values + np.diag(sizes * _NUDGE)])
        predictions = scorer.predict(_replaced(tree, dict(zip(paths, variants.T[:, :, None], strict=True))))
        noise = scorer.noise(predictions[0])
        slopes = np.nan_to_num((predictions[1:] - predictions[0]) / _NUDGE, posinf=0, neginf=0)
        weighted = slopes * (noise.trust / noise.variances)
        covariance = np.linalg.inv(weighted @ slopes.T + 1e-4 * np.eye(len(values)))
        step = covariance @ weighted @ np.nan_to_num(scorer.actions - predictions[0])
        values = values + sizes * step
        if np.abs(step).max() < 0.01:
            break
    return values, covariance * np.outer(sizes, sizes) / scorer.weight


def _rounded(values: Floats, covariance: Floats, factors: tuple[bool, ...], scorer: NumberScorer) -> list[float]:
    """Round the least certain constant first, and let the others make up for it."""
    done: dict[int, float] = {}
    while len(done) < len(values):
        variances = np.maximum(np.diag(covariance), 1e-300)
        doubts = (variances / (values**2 + 1e-300)).tolist()
        at = max((at for at in range(len(values)) if at not in done), key=doubts.__getitem__)
        value, variance = float(values[at]), float(variances[at])
        costs = {option: scorer.number_cost(option) for option in (float(f"{value:.{d}g}") for d in range(1, 8))}
        if factors[at]:
            costs[math.copysign(1, value)] = -OPERATOR
        # The misfit counts extra here, so that a short number is seldom bought with a biased one.
        done[at] = min(costs, key=lambda option: costs[option] + 0.8 * (option - value) * (option - value) / variance)
        shifts = covariance[:, at] / variance
        values, covariance = values + shifts * (done[at] - value), covariance - np.outer(shifts, covariance[at])
    return [done[at] for at in range(len(values))]


def _nodes(tree: Tree, closed: tuple[str, ...] = (), path: Path = (), op: str = "") -> Iterator[tuple[Path, Tree, str]]:
    """Each node that is not inside a `closed` operator, with its path and the operator above it."""
    yield path, tree, op
    for place, branch in enumerate(() if tree[0] in closed else branches(tree), 1):
        yield from _nodes(branch, closed, (*path, place), tree[0])


def _replaced(tree: Tree, values: Mapping[Path, Any], path: Path = ()) -> Tree:
    if path in values:
        return ("value", values[path])
    parts = [_replaced(branch, values, (*path, place)) for place, branch in enumerate(branches(tree), 1)]
    return (tree[0], *parts) if parts else tree


def _simplified(tree: Tree) -> Tree:
    op, parts = tree[0], [_simplified(branch) for branch in branches(tree)]
    if op == "*" and parts[0] in (("value", 1.0), ("value", -1.0)):
        return parts[1] if parts[0][1] > 0 else ("negative", parts[1])
    if op in ("min", "max"):
        parts = [inner for part in parts for inner in (part[1:] if part[0] == op else [part])]
    return (op, *parts) if parts else tree
