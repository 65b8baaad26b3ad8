"""The parts of a rule while it is searched for: cases, the tests to branch on, and joins by `if`, `min` and `max`."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Floats, Mask, Table, evaluate, has_labels, is_known
from som_agents.opponents.rules.score import OPERATOR, Scorer

_MOST_LABELS, _MOST_THRESHOLDS, _MOST_COMPARED, _MOST_PAIRED = 12, 32, 12, 12
_LEAST_SHARE = 0.025
"""A case that is rarer than this is left to be an outlier."""
_OPPOSITES = {"<=": ">", ">": "<=", "==": "!=", "!=": "==", "and": "or", "or": "and"}


@dataclass(eq=False, slots=True)
class Piece:
    """One case, such as a sum of terms or an option; two pieces with their join; or a test, which predicts 1 or 0."""

    tree: Tree
    predictions: Floats
    length: float
    """What the tree will cost once its constants are rounded."""
    form: Hashable = None
    """The same for pieces that differ only in their coefficients."""
    join: "Piece | str" = ""
    """The test of an `if`, or "min" or "max"."""
    sides: tuple["Piece", ...] = ()
    size: int = 1
    """The number of its cases."""
    score: float = np.inf

    def joined(self, join: "Piece | str", other: "Piece") -> "Piece":
        length, size = self.length + other.length + OPERATOR, self.size + other.size
        if isinstance(join, str):
            predictions = (np.minimum if join == "min" else np.maximum)(self.predictions, other.predictions)
            first, second = (self, other) if self.length >= other.length else (other, self)
            form = (join, frozenset([self.form, other.form]))
            return Piece((join, first.tree, second.tree), predictions, length, form, join, (self, other), size)
        if self.size > other.size:  # A chain of `if`s reads best when it goes on in the `else`.
            return other.joined(join.negated(), self)
        truth = join.predictions
        predictions = np.where(truth == 1, self.predictions, np.where(truth == 0, other.predictions, np.nan))
        tree, forms = ("if", join.tree, self.tree, other.tree), (join.tree, self.form, other.form)
        return Piece(tree, predictions, length + join.length, forms, join, (self, other), size)

    def cases(self, rows: Mask) -> Iterator[tuple[tuple[int, ...], Mask]]:
        """The path to each case, with those of the rows in which it gives the value."""
        if not self.sides:
            yield (), rows
        for place, side in enumerate(self.sides):
            join = self.join
            own = side.predictions == self.predictions if isinstance(join, str) else join.predictions == 1 - place
            yield from (((place, *path), within) for path, within in side.cases(rows & own))

    def replaced(self, path: tuple[int, ...], new: "Piece") -> "Piece":
        if not path:
            return new
        first, second = (side.replaced(path[1:], new) if at == path[0] else side for at, side in enumerate(self.sides))
        return first.joined(self.join, second)

    def negated(self) -> "Piece":
        return Piece(_opposite(self.tree), 1 - self.predictions, self.length)


class Conditions:
    """Every test of these inputs that divides the rows. `sides` has the rows of each test, then of each opposite."""

    def __init__(self, scorer: Scorer, table: Table) -> None:
        self._scorer, self._table = scorer, table
        tests = [*map(self._piece, _tests(table))]
        truths = np.reshape([test.predictions for test in tests], (-1, scorer.count))
        shares = (truths == 1).sum(1) / is_known(truths).sum(1)
        kept = np.flatnonzero((shares > _LEAST_SHARE) & (shares < 1 - _LEAST_SHARE))
        self.tests = [tests[at] for at in kept]
        self.lengths = np.array([test.length for test in self.tests])
        self.sides = np.vstack([truths[kept] == 1, truths[kept] == 0], dtype=np.float32)

    def best_pair(self, costs: Floats) -> Piece | None:
        """The `and` of two tests whose rows cost the least. None if one test does as well."""
        sides, lengths, count = self.sides, np.tile(self.lengths, 2), len(self.tests)
        # Either test must keep the rows that gain, and need shut out only some of the others.
        firsts = np.argsort(sides @ np.where(costs < 0, costs, 0.3 * costs))[:_MOST_PAIRED]
        totals = (sides[firsts] * costs) @ sides.T + lengths[firsts, None] + lengths + OPERATOR
        # Some test can always shut out one stray row, so each must shut out more.
        sizes = sides.sum(1)
        totals[np.minimum(sizes[firsts, None], sizes) - sides[firsts] @ sides.T < 2] = np.inf
        if not totals.min() < (sides @ costs + lengths).min():
            return None
        first, second = divmod(int(totals.argmin()), len(sides))
        places = sorted([int(firsts[first]), second], key=lambda at: at % count)
        both = (self.tests[at] if at < count else self.tests[at - count].negated() for at in places)
        return self._piece(("and", *(test.tree for test in both)))

    def _piece(self, test: Tree) -> Piece:
        return Piece(test, evaluate(test, self._table, self._scorer.count), self._scorer.length(test))


def _tests(table: Table) -> Iterator[Tree]:
    counts = {name: Counter(column[is_known(column)].tolist()) for name, column in table.items()}
    graded = [name for name, column in table.items() if not has_labels(column) and len(counts[name]) > 2]
    for name, column in table.items():
        if has_labels(column):
            singled = [label for label, _ in counts[name].most_common(1 if len(counts[name]) == 2 else _MOST_LABELS)]
        else:
            singled = sorted(counts[name])[1:3] if len(counts[name]) <= 4 else []
        gaps = list(pairwise(sorted(counts[name]))) if name in graded else []
        for low, high in gaps[:: len(gaps) // _MOST_THRESHOLDS + 1]:
            yield "<=", ("name", name), ("value", threshold_between(low, high))
        yield from (("==", ("name", name), ("value", value)) for value in singled)
    for left, right in combinations(list(table)[:_MOST_COMPARED], 2):
        if len(counts[left]) <= _MOST_LABELS and len(counts[left].keys() & counts[right]) > 1:
            yield "==", ("name", left), ("name", right)
        if left in graded and right in graded:
            yield "<=", ("name", left), ("name", right)


def _opposite(test: Tree) -> Tree:
    return (_OPPOSITES[test[0]], *(map(_opposite, test[1:]) if test[0] in ("and", "or") else test[1:]))


def threshold_between(low: float, high: float) -> float:
    """A round number near the middle, from `low` up to but without `high`."""
    gap = high - low
    if low.is_integer() and high.is_integer() and gap <= 4:
        return low + (gap - 1) // 2
    middle = low + gap / 2
    if not 0 < gap < math.inf:
        return low
    coarsest = -math.ceil(math.log10(gap)) - 1
    for decimals in range(coarsest, coarsest + 4):
        if abs((rounded := round(middle, decimals)) - middle) <= 0.3 * gap and low <= rounded < high:
            return rounded + 0.0
    return low
