"""A sparse, robust linear fit of one actor's actions to inputs and their lags (an ARX model).

The rule search tries two terms at a time. A price that follows a cost, a promotion and a rival needs more.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from som_agents.games.formula import Formula
from som_agents.games.formula_syntax import Tree
from som_agents.opponents.learned.history import Column, Floats, is_filled, is_numeric

_MOST_TERMS, _ROWS_A_TERM, _MOST_CANDIDATES = 8, 4, 40
_LEAST_FILLED, _MOST_LABELS = 0.7, 8
_HUBER, _REMOTE_COST = 1.5, 8.0


@dataclass(frozen=True)
class LinearFit:
    text: str
    fitted: Floats
    """For each row, or NaN where an input is missing."""


def fit_lags(
    columns: Mapping[str, Column], actions: Floats, usable: Column, scale: Floats, remote: Collection[str]
) -> LinearFit | None:
    """Terms are chosen on the `usable` rows, and errors count in units of `scale`. None if no term earns its place.

    A `remote` input needs more evidence: one competitor's price is a good stand-in for whatever it follows.
    """
    terms = {term: values for name, column in columns.items() for term, values in _terms(name, column).items()}
    terms = {term: values for term, values in terms.items() if is_filled(values[usable]).mean() >= _LEAST_FILLED}
    table = np.column_stack([np.ones(len(actions)), *terms.values()])
    rows = usable & ~np.isnan(table).any(axis=1)
    if rows.sum() < 2 * _ROWS_A_TERM or not terms:
        return None
    # Centring keeps the fit well conditioned where a column lies far from 0, as a year does.
    centres = np.append(0, table[rows, 1:].mean(axis=0))
    design, wanted = (table - centres)[rows] / scale[rows, None], (actions / scale)[rows]
    chosen, tamed = [0], wanted
    surcharges = _REMOTE_COST * np.array([False, *(term[0] == "name" and term[1] in remote for term in terms)])
    for _ in range(3):
        chosen = _select(design, tamed, surcharges)
        slopes, tamed = _huber(design[:, chosen], wanted)
    if len(chosen) == 1:
        return None
    precision = 0.02 * np.abs(tamed - design[:, chosen] @ slopes).mean() * scale.min()
    slopes[1:] = [_brief(s, precision / np.ptp(table[rows, c])) for s, c in zip(slopes[1:], chosen[1:], strict=True)]
    sums = table[:, chosen[1:]] @ slopes[1:]
    intercept = _brief(slopes[0] - centres[chosen[1:]] @ slopes[1:], precision)
    return LinearFit(_text([list(terms)[c - 1] for c in chosen[1:]], slopes[1:], intercept), sums + intercept)


def _terms(name: str, column: Column) -> dict[Tree, Floats]:
    if is_numeric(column):
        return {("name", name): column}
    labels, counts = np.unique(column[column != ""].astype(str), return_counts=True)
    common = [str(labels[index]) for index in np.argsort(-counts, kind="stable")[:_MOST_LABELS] if counts[index] > 2]
    return {
        ("==", ("name", name), ("value", label)): np.where(column == "", np.nan, column == label).astype(float)
        for label in common[len(labels) == 2 :]
        if len(label) < 60
    }


def _select(design: Floats, wanted: Floats, surcharges: Floats) -> list[int]:
    """The columns with the least extended BIC, by local search from none and from many. Column 0 always stays."""
    size = len(wanted)
    constant = design[:, :1] / np.linalg.norm(design[:, 0])
    table, target = (each - constant @ (constant.T @ each) for each in (design, wanted[:, None]))
    norms = np.linalg.norm(table, axis=0)
    varying = np.flatnonzero(norms > 1e-9 * np.linalg.norm(design, axis=0) + 1e-300)
    table = table[:, varying] / norms[varying]
    gram, products, total = table.T @ table, table.T @ target[:, 0], float((target**2).sum())
    # Of two copies of a column, the earlier is the more direct.
    offered = [c for c in range(len(varying)) if not (np.abs(gram[c, :c]) > 1 - 1e-9).any()]
    if not offered or total <= 1e-20 * float(wanted @ wanted):
        return [0]
    cost, most = np.log(size) + 2 * np.log(len(offered) + 1), min(_MOST_TERMS, size // _ROWS_A_TERM)

    def best_of(subsets: list[list[int]]) -> tuple[float, list[int]]:
        places, count = np.array(subsets, dtype=np.intp), len(subsets[0])
        grams, sides = gram[places[:, :, None], places[:, None, :]] + 1e-11 * np.eye(count), products[places]
        left = total - (np.linalg.solve(grams, sides[..., None])[..., 0] * sides).sum(axis=1)
        scores = size * np.log(np.maximum(left, 1e-9 * total) / (size - count - 1)) + cost * count
        scores += surcharges[varying][places].sum(axis=1)
        return float(scores.min()), subsets[int(scores.argmin())]

    def without_one(chosen: list[int]) -> list[list[int]]:
        return [[c for c in chosen if c != dropped] for dropped in reversed(chosen)]

    def improved(chosen: list[int]) -> tuple[float, list[int]]:
        best = best_of([chosen])
        while True:
            chosen, rest = best[1], [c for c in offered if c not in best[1]]
            steps = [without_one(chosen), [[*fewer, c] for fewer in without_one(chosen) for c in rest]]
            steps.append([[*chosen, c] for c in rest if len(chosen) < most])
            found = min((best_of(subsets) for subsets in steps if subsets), default=best)
            if found[0] > best[0] - 1e-6:
                return best
            best = found

    many: list[int] = []
    while len(many) < min(len(offered), _MOST_CANDIDATES, size // 3):
        many = best_of([[*many, c] for c in offered if c not in many])[1]
    while len(many) > most:
        many = best_of(without_one(many))[1]
    return [0, *varying[sorted(min(improved([]), improved(many))[1])].tolist()]


def _huber(design: Floats, wanted: Floats) -> tuple[Floats, Floats]:
    """The slopes, and the actions with their outliers pulled in so that least squares gives the same slopes."""
    weights, norms = np.ones(len(wanted)), np.linalg.norm(design, axis=0)
    for _ in range(10):
        slopes = np.linalg.lstsq(design / norms * weights[:, None], wanted * weights)[0] / norms
        misses = wanted - design @ slopes
        limit = _HUBER * max(1.48 * np.median(np.abs(misses)), 0.3 * np.abs(misses).mean(), 1e-300)
        weights = np.sqrt(limit / np.maximum(np.abs(misses), limit))
    return slopes, design @ slopes + misses.clip(-limit, limit) / (np.abs(misses) <= limit).mean()


def _brief(number: float, precision: float) -> float:
    """With the fewest digits that keep it within the precision."""
    briefer = (0.0, *(float(f"{number:.{digits}g}") for digits in range(1, 10)))
    return next((value for value in briefer if abs(value - number) <= precision), briefer[-1])


def _text(terms: list[Tree], slopes: Floats, intercept: float) -> str:
    parts: list[tuple[float, Tree]] = [
        (slope, term if abs(slope) == 1 and term[0] == "name" else ("*", ("value", abs(slope)), term))
        for term, slope in zip(terms, slopes.tolist(), strict=True)
        if slope
    ]
    parts += [(intercept, ("value", abs(intercept)))] * bool(intercept or not parts)
    (sign, tree), *rest = sorted(parts, key=lambda part: part[0] < 0)
    tree = ("negative", tree) if sign < 0 else tree
    for sign, part in rest:
        tree = ("-" if sign < 0 else "+", tree, part)
    return Formula(tree).text
