"""Sums of a few terms (inputs, products and ratios), fitted to many subsets of the rows at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Column, Floats, has_labels, is_known
from som_agents.opponents.rules.curves import ROWS_FOR_CURVES, bends
from som_agents.opponents.rules.pieces import Piece
from som_agents.opponents.rules.score import CONSTANT, DIGIT, OPERATOR, NumberScorer

Indices = NDArray[np.intp]

_COEFFICIENT = CONSTANT + 1.6 * DIGIT + OPERATOR
_MOST_INPUTS = 24
_MOST_COMBINED = 12
_MOST_LABELS = 6
_BEAM = 6
_KEPT = 2


class Terms:
    """The terms that a sum may use. The first is the constant, the plain inputs follow, and the bent ones come last."""

    def __init__(self, scorer: NumberScorer, table: dict[str, Column]) -> None:
        self.scorer = scorer
        named = _inputs(table)
        self.inputs = np.array(list(named.values())).reshape(len(named), scorer.count)
        combined = range(min(len(named), _MOST_COMBINED))
        lowest = np.nanmin(self.inputs, axis=1).tolist()
        varied = [len(set(values[values == values].tolist())) > 2 for values in self.inputs]
        divisors = [at for at in combined if varied[at] and lowest[at] >= 0]
        trees = list(named)
        factors = [("*", tree) for tree in trees]
        # A count that starts at 0 can still divide, as `dry_days + 1`.
        factors += [("/", trees[at] if lowest[at] else ("+", trees[at], ("value", 1.0))) for at in divisors]
        self.graded = {trees[at]: self.inputs[at] for at in combined if varied[at]}
        curves = bends(self.graded if scorer.count >= ROWS_FOR_CURVES else {})
        inverses = [1 / (self.inputs[at] + (not lowest[at])) for at in divisors]
        values = np.vstack([self.inputs, *inverses, *curves.values(), np.ones(scorer.count)])
        pairs = [(at, -1) for at in range(-1, len(named))]
        pairs += [(i, j) for i in combined for j in combined[i + 1 - varied[i] :]]
        pairs += [(i, len(named) + at) for i in (-1, *combined) for at, j in enumerate(divisors) if i != j]
        self.first_bent = len(pairs)
        pairs += [(len(factors) + at, -1) for at in range(len(curves))]
        factors += [("*", tree) for tree in curves]
        self.factors = [[factors[at] for at in pair if at >= 0] for pair in pairs]
        left, right = np.array(pairs).T
        self.values: Floats = values[left] * values[right]
        missing = ~np.isfinite(self.values)
        self.values[missing] = np.nan
        # Ties go to the inputs that come first.
        own = np.array([*(_length(tree, scorer) + OPERATOR + 1e-3 * at for at, (_, tree) in enumerate(factors)), 0])
        self.lengths: Floats = own[left] + own[right] + _COEFFICIENT
        filled = np.where(missing, 0, self.values)
        largest = np.abs(filled).max(axis=1)
        self._sizes = np.where(largest > 0, largest, 1)
        filled /= self._sizes[:, None]
        self._scaled = np.where(missing, (filled.sum(1) / np.maximum((~missing).sum(1), 1))[:, None], filled)

    def unfitted(self) -> list[Piece]:
        """The usual action, and each input as it is."""
        coefficients = [[float(self.scorer.usual)], *[[1.0]] * len(self.inputs)]
        return self._pieces(np.arange(len(coefficients))[:, None], np.array(coefficients))

    def bounds(self) -> list[Piece]:
        """The constants that a floor and a cap would have."""
        edges = np.sort(self.scorer.actions)[[self.scorer.count // 10, -1 - self.scorer.count // 10]]
        return self._pieces(np.zeros((2, 1), dtype=np.intp), edges[:, None])

    def fit(self, weights: list[Floats], most_terms: int, *, bent: bool = False) -> list[tuple[int, Piece]]:
        """The best sums for each of these weightings of the rows, with its index. A weight is 1 ÷ a variance.

        Terms are added one at a time over a beam, and then swapped for better ones.
        """
        if not weights:
            return []
        roots = np.sqrt(np.array(weights))
        counts, subsets = (roots > 0).sum(1), np.arange(len(weights))[:, None, None]
        scaled = self._scaled if bent else self._scaled[: self.first_bent]
        norms = np.sqrt(np.square(roots) @ np.square(scaled).T) + 1e-150
        terms = scaled * roots[:, None, :]
        terms /= norms[:, :, None]
        problem = _Problem(terms, self.scorer.actions * roots, counts, self.lengths[: len(scaled)] / self.scorer.weight)
        singles = problem.costs(np.zeros((len(weights), 1, 0), dtype=np.intp))[:, 0]
        best = np.argpartition(singles, range(min(_BEAM, len(scaled))), axis=1)[:, :_BEAM, None]
        chosen = [np.concatenate([best[:, :_KEPT], np.zeros_like(best[:, :1])], axis=1)]
        plain = np.arange(min(len(self.inputs), _MOST_COMBINED) + 1)[:, None]
        best = np.concatenate([best, np.broadcast_to(plain, (len(weights), *plain.shape))], axis=1)
        for size in range(2, min(most_terms, len(scaled)) + 1):
            grown, costs = _distinct(*problem.grow(best))
            others = [[term for term in range(size) if term != dropped] for dropped in range(size - 1)]
            swapped, swapped_costs = problem.grow(grown[:, :, others].reshape(len(weights), -1, size - 1))
            best, _ = _distinct(np.concatenate([grown, swapped], 1), np.concatenate([costs, swapped_costs], 1))
            chosen.append(best[:, : _KEPT if size == 2 else 1])
        found: list[tuple[int, Piece]] = []
        for sets in chosen:
            size, design = sets.shape[2], terms[subsets, sets]
            gram = design @ design.swapaxes(2, 3) + 1e-12 * np.eye(size)
            solved = np.linalg.solve(gram, design @ problem.target[:, None, :, None])[..., 0]
            coefficients = solved / norms[subsets, sets] / self._sizes[sets]
            usable = np.isfinite(coefficients).all(2) & (size < np.maximum(counts, 2))[:, None]
            found += zip(np.nonzero(usable)[0].tolist(), self._pieces(sets[usable], coefficients[usable]), strict=True)
        return found

    def _pieces(self, sets: Indices, coefficients: Floats) -> list[Piece]:
        predictions = (coefficients[:, :, None] * self.values[sets]).sum(1)
        unwritten = (sets > 0) & (np.abs(np.abs(coefficients) - 1) < 0.015)
        lengths = (self.lengths[sets] - unwritten * _COEFFICIENT).sum(1) - OPERATOR
        rows = zip(sets.tolist(), predictions, lengths.tolist(), coefficients.tolist(), strict=True)
        return [Piece(frozenset(terms), values, length, tuple(terms), tuple(by)) for terms, values, length, by in rows]


def _length(factor: Tree, scorer: NumberScorer) -> float:
    """A distance's level is not rounded yet, so it costs what a coefficient does."""
    return scorer.length(factor[1][1]) + OPERATOR + _COEFFICIENT if factor[0] == "abs" else scorer.length(factor)


def _inputs(table: dict[str, Column]) -> dict[Tree, Floats]:
    """The numeric inputs, then 0 or 1 for each label of an input that has few."""
    inputs: dict[Tree, Floats] = {("name", name): column for name, column in table.items() if not has_labels(column)}
    for name, column in table.items():
        known = is_known(column)
        if has_labels(column) and len(labels := list(dict.fromkeys(column[known].tolist()))) <= _MOST_LABELS:
            for label in labels[:1] if len(labels) == 2 else labels:
                inputs["==", ("name", name), ("value", label)] = np.where(known, column == label, np.nan)
    return dict(list(inputs.items())[:_MOST_INPUTS])


class _Problem:
    """Weighted terms of unit length, by subset, term and row, and what they should add up to."""

    def __init__(self, terms: Floats, target: Floats, counts: NDArray[Any], lengths: Floats) -> None:
        self.terms, self.target, self.lengths = terms, target, lengths
        self.transposed = np.ascontiguousarray(terms.swapaxes(1, 2))
        self.counts = np.maximum(counts, 1)[:, None, None]
        # A cost stands for exp(2 × nats ÷ rows), which ranks the same and needs no logarithm.
        self.rate = 1.4 / self.counts
        self.penalties = np.exp(self.rate * lengths)

    def costs(self, bases: Indices) -> Floats:
        """The cost of adding each term to each of these sets, by subset, set and term."""
        residual = np.broadcast_to(self.target[:, None, :], (*bases.shape[:2], self.target.shape[1]))
        free: Any = 1.0
        basis: list[Floats] = []
        for term in range(bases.shape[2]):
            vector = self.terms[np.arange(len(bases))[:, None], bases[:, :, term]]
            for earlier in basis:
                vector = vector - earlier * (earlier * vector).sum(-1, keepdims=True)
            vector = vector / np.sqrt((vector * vector).sum(-1, keepdims=True) + 1e-18)
            basis.append(vector)
            residual = residual - vector * (vector * residual).sum(-1, keepdims=True)
            free = free - np.square(vector @ self.transposed)
        costs: Floats = np.square(residual @ self.transposed)
        costs /= np.maximum(free, 1e-9)
        np.subtract((residual * residual).sum(-1, keepdims=True) + 0.5 * self.counts, costs, out=costs)
        costs *= self.penalties
        return costs

    def grow(self, bases: Indices) -> tuple[Indices, Floats]:
        costs = self.costs(bases)
        subsets, sets = np.arange(len(bases))[:, None, None], np.arange(bases.shape[1])[:, None]
        costs[subsets, sets, bases] = np.inf
        added = costs.argmin(axis=2)[:, :, None]
        least = costs[subsets, sets, added] * np.exp(self.rate * self.lengths[bases].sum(2, keepdims=True))
        return np.concatenate([bases, added], axis=2), least[:, :, 0]


def _distinct(sets: Indices, costs: Floats) -> tuple[Indices, Floats]:
    """The cheapest few sets of each subset, without repeats."""
    keys = (np.sort(sets, axis=2) * 1021 ** np.arange(sets.shape[2])).sum(2)
    costs = np.where((keys[:, :, None] == keys[:, None, :]).argmax(2) < np.arange(keys.shape[1]), np.inf, costs)
    subsets, order = np.arange(len(sets))[:, None], np.argsort(costs, axis=1)[:, :_BEAM]
    return sets[subsets, order], costs[subsets, order]
