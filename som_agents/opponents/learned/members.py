"""The members: baselines, regressions and boosted trees. scikit-learn fits them, and they stay as data."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from som_agents.opponents.learned import habits, regression
from som_agents.opponents.learned.features import HABIT, HISTORY, MEDIAN, SEASON, Table, lag_name
from som_agents.opponents.learned.format import Layout, Member, rounded
from som_agents.opponents.learned.history import Floats, Indices, is_numeric

LAST_VALUE = "same as last time"

_ROWS_FOR_TREES, _MANY_ROWS, _ROWS_FOR_A_LINE, _OPTIONS_FOR_TREES = 60, 400, 2500, 8


class Recipe(NamedTuple):
    name: str
    method: Literal["baseline", "sparse", "linear", "trees", "habits"]
    anchor: str | None = None
    predicts: Literal["difference", "ratio", "chances"] = "difference"


def recipes(table: Table, actions: Floats, layout: Layout) -> list[Recipe]:
    """The candidates, simplest first: a tie goes to the earlier one."""
    has_trees = len(table) >= _ROWS_FOR_TREES and actions.shape[1] <= _OPTIONS_FOR_TREES
    if layout["options"]:
        simple = {"the actor's habit in this situation": habits.HABIT, "everyone's habit": habits.EVERYONE}
        simple |= {name: name for name in habits.MIXTURES if name in table.by_option}
        found = [Recipe(name, "baseline", feature, "chances") for name, feature in simple.items()]
        found += [Recipe("logit on habits", "habits", None, "chances"), Recipe("logit", "linear", None, "chances")]
        return [*found, Recipe("boosted trees", "trees", None, "chances")] if has_trees else found
    last, of = lag_name(layout), f", as a share of {layout['per']}" if "per" in layout else ""
    simple = {LAST_VALUE: last, "the median of the last ten": MEDIAN, "the actor's usual action": HABIT}
    simple |= {"last time plus the seasonal step": SEASON} if "cycle" in layout else {}
    found = [Recipe(name + of, "baseline", feature) for name, feature in simple.items()]
    levels = [name for name, origin in table.origins.items() if origin.is_level and name != last]
    later = table.columns[HISTORY] > 0
    best, second = sorted(levels, key=lambda name: np.nansum(np.abs(table.columns[name] - actions[:, 0])[later]))[:2]
    link: Any = "ratio" if actions.min() >= 0 and actions.any() and "per" not in layout else "difference"
    plain: Any = link if layout.get("wide") else "difference"
    anchors = [(last, plain), (best, link), (second, link)][: 3 if len(table) >= _MANY_ROWS else 2]
    found.append(Recipe("sparse line", "sparse", None, plain))
    found += [Recipe(f"shrunk line, from {anchor}", "linear", anchor, scale) for anchor, scale in anchors[:2]]
    return found + [Recipe(f"boosted trees, from {name}", "trees", name, scale) for name, scale in anchors if has_trees]


def fitted(recipe: Recipe, table: Table, actions: Floats) -> Member:
    """`actions` has one column of numbers, or a column of 0 and 1 for each option."""
    is_choice, is_baseline = recipe.predicts == "chances", recipe.method == "baseline"
    member = Member(
        name=recipe.name,
        predicts=recipe.predicts,
        anchor=None if is_choice else recipe.anchor,
        usual_anchor=None if is_baseline else float(np.median(actions)),
        offset=float(0.1 * np.quantile(actions, 0.25) or 0.02 * actions.mean() or 1),
        intercept=[0.0] * actions.shape[1],
        terms={},
        by_option={str(recipe.anchor): 1.0} if is_choice and is_baseline else {},
        trees=[],
    )
    if is_baseline:
        return member
    columns, base = _relative(member, table)
    remote = {name for name, origin in table.origins.items() if origin.is_remote}
    names = [name for name, column in columns.items() if is_numeric(column) and name not in remote]
    inputs, target = np.column_stack([columns[name] for name in names]), _scaled(member, actions) - base[:, None]
    with regression.quietly():
        if is_choice and (actions == actions[0]).all():
            member["intercept"] = rounded(np.log(actions.sum(axis=0) + 0.1))
        elif recipe.method == "trees":
            _fit_trees(member, names, inputs, target)
        elif recipe.method == "habits":
            latest = slice(-4 * _ROWS_FOR_A_LINE // actions.shape[1], None)
            _fit_habits(member, table[latest], actions[latest])
        else:
            _fit_line(member, recipe.method, names, inputs[-_ROWS_FOR_A_LINE:], target[-_ROWS_FOR_A_LINE:])
    return member


def _fit_line(member: Member, method: str, names: list[str], inputs: Floats, target: Floats) -> None:
    from sklearn.linear_model import LogisticRegression

    (standard, centres, scales), chosen = regression.standardised(inputs), list(range(len(names)))
    level: Any
    if member["predicts"] == "chances":
        fit = LogisticRegression(C=0.05, max_iter=60).fit(standard, target.argmax(axis=1))
        level, slopes = _for_options(fit, fit.intercept_, target, -9), _for_options(fit, fit.coef_ / scales, target).T
    elif method == "sparse":
        chosen, level, slopes = regression.sparse_line(inputs, target[:, 0])
    else:
        level, slopes, _ = regression.robust_line(inputs, target[:, 0], penalty=30)
    member["intercept"], pairs = rounded(np.ravel(level), 12), zip(chosen, slopes, strict=True)
    member["terms"] = {names[term]: rounded(np.append(centres[term], row), 11) for term, row in pairs if np.any(row)}


def _fit_habits(member: Member, table: Table, actions: Floats) -> None:
    """A conditional logit, fitted on the difference between the chosen option and each other one."""
    from sklearn.linear_model import LogisticRegression

    values = np.stack(list(table.by_option.values()), axis=2)
    leads = (values[actions > 0][:, None] - values)[actions == 0]
    fit = LogisticRegression(C=0.03 / (actions.shape[1] - 1), fit_intercept=False, max_iter=60)
    fit.fit(np.vstack([leads, -leads]), np.repeat([1, 0], len(leads)))
    member["by_option"] = dict(zip(table.by_option, rounded(fit.coef_[0], 4), strict=True))


def _fit_trees(member: Member, names: list[str], inputs: Floats, target: Floats) -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    is_choice, count = member["predicts"] == "chances", (70 if len(target) >= _MANY_ROWS else 25) // target.shape[1]
    if is_choice:
        fit = HistGradientBoostingClassifier(learning_rate=min(5 / count, 0.3), max_depth=3, l2_regularization=3)
    else:
        fit = HistGradientBoostingRegressor("absolute_error", learning_rate=9 / count, max_depth=5)
    fit.set_params(max_iter=count, min_samples_leaf=min(15, 2 + len(target) // 20), max_bins=64, max_features=0.35)
    # Members that sample different features make different mistakes.
    fit.set_params(early_stopping=False, random_state=len(member["name"]))
    # A gap goes to the lower branch of every split.
    fit.fit(np.nan_to_num(inputs, nan=-1e30), target.argmax(axis=1) if is_choice else target[:, 0])

    def nested(nodes: Any, place: int, output: Floats) -> list[Any]:
        if (node := nodes[place])["is_leaf"]:
            return rounded(node["value"] * output, 4)
        lower, higher = (nested(nodes, node[side], output) for side in ("left", "right"))
        return lower if lower == higher else [names[node["feature_idx"]], float(node["num_threshold"]), lower, higher]

    # scikit-learn has no public way to these trees. A test compares our reading of them with its own predictions.
    start, outputs = fit._baseline_prediction[0], np.eye(len(fit._predictors[0]))
    if is_choice:
        start, outputs = _for_options(fit, start, target, -9), _for_options(fit, outputs, target).T
    trees = (nested(tree.nodes, 0, outputs[place]) for step in fit._predictors for place, tree in enumerate(step))
    member["intercept"], member["trees"] = rounded(start, 12), list(filter(any, trees))


def _for_options(fit: Any, values: Floats, target: Floats, unseen: float = 0) -> Floats:
    """A classifier has a score for each option that it saw, or just one for two."""
    found = np.full((target.shape[1], *values.shape[1:]), float(unseen))
    found[fit.classes_] = values if len(values) > 1 else np.concatenate([0 * values, values])
    return found


def evaluated(member: Member, table: Table) -> Floats:
    """One column for a number, or a column of chances for each option."""
    from scipy.special import softmax

    columns, base = _relative(member, table)
    scores = base[:, None] + member["intercept"]
    for name, (centre, *slopes) in member["terms"].items():
        scores += np.where(np.isnan(columns[name]), 0, columns[name] - centre)[:, None] * slopes
    for name, slope in member["by_option"].items():
        scores += slope * table.by_option[name]
    for tree in member["trees"]:
        _add_leaves(tree, columns, np.arange(len(table)), scores)
    if member["predicts"] == "ratio":
        return np.asarray(np.exp(scores.clip(base[:, None] - 30, base[:, None] + 30)) - member["offset"])
    return np.asarray(softmax(scores, axis=1) if member["predicts"] == "chances" else scores)


def _scaled(member: Member, values: Floats) -> Floats:
    return np.log(np.maximum(values, 0) + member["offset"]) if member["predicts"] == "ratio" else values


def _relative(member: Member, table: Table) -> tuple[dict[str, Floats], Floats]:
    """The features, with earlier actions measured from the member's anchor, and that anchor on its scale."""
    columns, anchor, base = dict(table.columns), member["anchor"], np.zeros(len(table))
    for name in (name for name in table.by_option if name.startswith(("own habit", "patterns")) or "_words" in name):
        columns |= {f"{name}: option {place}": values for place, values in enumerate(table.by_option[name].T)}
    if anchor:
        usual = np.nan if member["usual_anchor"] is None else member["usual_anchor"]
        base = _scaled(member, np.nan_to_num(columns[anchor], nan=usual))
    for name in (name for name, origin in table.origins.items() if origin.is_level):
        columns[name] = _scaled(member, columns[name]) - base
    return columns | ({anchor: base} if anchor else {}), base


def _add_leaves(node: list[Any], columns: Mapping[str, Floats], rows: Indices, scores: Floats) -> None:
    # In play there is one row, and it is far quicker to walk it down the tree.
    while len(rows) == 1 and isinstance(node[0], str):
        node = node[3] if columns[node[0]][rows[0]] > node[1] else node[2]
    if not isinstance(node[0], str):
        scores[rows] += node
    elif len(rows):
        above = columns[node[0]][rows] > node[1]
        _add_leaves(node[2], columns, rows[~above], scores)
        _add_leaves(node[3], columns, rows[above], scores)
