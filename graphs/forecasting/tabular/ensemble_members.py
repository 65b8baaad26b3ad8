"""Fits one member of an equation: a robust linear part, boosted trees, or both, as plain numbers."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np

from som_agents.graphs.forecasting.tabular.boosting import boost
from som_agents.graphs.forecasting.tabular.equation import on_scale, relative_inputs, rounded, score
from som_agents.graphs.forecasting.tabular.features import Inputs
from som_agents.graphs.forecasting.tabular.format import Member
from som_agents.graphs.forecasting.tabular.history import Floats

_REWEIGHTINGS = 12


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
        start = score(member, columns, len(target))
        member["trees"] = list(boost(columns, target, start, is_choice=recipe.predicts == "chances"))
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
            fitted = LogisticRegression(C=1 / penalty, max_iter=40).fit(table, target.argmax(axis=1))
        # Of two classes, scikit-learn scores only the second.
        scored = seen[-len(fitted.intercept_) :]
        intercept[scored], slopes[:, scored] = fitted.intercept_, fitted.coef_.T
    return intercept, slopes
