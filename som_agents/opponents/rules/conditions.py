"""The tests that a rule may branch on: thresholds, labels, and one input against another."""

import math
from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Column, Floats, Mask, has_labels, is_known
from som_agents.opponents.rules.score import OPERATOR, THRESHOLD, Scorer

MOST_LABELS = 12
_MOST_COMPARED = 12
_MOST_PAIRED = 12
_LEAST_SHARE = 0.025
"""A case that is rarer than this is left to be an outlier."""
_OPPOSITES = {"<=": ">", ">": "<=", "==": "!=", "!=": "=="}


class Conditions:
    """Each test's truth in each row. Where an input is missing, neither `yes` nor `no` holds."""

    def __init__(self, scorer: Scorer, table: dict[str, Column], most_thresholds: int) -> None:
        self._tests: list[tuple[str, str, Any]] = []
        self._blocks: list[tuple[Mask, Mask, Floats]] = []
        self._pairs: list[tuple[tuple[int, bool], ...]] = []
        """Tests joined by `and`, each with whether it is negated. Their indices follow the single tests'."""
        self._scorer = scorer
        known = {name: is_known(column) for name, column in table.items()}
        kinds = {name: Counter(column[known[name]].tolist()) for name, column in table.items()}
        for name, column in table.items():
            if has_labels(column):
                self._add_labels(name, column, known[name], kinds[name])
            else:
                self._add_thresholds(name, column, known[name], sorted(kinds[name]), most_thresholds)
        for left, right in combinations(list(table)[:_MOST_COMPARED], 2):
            a, b, both = table[left], table[right], known[left] & known[right]
            if len(kinds[left]) <= MOST_LABELS and len(kinds[left].keys() & kinds[right]) > 1:
                self._add([("==", left, ("name", right))], (a == b)[None], both, scorer.name_costs[right])
            if not has_labels(a) and not has_labels(b) and min(len(kinds[left]), len(kinds[right])) > 2:
                self._add([("<=", left, ("name", right))], (a <= b)[None], both, scorer.name_costs[right])
        empty = np.zeros((0, scorer.count), dtype=bool)
        yes, no, lengths = (np.concatenate(part) for part in zip((empty, empty, []), *self._blocks, strict=True))
        self._kept = np.flatnonzero(np.minimum(yes.sum(1), no.sum(1)) > _LEAST_SHARE * scorer.count)
        self.yes: Mask = yes[self._kept]
        self.no: Mask = no[self._kept]
        self.lengths: Floats = lengths[self._kept]
        self.sides = np.concatenate([self.yes, self.no]).astype(np.float32)

    def tree(self, index: int, opposite: bool = False) -> Tree:
        if index >= len(self._kept):
            pair = self._pairs[index - len(self._kept)]
            return ("or" if opposite else "and", *(self.tree(at, negated != opposite) for at, negated in pair))
        op, name, other = self._tests[self._kept[index]]
        right = ("value", threshold_between(*other[1:])) if other[0] == "between" else other
        return (_OPPOSITES[op] if opposite else op, ("name", name), right)

    def best_pair(self, costs: Floats) -> int | None:
        """Add the `and` of two tests whose rows cost the least, and give its index. None if one test does as well."""
        count, lengths = len(self._kept), np.tile(self.lengths[: len(self._kept)], 2)
        sides = np.concatenate([self.sides[:count], self.sides[len(self.yes) :][:count]])
        # Either test must keep the rows that gain, and need shut out only some of the others.
        firsts = np.argsort(sides @ np.where(costs < 0, costs, 0.3 * costs))[:_MOST_PAIRED]
        totals = (sides[firsts] * costs) @ sides.T + lengths[firsts, None] + lengths + OPERATOR
        # Some test can always shut out one stray row, so each must shut out more.
        sizes = sides.sum(1)
        totals[np.minimum(sizes[firsts, None], sizes) - sides[firsts] @ sides.T < 2] = np.inf
        if not totals.min() < (sides @ costs + lengths).min():
            return None
        first, second = divmod(int(totals.argmin()), len(sides))
        pair = tuple(sorted((at % count, at >= count) for at in (int(firsts[first]), second)))
        if pair not in self._pairs:
            self._pairs.append(pair)
            (a, not_a), (b, not_b) = ((self.yes[at], self.no[at])[:: -1 if negated else 1] for at, negated in pair)
            self.yes, self.no = np.vstack([self.yes, a & b]), np.vstack([self.no, not_a | (a & not_b)])
            self.lengths = np.append(self.lengths, sum(self.lengths[at] for at, _ in pair) + OPERATOR)
            self.sides = np.concatenate([self.yes, self.no]).astype(np.float32)
        return count + self._pairs.index(pair)

    def _add(self, tests: list[tuple[str, str, Any]], truth: Mask, known: Mask, length: float) -> None:
        if not tests:
            return
        self._tests += tests
        lengths = np.full(len(tests), OPERATOR + self._scorer.name_costs[tests[0][1]] + length)
        self._blocks.append((truth & known, ~truth & known, lengths))

    def _add_labels(self, name: str, column: Column, known: Mask, counts: Counter[Any]) -> None:
        labels = [label for label, _ in counts.most_common(1 if len(counts) == 2 else MOST_LABELS)]
        truth = column == np.array(labels, dtype=object)[:, None]
        self._add([("==", name, ("value", label)) for label in labels], truth, known, self._scorer.label_cost)

    def _add_thresholds(self, name: str, column: Floats, known: Mask, values: list[float], most: int) -> None:
        places = range(len(values) - 1)
        if len(places) > most:
            places = np.linspace(0, len(values) - 2, most + 2)[1:-1].round().astype(int).tolist()
        if len(values) > 2:
            truth = column <= np.array([values[place] for place in places])[:, None]
            tests = [("<=", name, ("between", values[place], values[place + 1])) for place in places]
            self._add(tests, truth, known, THRESHOLD)
        if 2 <= len(values) <= 4:
            singled = values[1 : max(len(values) - 1, 2)]
            truth = column == np.array(singled)[:, None]
            self._add([("==", name, ("value", value)) for value in singled], truth, known, THRESHOLD)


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
