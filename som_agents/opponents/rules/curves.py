"""Rules that bend smoothly, which sums of products and ratios can only approximate."""

from itertools import combinations

import numpy as np

from som_agents.games.formula_syntax import Tree, walk
from som_agents.opponents.rules.columns import Floats
from som_agents.opponents.rules.score import CONSTANT, DIGIT, OPERATOR, NumberScorer, digits

ROWS_FOR_CURVES = 9
_FITTED = CONSTANT + 1.6 * DIGIT + OPERATOR
_LEAST_COVERED = 0.8
_MOST_FACTORS = 3
_STANDARD_ERRORS = 2.5
_STEEPEST = 4
_CORNERS = np.linspace(0.15, 0.85, 9)

Inputs = dict[Tree, Floats]


def power_laws(scorer: NumberScorer, inputs: Inputs) -> list[tuple[Tree, float]]:
    """The best product of powers and exponentials, by least squares on logarithms, with its length once rounded."""
    sign = float(np.sign(scorer.usual))
    rows = sign * scorer.actions > 0
    if not inputs or rows.mean() < _LEAST_COVERED:
        return []
    logs = {tree: np.log(values[rows]) for tree, values in inputs.items() if np.nanmin(values) > 0}
    factors = [*logs, *(("exp", tree) for tree in inputs)]
    design = np.array([*logs.values(), *(values[rows] for values in inputs.values())])
    design = np.nan_to_num(design - np.nanmean(design, axis=1, keepdims=True))
    norms = np.linalg.norm(design, axis=1) + 1e-150
    design /= norms[:, None]
    target = np.log(sign * scorer.actions[rows])
    target -= target.mean()
    gram, moments, count = design @ design.T + 1e-9 * np.eye(len(design)), design @ target, len(target)
    lengths = np.array([scorer.length(factor) + _FITTED * (0.5 + (factor[0] == "exp")) for factor in factors])
    fits = []
    for size in range(1, _MOST_FACTORS + 1):
        among = len(factors) if size < _MOST_FACTORS else len(logs)
        if size <= among and count > 2 * size + 2:
            sets = np.array(list(combinations(range(among), size)))
            inverses = np.linalg.inv(gram[sets[:, :, None], sets[:, None]])
            slopes = (inverses @ moments[sets][:, :, None])[..., 0]
            variances = np.maximum(target @ target - (slopes * moments[sets]).sum(1), 1e-9) / (count - size - 1)
            costs = scorer.weight * count / 2 * np.log(variances) + lengths[sets].sum(1)
            at = int(costs.argmin())
            errors = np.sqrt(variances[at] * np.diag(inverses[at]))
            fits.append((costs[at], sets[at], slopes[at] / norms[sets[at]], errors / norms[sets[at]]))
    if not fits:
        return []
    _, chosen, powers, errors = min(fits, key=lambda fit: fit[0])
    is_power = chosen < len(logs)
    if not np.isfinite(powers).all() or (np.abs(powers[is_power]) > _STEEPEST).any():
        return []
    plain = powers
    for nearest in (np.round(2 * powers) / 2, np.round(powers)):
        plain = np.where(
            is_power & (nearest != 0) & (np.abs(nearest - powers) <= _STANDARD_ERRORS * errors), nearest, plain
        )
    trees = []
    for variant in dict.fromkeys([tuple(plain.tolist()), tuple(powers.tolist())]):
        raised = sorted(zip([factors[at] for at in chosen], variant, strict=True), key=lambda pair: pair[1] < 0)
        scale = float(np.nanmedian(np.append(scorer.actions / scorer.predict(_product(1.0, raised)), 0)))
        if np.isfinite(scale):
            tree = _product(scale, raised)
            fitted = [node[1] for node in walk(tree) if node[0] == "value"]
            trees.append((tree, scorer.length(tree) - DIGIT * sum(max(digits(value) - 2, 0) for value in fitted)))
    return trees


def _product(scale: float, raised: list[tuple[Tree, float]]) -> Tree:
    tree: Tree = ("value", scale)
    for factor, power in raised:
        if factor[0] == "exp":
            tree = ("*", tree, ("exp", ("*", ("value", power), factor[1])))
        else:
            forms: dict[float, Tree] = {1: factor, 0.5: ("sqrt", factor)}
            tree = ("*" if power > 0 else "/", tree, forms.get(abs(power), ("**", factor, ("value", abs(power)))))
    return tree


def bends(inputs: Inputs) -> Inputs:
    """Each input's square root and logarithm, and its distance from several levels."""
    bent: Inputs = {}
    for tree, values in inputs.items():
        ordered = np.sort(values[~np.isnan(values)])
        if ordered[0] >= 0:
            bent["sqrt", tree] = np.sqrt(values)
        if ordered[0] > 0:
            bent["log", tree] = np.log(values)
        for corner in (ordered[0] + _CORNERS * (ordered[-1] - ordered[0])).tolist():
            bent["abs", ("-" if corner >= 0 else "+", tree, ("value", abs(corner)))] = np.abs(values - corner)
    return bent


def is_curved(tree: Tree) -> bool:
    """Whether a constant stands inside a curve, so that one linear step cannot fit it."""
    return any(node[0] in ("abs", "exp", "**") for node in walk(tree))
