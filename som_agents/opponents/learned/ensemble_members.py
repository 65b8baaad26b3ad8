"""Fits one member of an equation: a robust linear part, boosted trees, or both, as plain numbers."""

from dataclasses import dataclass
from typing import Literal
from zlib import crc32

import numpy as np

from som_agents.opponents.learned.boosting import boost
from som_agents.opponents.learned.equation import (
    on_scale,
    option_scores,
    relative_inputs,
    rounded,
    score,
    softmax,
)
from som_agents.opponents.learned.features import Inputs
from som_agents.opponents.learned.format import Member
from som_agents.opponents.learned.history import Floats
from som_agents.opponents.learned.running_patterns import MIXTURES

_REWEIGHTINGS, _ITERATIONS = 12, 40
_PATTERN_PENALTY = 30


@dataclass(frozen=True)
class Recipe:
    predicts: Literal["difference", "ratio", "chances"]
    anchor: str | None = None
    penalty: float | None = None
    """Of the linear part, or None for no such part."""
    trees: bool = False
    patterns: bool = False
    """Whether it reads the inputs that have a value for each option."""
    wide: bool = False

    def __str__(self) -> str:
        linear = [] if self.penalty is None else ["linear" if self.penalty < 10 else "shrunk linear"]
        parts = " and ".join(["running patterns"] * self.patterns + linear + ["boosted trees"] * self.trees)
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
        offset=rounded([0.02 * (actions.min() if recipe.wide else np.abs(actions).mean()) or 1.0])[0]
        if recipe.predicts == "ratio"
        else 0.0,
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
    linear = columns if recipe.penalty is not None else {}
    if linear or recipe.patterns:
        _fit_linear(member, linear, inputs.by_option if recipe.patterns else {}, target, recipe.penalty or 0)
    if columns and recipe.trees:
        start = score(member, columns, len(target)) + option_scores(member, inputs)
        # Members that sample different rows and inputs make different mistakes.
        seed = crc32(str(recipe).encode())
        member["trees"] = list(boost(columns, target, start, is_choice=recipe.predicts == "chances", seed=seed))
    return member


def _fit_linear(
    member: Member, columns: dict[str, Floats], by_option: dict[str, Floats], target: Floats, penalty: float
) -> None:
    table = np.array(list(columns.values())).reshape(-1, len(target)).T
    centres, scales = np.array(rounded(np.nanmean(table, axis=0), 12)), np.nanstd(table, axis=0)
    # A column that differs only by rounding would otherwise be blown up.
    scales = np.maximum(scales, 1e-9 * np.abs(centres) + 1e-12)
    table = np.nan_to_num((table - centres) / scales)
    if member["predicts"] == "chances":
        intercept, slopes, shared = _logistic(table, by_option, target, penalty)
        member["by_option"] = dict(zip(by_option, rounded(shared, 4), strict=True))
    else:
        intercept, slopes = _least_absolute(table, target, penalty)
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


def _logistic(table: Floats, by_option: dict[str, Floats], target: Floats, penalty: float) -> tuple[Floats, ...]:
    """Multinomial and conditional logit in one: the intercepts, each option's slopes, and the slopes that all share.

    The shared ones shrink towards trusting the player's own record, which is right for a kind of player not seen yet.
    """
    from scipy.optimize import minimize

    count, design = target.shape[1], np.column_stack([np.ones(len(table)), table])
    shared = np.array(list(by_option.values()), dtype=np.float32).reshape(len(by_option), target.size)
    centre = np.append(np.zeros(design.shape[1] * count), [(name in MIXTURES) / len(MIXTURES) for name in by_option])
    penalties = np.repeat([1, penalty, _PATTERN_PENALTY], [count, table.shape[1] * count, len(by_option)])

    def objective(flat: Floats) -> tuple[float, Floats]:
        own, common = np.split(flat, [design.shape[1] * count])
        chances = softmax(design @ own.reshape(-1, count) + (common.astype(np.float32) @ shared).reshape(-1, count))
        misses, pull = chances - target, penalties * (flat - centre)
        loss = pull @ (flat - centre) / 2 - np.log((chances * target).sum(axis=1) + 1e-300).sum()
        return loss, np.append(design.T @ misses, shared @ misses.ravel().astype(np.float32)) + pull

    # Cross-validation judges the fit, however far it converged.
    found = minimize(objective, centre, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}).x
    own = found[: design.shape[1] * count].reshape(-1, count)
    return own[0], own[1:], found[own.size :]
