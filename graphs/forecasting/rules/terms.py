"""Sums of a few terms (inputs, products and ratios), fitted to many subsets of the rows at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from som_agents.games.formula_syntax import Tree
from som_agents.graphs.forecasting.rules.columns import Floats
from som_agents.graphs.forecasting.rules.score import CONSTANT, DIGIT, OPERATOR, NumberScorer

Indices = NDArray[np.intp]

COEFFICIENT = CONSTANT + 1.6 * DIGIT
_MOST_COMBINED = 12
_BEAM = 6
_KEPT = (2, 2, 1, 1, 1, 1)
"""How many sums of one, two, … terms a subset gives."""


class Sum(NamedTuple):
    terms: tuple[int, ...]
    coefficients: tuple[float, ...]


class Terms:
    """The terms that a sum may use. The first is the constant, and the plain inputs follow."""

    def __init__(self, scorer: NumberScorer, inputs: dict[Tree, Floats]) -> None:
        self.scorer = scorer
        trees, plain = list(inputs), np.array(list(inputs.values())).reshape(len(inputs), scorer.count)
        combined = min(len(trees), _MOST_COMBINED)
        lowest = np.nanmin(plain, axis=1).tolist()
        varied = [len(set(values[values == values].tolist())) > 2 for values in plain]
        divisors = [i for i in range(combined) if varied[i] and lowest[i] >= 0]
        # A count that starts at 0 can still divide, as `dry_days + 1`.
        shifted = [trees[i] if lowest[i] else ("+", trees[i], ("value", 1.0)) for i in divisors]
        self.factors: list[Tree] = [("value", 1.0), *trees, *shifted]
        self.plain = len(trees) + 1
        divided = [1 / (plain[i] + (lowest[i] == 0)) for i in divisors]
        values = np.vstack([np.ones(scorer.count), plain, *divided])
        self.pairs = [(i, 0) for i in range(self.plain)]
        self.pairs += [(i + 1, j + 1) for i in range(combined) for j in range(i + 1 - varied[i], combined)]
        self.pairs += [(i, self.plain + at) for i in range(combined + 1) for at, j in enumerate(divisors) if i != j + 1]
        left, right = np.array(self.pairs).T
        self.values: Floats = values[left] * values[right]
        self.values[~np.isfinite(self.values)] = np.nan
        # Ties go to the inputs that come first.
        own = np.array([0, *(scorer.length(tree) + OPERATOR + 1e-3 * at for at, tree in enumerate(self.factors[1:]))])
        self.lengths: Floats = own[left] + own[right] + COEFFICIENT + OPERATOR
        self.missing = np.isnan(self.values)
        largest = np.abs(np.where(self.missing, 0, self.values)).max(axis=1)
        self._sizes = np.where(largest > 0, largest, 1)
        scaled = np.where(self.missing, 0, self.values) / self._sizes[:, None]
        means = scaled.sum(1) / np.maximum((~self.missing).sum(1), 1)
        self._scaled = np.where(self.missing, means[:, None], scaled)

    def tree(self, fitted: Sum) -> Tree:
        tree: Tree = ()
        # Positive terms come first, and the constant last among its sign.
        for term, coefficient in sorted(zip(*fitted, strict=True), key=lambda pair: (pair[1] < 0, pair[0] == 0)):
            part: Tree = ("value", abs(coefficient) if tree else coefficient)
            for factor in filter(None, self.pairs[term]):
                part = ("*" if factor < self.plain else "/", part, self.factors[factor])
            tree = ("-" if coefficient < 0 else "+", tree, part) if tree else part
        return tree

    def fit(self, weights: Floats, most_terms: int) -> list[tuple[int, Sum]]:
        """The best sums for each row of weights, with that row's index. A weight is one over the noise's variance.

        Terms are added one at a time over a beam, and then swapped for better ones.
        """
        roots = np.sqrt(weights)
        counts = (weights > 0).sum(1)
        terms = self._scaled[None] * roots[:, None, :]
        norms = np.sqrt(np.einsum("stn,stn->st", terms, terms)) + 1e-150
        terms /= norms[:, :, None]
        problem = _Problem(terms, self.scorer.actions * roots, counts, self.lengths)
        subsets = np.arange(len(weights))[:, None]
        singles = problem.costs(np.zeros((len(weights), 1, 0), dtype=np.intp))[:, 0]
        best = np.argsort(singles, axis=1)[:, :_BEAM, None]
        chosen = [np.concatenate([best[:, : _KEPT[0]], np.zeros_like(best[:, :1])], axis=1)]
        plain = np.broadcast_to(np.arange(self.plain)[None, :, None], (len(weights), self.plain, 1))
        best = np.concatenate([best, plain], axis=1)
        for size in range(2, min(most_terms, len(self.pairs)) + 1):
            grown, costs = problem.grow(best)
            grown, costs = _distinct(grown, costs)
            swapped, swapped_costs = problem.grow(
                np.concatenate([np.delete(grown, term, axis=2) for term in range(size - 1)], axis=1)
            )
            best, _ = _distinct(np.concatenate([grown, swapped], 1), np.concatenate([costs, swapped_costs], 1))
            chosen.append(best[:, : _KEPT[size - 1]])
        found = []
        for sets in chosen:
            design = terms[subsets[:, :, None], sets]
            gram = design @ design.swapaxes(2, 3) + 1e-12 * np.eye(sets.shape[2])
            solved = np.linalg.solve(gram, design @ problem.target[:, None, :, None])[..., 0]
            coefficients = solved / norms[subsets[:, :, None], sets] / self._sizes[sets]
            for subset, (rows, values) in enumerate(zip(sets.tolist(), coefficients.tolist(), strict=True)):
                if sets.shape[2] < max(counts[subset], 2):
                    found += [(subset, Sum(tuple(row), tuple(value))) for row, value in zip(rows, values, strict=True)]
        return found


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
        np.put_along_axis(costs, bases, np.inf, axis=2)
        added = costs.argmin(axis=2)[:, :, None]
        least = np.take_along_axis(costs, added, axis=2) * np.exp(self.rate * self.lengths[bases].sum(2, keepdims=True))
        return np.concatenate([bases, added], axis=2), least[:, :, 0]


def _distinct(sets: Indices, costs: Floats) -> tuple[Indices, Floats]:
    """The cheapest few sets of each subset, without repeats."""
    keys = (np.sort(sets, axis=2) * 1021 ** np.arange(sets.shape[2])).sum(2)
    costs = np.where(np.tril(keys[:, :, None] == keys[:, None, :], -1).any(2), np.inf, costs)
    subsets, order = np.arange(len(sets))[:, None], np.argsort(costs, axis=1)[:, :_BEAM]
    return sets[subsets, order], costs[subsets, order]
