"""Fits one member of an equation: a robust linear part, boosted trees, or both, as plain numbers."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from som_agents.graphs.structured.equation import on_scale, relative_inputs, score, softmax
from som_agents.graphs.structured.features import Inputs
from som_agents.graphs.structured.history import Floats
from som_agents.graphs.structured.knowledge import Member

_REWEIGHTINGS = 12
_TREES, _STEP = 140, 0.08
_CHOICE_TREES, _CHOICE_STEP = 50, 0.2
_DEPTH, _SMALLEST_LEAF, _ROWS_A_TREE, _INPUTS_A_SPLIT = 4, 6, 2500, 24


@dataclass(frozen=True)
class Recipe:
    predicts: Literal["difference", "ratio", "chances"]
    anchor: str | None = None
    penalty: float | None = None
    """Of the linear part, or None for no such part."""
    trees: bool = False

    def __str__(self) -> str:
        parts = " and ".join(["linear"] * (self.penalty is not None) + ["boosted trees"] * self.trees)
        if not parts:
            return "same as last time"
        link = "ratio to" if self.predicts == "ratio" else "change from"
        return f"{parts}, on the {link} {self.anchor}" if self.anchor else parts


def rounded(values: Any, digits: int = 7) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def fit_member(recipe: Recipe, inputs: Inputs, actions: Floats) -> Member:
    """`actions` has one column of numbers, or a column of 0 and 1 for each option."""
    anchors = inputs.columns[recipe.anchor] if recipe.anchor else np.zeros(1)
    anchors = anchors[~np.isnan(anchors)]
    member = Member(
        about=str(recipe),
        weight=1.0,
        predicts=recipe.predicts,
        anchor=recipe.anchor,
        usual_anchor=float(np.median(anchors if len(anchors) else actions)),
        offset=rounded([0.02 * np.abs(actions).mean() or 1.0])[0] if recipe.predicts == "ratio" else 0.0,
        intercept=[0.0] * actions.shape[1],
        terms={},
        trees=[],
    )
    columns, base = relative_inputs(member, inputs)
    columns = {name: column for name, column in columns.items() if np.fmax.reduce(column) > np.fmin.reduce(column)}
    target = on_scale(member, actions) - base[:, None]
    if recipe.predicts == "chances":
        member["intercept"] = rounded(np.log(target.sum(axis=0) + 0.1))
    elif recipe.trees or recipe.penalty is not None:
        member["intercept"] = [float(np.median(target))]
    if columns and recipe.penalty is not None:
        _fit_linear(member, columns, target, recipe.penalty)
    if columns and recipe.trees:
        _boost(member, columns, target)
    return member


def _fit_linear(member: Member, columns: dict[str, Floats], target: Floats, penalty: float) -> None:
    table = np.column_stack(list(columns.values()))
    centres, scales = np.array(rounded(np.nanmean(table, axis=0), 12)), np.nanstd(table, axis=0)
    # A column that differs only by rounding would otherwise be blown up.
    scales = np.maximum(scales, 1e-9 * np.abs(centres) + 1e-12)
    table = np.nan_to_num((table - centres) / scales)
    solve = _logistic if member["predicts"] == "chances" else _least_absolute
    intercept, slopes = solve(table, target, penalty)
    member["intercept"] = rounded(intercept, 12)
    for name, centre, row in zip(columns, centres.tolist(), slopes / scales[:, None], strict=True):
        member["terms"][name] = [centre, *rounded(row)]


def _least_absolute(table: Floats, target: Floats, penalty: float) -> tuple[Floats, Floats]:
    """Ridge regression, reweighted towards the least absolute error, by which forecasts are judged."""
    design, wanted = np.column_stack([np.ones(len(table)), table]), target[:, 0]
    ridge, weights = np.diag([0.0] + [penalty] * table.shape[1]), np.ones(len(table))
    for _ in range(_REWEIGHTINGS):
        weighted = design.T * weights
        solution = np.linalg.solve(weighted @ design + ridge, weighted @ wanted)
        misses = np.abs(wanted - design @ solution)
        weights = 1 / np.maximum(misses, 0.1 * misses.mean() + 1e-12)
        weights /= weights.mean()
    return solution[:1], solution[1:, None]


def _logistic(table: Floats, target: Floats, penalty: float) -> tuple[Floats, Floats]:
    from sklearn.linear_model import LogisticRegression

    seen = np.flatnonzero(target.any(axis=0))
    intercept, slopes = np.where(target.any(axis=0), 0.0, -20.0), np.zeros((table.shape[1], target.shape[1]))
    if len(seen) > 1:
        with warnings.catch_warnings():
            # Cross-validation judges the fit, however far it converged.
            warnings.simplefilter("ignore")
            fitted = LogisticRegression(C=1 / penalty, max_iter=60).fit(table, target.argmax(axis=1))
        # Of two classes, scikit-learn scores only the second.
        scored = seen[-len(fitted.intercept_) :]
        intercept[scored], slopes[:, scored] = fitted.intercept_, fitted.coef_.T
    return intercept, slopes


def _boost(member: Member, columns: dict[str, Floats], target: Floats) -> None:
    """scikit-learn's own boosters hide their trees, or take five times as long for a robust loss."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    # A gap goes to the lower side of every split, here and in `add_leaves`.
    filled = (np.nan_to_num(c, nan=np.nanmin(c) - 1 - abs(np.nanmin(c))) for c in columns.values())
    table = np.column_stack([column.astype(np.float32) for column in filled])
    scores, names, is_choice = score(member, columns, len(table)), list(columns), member["predicts"] == "chances"
    rng = np.random.RandomState(0)
    tree = DecisionTreeRegressor(
        max_depth=_DEPTH,
        min_samples_leaf=_SMALLEST_LEAF,
        max_features=min(_INPUTS_A_SPLIT + len(names) // 10, max(1, len(names) // 3)),
        random_state=rng,
    )
    for _ in range(_CHOICE_TREES if is_choice else _TREES):
        rows = rng.permutation(len(table))[: min(_ROWS_A_TREE, len(table) * 2 // 3)]
        if is_choice:
            chances = softmax(scores[rows])
            pull, stiffness, step = target[rows] - chances, chances * (1 - chances), _CHOICE_STEP
        else:
            misses = target[rows] - scores[rows]
            limit = max(np.quantile(np.abs(misses), 0.7), 0.5 * np.abs(misses).mean())
            if not limit:
                break
            pull = misses.clip(-limit, limit)
            stiffness, step = limit / np.maximum(np.abs(misses), limit), _STEP
        with config_context(skip_parameter_validation=True):
            tree.fit(table[rows], pull / (np.abs(pull).max() or 1), check_input=False)
        leaves = tree.tree_.apply(table)
        pulls, stiffnesses = np.zeros((2, tree.tree_.node_count, target.shape[1]))
        np.add.at(pulls, leaves[rows], pull)
        np.add.at(stiffnesses, leaves[rows], stiffness)
        values = step * pulls / (stiffnesses + 1)
        scores += values[leaves]
        member["trees"].append(_nested(tree.tree_, 0, names, values))


def _nested(tree: Any, node: int, names: list[str], values: Floats) -> list[Any]:
    if tree.children_left[node] < 0:
        return rounded(values[node], 4)
    children = (_nested(tree, side[node], names, values) for side in (tree.children_left, tree.children_right))
    return [names[tree.feature[node]], *rounded([tree.threshold[node]]), *children]
