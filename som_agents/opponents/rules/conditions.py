"""The tests that a rule may branch on: thresholds, labels, and one input against another."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Floats, Mask, Table, has_labels, is_known
from som_agents.opponents.rules.score import OPERATOR, Scorer

_MOST_LABELS, _MOST_THRESHOLDS, _MOST_COMPARED, _MOST_PAIRED = 12, 32, 12, 12
_LEAST_SHARE = 0.025
"""A case that is rarer than this is left to be an outlier."""
_OPPOSITES = {"<=": ">", ">": "<=", "==": "!=", "!=": "==", "and": "or"}


class Condition(NamedTuple):
    """A test and its truth in each row. Where an input is missing, neither `yes` nor `no` holds."""

    tree: Tree
    yes: Mask
    no: Mask
    length: float

    def negated(self) -> "Condition":
        return Condition(_opposite(self.tree), self.no, self.yes, self.length)


class Conditions:
    """Every test of these inputs that divides the rows. `sides` has the rows of each test, then of each opposite."""

    def __init__(self, scorer: Scorer, table: Table) -> None:
        self.tests = [
            Condition(tree, truth & known, ~truth & known, scorer.length(tree))
            for tree, truth, known in _tests(table)
            if _LEAST_SHARE < np.count_nonzero(truth & known) / np.count_nonzero(known) < 1 - _LEAST_SHARE
        ]
        self.lengths = np.array([test.length for test in self.tests])
        self.sides = np.array([test.yes for test in self.tests] + [test.no for test in self.tests], dtype=np.float32)

    def best_pair(self, costs: Floats) -> Condition | None:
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
        places = sorted([firsts[first], second], key=lambda at: at % count)
        a, b = (self.tests[at] if at < count else self.tests[at - count].negated() for at in places)
        return Condition(("and", a.tree, b.tree), a.yes & b.yes, a.no | (a.yes & b.no), a.length + b.length + OPERATOR)


def _tests(table: Table) -> Iterator[tuple[Tree, Mask, Mask]]:
    """Each test, the rows in which it holds, and those in which its inputs are known."""
    known = {name: is_known(column) for name, column in table.items()}
    counts = {name: Counter(column[known[name]].tolist()) for name, column in table.items()}
    graded = [name for name, column in table.items() if not has_labels(column) and len(counts[name]) > 2]
    for name, column in table.items():
        if has_labels(column):
            singled = [label for label, _ in counts[name].most_common(1 if len(counts[name]) == 2 else _MOST_LABELS)]
        else:
            singled = sorted(counts[name])[1:3] if len(counts[name]) <= 4 else []
        gaps = list(pairwise(sorted(counts[name]))) if name in graded else []
        for low, high in gaps[:: len(gaps) // _MOST_THRESHOLDS + 1]:
            yield ("<=", ("name", name), ("value", threshold_between(low, high))), column <= low, known[name]
        for value in singled:
            yield ("==", ("name", name), ("value", value)), column == value, known[name]
    for left, right in combinations(list(table)[:_MOST_COMPARED], 2):
        if not (both := known[left] & known[right]).any():
            continue
        if len(counts[left]) <= _MOST_LABELS and len(counts[left].keys() & counts[right]) > 1:
            yield ("==", ("name", left), ("name", right)), table[left] == table[right], both
        if left in graded and right in graded:
            yield ("<=", ("name", left), ("name", right)), table[left] <= table[right], both


def _opposite(test: Tree) -> Tree:
    return (_OPPOSITES[test[0]], *(map(_opposite, test[1:]) if test[0] == "and" else test[1:]))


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
