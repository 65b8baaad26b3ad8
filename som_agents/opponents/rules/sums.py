"""The cases of a numeric rule: sums of a few terms, and power laws. Their constants are not yet rounded."""

from functools import reduce
from itertools import combinations_with_replacement
from statistics import median

import numpy as np
from numpy.typing import NDArray

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Floats, Mask, Table, has_labels, is_known
from som_agents.opponents.rules.pieces import Piece
from som_agents.opponents.rules.score import CONSTANT, DIGIT, OPERATOR, NumberScorer

Term = tuple[tuple[str, Tree], ...]
"""What a coefficient is multiplied or divided by, in turn."""
Inputs = dict[Tree, Floats]
Sets = NDArray[np.intp]
"""Places of terms, by weighting of the rows and by set."""

_COEFFICIENT = CONSTANT + 1.6 * DIGIT + OPERATOR
_MOST_INPUTS, _MOST_COMBINED, _MOST_LABELS, _MOST_FACTORS = 24, 12, 6, 3
_BEAM, _EXPECTED_NOISE, _STEEPEST = 6, 0.03, 4
_CORNERS = np.linspace(0.15, 0.85, 9)


class Sums:
    """A term is the constant, an input, or a product or a ratio of two."""

    def __init__(self, scorer: NumberScorer, table: Table) -> None:
        self.scorer, self.inputs = scorer, _inputs(table)
        self.most_terms = 2 + (scorer.count >= 14) + (scorer.count >= 32) + (scorer.count >= 100)
        combined = list(self.inputs.items())[:_MOST_COMBINED]
        self._graded = {tree: values for tree, values in combined if len(set(values[is_known(values)])) > 2}
        terms: dict[Term, Floats] = {(): np.ones(scorer.count)}
        terms |= {(("*", tree),): values for tree, values in self.inputs.items()}
        for (one, first), (other, second) in combinations_with_replacement(combined, 2):
            if one != other or one in self._graded:
                terms[("*", one), ("*", other)] = first * second
        for divisor, below in self._graded.items():
            if (lowest := np.nanmin(below)) >= 0:
                # A count that starts at 0 can still divide, as `dry_days + 1`.
                by, below = (divisor, below) if lowest else (("+", divisor, ("value", 1.0)), below + 1)
                terms[(("/", by),)] = 1 / below
                terms |= {(("*", tree), ("/", by)): values / below for tree, values in combined if tree != divisor}
        self._straight = len(terms)
        terms |= {(("*", tree),): values for tree, values in _bends(self._graded).items()}
        self._terms, values = list(terms), np.array(list(terms.values()))
        self._values = np.where(known := np.isfinite(values), values, np.nan)
        self._filled = np.where(known, values, np.nansum(self._values, 1)[:, None] / known.sum(1)[:, None].clip(1))
        # Ties go to the terms that come first.
        self._lengths = np.array([self._length(term) for term in terms]) + 1e-4 * np.arange(len(terms))
        # Rows in which an input is missing, such as a first round, cannot tell whether that input matters.
        complete = known[: len(self.inputs) + 1].all(0)
        self._complete = complete | (complete.mean() < 0.5)
        # Before any fit, noise is taken to be a small share of the action, and smaller if actions vary little.
        sizes = 0.8 * np.abs(scorer.actions) + 0.2 * np.abs(scorer.actions).mean()
        self._share = _EXPECTED_NOISE * min(1.0, 4 * float(np.std(scorer.actions)) / scorer.unit)
        self._guess = 1 / ((self._share * sizes) ** 2 + scorer.least_variance)

    def plain(self) -> list[Piece]:
        """The constants that a floor and a cap would have, the usual action, and each input as it is."""
        edges = np.quantile(self.scorer.actions, [0.1, 0.9], method="nearest").tolist()
        constants = [self._sum([0], [float(value)]) for value in (*edges, self.scorer.usual)]
        return constants + [self._sum([at + 1], [1.0]) for at in range(len(self.inputs))]

    def whole(self) -> list[Piece]:
        """The best sums for all rows, with noise that grows with the action and with noise that does not."""
        return self._fitted([self._guess, np.full(self.scorer.count, self._guess.mean())], self.most_terms)

    def halves(self) -> list[Piece]:
        """Short sums for each half of the rows by each input, since one half lies on one side of any threshold."""
        halves = []
        for values in (*list(self.inputs.values())[:_MOST_COMBINED], self.scorer.actions):
            middle = median(values[is_known(values)].tolist())
            halves += [values <= middle, values >= middle, values < middle, values > middle]
        return self._fitted([self._guess * (half & self._complete) for half in halves if half.sum() >= 3], 2)

    def middling(self) -> list[Piece]:
        """Short sums for the middle third of the actions, which alone follow one between a floor and a cap."""
        low, high = np.quantile(actions := self.scorer.actions, [1 / 3, 2 / 3])
        return self._fitted([self._guess * (low <= actions) * (actions <= high)], 2)

    def refitted(self, rule: Piece, cases: list[Mask]) -> list[Piece]:
        """Sums for the rows of each case, with and without its outliers, and for all the outliers."""
        noise = self.scorer.noise(rule.predictions)
        trust = np.where(np.isnan(rule.predictions), 1, noise.trust)
        subsets = [trust < 0.4, *cases, *(rows & (trust >= 0.4) for rows in cases)]
        return self._fitted([subset / noise.variances for subset in subsets], self.most_terms)

    def curved(self) -> list[Piece]:
        """Sums with a bent term, and products of powers and exponentials, by least squares on logarithms."""
        scorer, found = self.scorer, self._fitted([self._guess], self.most_terms, bent=True)
        if not self._graded or (rows := scorer.actions * np.sign(scorer.usual) > 0).mean() < 0.8:
            return found
        logs = {tree: np.log(values) for tree, values in self._graded.items() if np.nanmin(values) > 0}
        factors = logs | {("exp", tree): values for tree, values in self._graded.items()}
        lengths = np.array([scorer.length(tree) + _COEFFICIENT * (0.5 + (tree not in logs)) for tree in factors])
        table = np.array([np.log(np.abs(scorer.actions)), *factors.values()])[:, rows]
        table = np.nan_to_num(table - np.nanmean(table, axis=1, keepdims=True))
        weights = np.full((1, rows.sum()), (self._share + 1e-9) ** -2)
        fits = _best_sets(table[1:], table[0], weights, lengths / scorer.weight, _MOST_FACTORS)
        for chosen, powers in {len(fit[0]): fit for fit in fits[::-1]}.values():  # The best of each size.
            raised = {list(factors)[at]: float(f"{power:.2g}") for at, power in zip(chosen, powers, strict=True)}
            halved = {tree: round(2 * power) / 2 if tree in logs else power for tree, power in raised.items()}
            if all(abs(power) <= _STEEPEST for tree, power in raised.items() if tree in logs):
                found += [self._power_law(raised), self._power_law(halved)]
        return found

    def _power_law(self, powers: dict[Tree, float]) -> Piece:
        term: list[tuple[str, Tree]] = []
        for tree, power in sorted(powers.items(), key=lambda pair: pair[1] < 0):
            if tree[0] == "exp":
                term.append(("*", ("exp", ("*", ("value", power), tree[1]))))
            else:
                forms: dict[float, Tree] = {1: tree, 0.5: ("sqrt", tree)}
                term.append(("*" if power > 0 else "/", forms.get(abs(power), ("**", tree, ("value", abs(power))))))
        values = self.scorer.predict(_product(1.0, tuple(term)))
        scale = float(np.nanmedian(np.append(self.scorer.actions / values, 0)))
        return Piece(_product(scale, tuple(term)), scale * values, self._length(tuple(term)) - OPERATOR, tuple(term))

    def _fitted(self, weightings: list[Floats], most_terms: int, *, bent: bool = False) -> list[Piece]:
        """The best sums for each weighting of the rows, and for its complete rows. A weight is 1 ÷ a variance."""
        weightings = weightings + [weights * self._complete for weights in weightings if weights[~self._complete].any()]
        distinct = {row.tobytes(): row for row in weightings if row.any()}
        weights = np.reshape(list(distinct.values()), (-1, self.scorer.count))
        terms, scorer = slice(None if bent else self._straight), self.scorer
        fits = _best_sets(
            self._filled[terms], scorer.actions, weights, self._lengths[terms] / scorer.weight, most_terms
        )
        return [self._sum(*fit) for fit in fits if not bent or max(fit[0]) >= self._straight]

    def _sum(self, terms: list[int], coefficients: list[float]) -> Piece:
        tree, length = Tree(), -OPERATOR
        # Positive terms come first, and the constant last among its sign.
        for at, factor in sorted(zip(terms, coefficients, strict=True), key=lambda pair: (pair[1] < 0, not pair[0])):
            part = _product(abs(factor) if tree else factor, self._terms[at])
            tree = ("-" if factor < 0 else "+", tree, part) if tree else part
            length += self._lengths[at] - _COEFFICIENT * (at > 0 and abs(abs(factor) - 1) < 0.015)
        return Piece(tree, coefficients @ self._values[terms], length, tuple(terms))

    def _length(self, term: Term) -> float:
        """A distance's level is not rounded yet, so it costs what a coefficient does."""
        length = self.scorer.length
        parts = (length(tree[1][1]) + OPERATOR + _COEFFICIENT if tree[0] == "abs" else length(tree) for _, tree in term)
        return _COEFFICIENT + sum(parts) + OPERATOR * len(term)


def _best_sets(
    terms: Floats, target: Floats, weights: Floats, lengths: Floats, most: int
) -> list[tuple[list[int], list[float]]]:
    """For each row of weights, the best few sets of terms of each size, with their least-squares coefficients.

    Terms are added one at a time over a beam, and then swapped for better ones. All weightings are fitted at once.
    """
    each, counts = np.arange(len(weights))[:, None], np.count_nonzero(weights, axis=1)[:, None, None]
    design, targets = terms * np.sqrt(weights)[:, None], (target * np.sqrt(weights))[:, None]
    design /= (norms := np.linalg.norm(design, axis=2) + 1e-150)[..., None]

    def costs_after(bases: Sets) -> Floats:
        """The nats of each set with each further term, by Gram-Schmidt."""
        axes, residuals, free = list[Floats](), targets, np.ones(1)
        for vector in design[each, bases.transpose(2, 0, 1)]:
            vector = vector - sum(axis * (axis * vector).sum(2, keepdims=True) for axis in axes)
            axes.append(axis := vector / (np.linalg.norm(vector, axis=2, keepdims=True) + 1e-9))
            residuals = residuals - axis * (axis * residuals).sum(2, keepdims=True)
            free = free - np.square(axis @ design.swapaxes(1, 2))
        squares = np.square(residuals).sum(2, keepdims=True) - np.square(residuals @ design.swapaxes(1, 2)) / free
        costs = counts / 1.4 * np.log(squares + counts / 2) + lengths[bases].sum(2, keepdims=True) + lengths
        return np.where(free > 1e-6, costs, np.inf)

    def grown(bases: Sets) -> Sets:
        """The best few of the sets that come of adding its best term to each."""
        costs = costs_after(bases)
        sets = np.sort(np.dstack([bases, costs.argmin(2)]))
        is_repeat = np.tril((sets[:, :, None] == sets[:, None]).all(3), -1).any(2)
        return np.asarray(sets[each, np.argsort(np.where(is_repeat, np.inf, costs.min(2)))[:, :_BEAM]])

    singles = np.argsort(costs_after(np.zeros((len(weights), 1, 0), dtype=np.intp))[:, 0])[:, :_BEAM, None]
    plain = np.tile(np.arange(len(terms))[: _MOST_COMBINED + 1, None], (len(weights), 1, 1))
    chosen, beam = [singles[:, :2], plain[:, :1]], np.hstack([singles, plain])
    for size in range(2, min(most, len(terms)) + 1):
        beam = grown(beam)
        beam = grown(np.hstack([np.delete(beam, dropped, axis=2) for dropped in range(size)]))
        chosen.append(beam[:, : 2 if size == 2 else 1])
    found: list[tuple[list[int], list[float]]] = []
    for sets in chosen:
        own = design[each[..., None], sets]
        gram = own @ own.swapaxes(2, 3) + 1e-12 * np.eye(sets.shape[2])
        coefficients = np.linalg.solve(gram, own @ targets[..., None])[..., 0] / norms[each[..., None], sets]
        usable = np.isfinite(coefficients).all(2) & (sets.shape[2] < counts[:, 0].clip(2))
        found += zip(sets[usable].tolist(), coefficients[usable].tolist(), strict=True)
    return found


def _product(coefficient: float, term: Term) -> Tree:
    start: Tree = ("value", coefficient)
    return reduce(lambda tree, factor: (factor[0], tree, factor[1]), term, start)


def _inputs(table: Table) -> Inputs:
    """The numeric inputs, then 0 or 1 for each label of an input that has few."""
    inputs: Inputs = {("name", name): column for name, column in table.items() if not has_labels(column)}
    for name, column in table.items():
        known = is_known(column)
        if has_labels(column) and len(labels := list(dict.fromkeys(column[known].tolist()))) <= _MOST_LABELS:
            for label in labels[:1] if len(labels) == 2 else labels:
                inputs["==", ("name", name), ("value", label)] = np.where(known, column == label, np.nan)
    return dict(list(inputs.items())[:_MOST_INPUTS])


def _bends(inputs: Inputs) -> Inputs:
    """Each input's square root and logarithm, and its distance from several levels."""
    bent: Inputs = {}
    for tree, values in inputs.items():
        lowest, highest = np.nanmin(values), np.nanmax(values)
        if lowest >= 0:
            bent["sqrt", tree] = np.sqrt(values)
        if lowest > 0:
            bent["log", tree] = np.log(values)
        for corner in (lowest + _CORNERS * (highest - lowest)).tolist():
            bent["abs", ("-" if corner >= 0 else "+", tree, ("value", abs(corner)))] = np.abs(values - corner)
    return bent
