"""The search for a rule of choice: a short decision list, grown one clause at a time over a beam."""

from typing import Any, NamedTuple

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Column, Floats, Mask, is_known
from som_agents.opponents.rules.conditions import Conditions
from som_agents.opponents.rules.score import OPERATOR, ChoiceScorer

_MOST_CLAUSES = 5
_MOST_OUTCOMES = 16
_MOST_THRESHOLDS = 24
_BEAM = 3
_PAIRED = 6
_PROGRESS = 0.72
"""A clause that does not pay for itself yet must leave at most this share of the faults."""
_PATIENCE = 6.0
"""A list that is this many nats worse than the best is not grown further."""


class _List(NamedTuple):
    score: float
    clauses: tuple[tuple[tuple[int, ...], int], ...]
    """The tests that must all hold, and the outcome."""
    default: int
    open_rows: Mask
    """Those that no clause decides."""
    misses: float
    unknown: float
    length: float
    """These three count the clauses alone."""
    faults: float
    """The rows that the whole list does not get right."""


def search_choices(scorer: ChoiceScorer, table: dict[str, Column]) -> list[Tree]:
    """The best decision lists over these inputs. An outcome is an option, or a copy of an input."""
    search = _Search(scorer, table)
    found = beam = search.without_clauses()
    for _ in range(_MOST_CLAUSES if len(search.tests) else 0):
        best = min(one.score for one in found)
        grown = {(one.open_rows.tobytes(), one.misses): one for one in sorted(search.grown(beam), key=_score)[::-1]}
        beam = [one for one in sorted(grown.values(), key=_score)[:_BEAM] if one.score < best + _PATIENCE]
        found = found + beam
        if not beam:
            break
    return [search.tree(one) for one in sorted(found, key=_score)[:2]]


def _score(one: _List) -> float:
    return one.score


class _Search:
    def __init__(self, scorer: ChoiceScorer, table: dict[str, Column]) -> None:
        self.scorer = scorer
        self.conditions = conditions = Conditions(scorer, table, _MOST_THRESHOLDS)
        self.tests = np.concatenate([conditions.yes, conditions.no])
        self.known = np.tile(conditions.yes | conditions.no, (2, 1))
        self.test_lengths = np.tile(conditions.lengths, 2) + OPERATOR
        common = np.argsort(-np.bincount(scorer.codes), kind="stable")[:_MOST_OUTCOMES].tolist()
        self.outcomes: list[Tree] = [("value", scorer.options[code]) for code in common]
        wrong, unknown = [scorer.codes != code for code in common], [np.zeros(scorer.count, bool)] * len(common)
        for name, column in table.items():
            if (right := column == scorer.actions).any():
                self.outcomes.append(("name", name))
                unknown.append(~is_known(column))
                wrong.append(~right & ~unknown[-1])
        self.outcome_lengths = np.array([scorer.length(outcome) for outcome in self.outcomes])
        # Misses, then rows without a prediction, for each outcome.
        self.faults = np.array(wrong + unknown, dtype=np.float32).T
        self.mean_cost = float(scorer.unexplained.mean())

    def without_clauses(self) -> list[_List]:
        misses, unknown = np.split(self.faults.sum(0), 2)
        scores = self._cost(misses, unknown) + self.outcome_lengths
        best = int(scores.argmin())
        everywhere = np.ones(self.scorer.count, dtype=bool)
        return [_List(float(scores[best]), (), best, everywhere, 0, 0, 0, misses[best] + unknown[best])]

    def grown(self, beam: list[_List]) -> list[_List]:
        lists = []
        for one in beam:
            if one.faults <= 1:
                continue
            singles, purity = self._extended(
                one, self.tests, self.known, self.test_lengths, np.arange(len(self.tests))[:, None]
            )
            lists += [new for new in singles if new.score < one.score or new.faults <= _PROGRESS * one.faults]
            if one is beam[0] and self.scorer.count >= 10:
                first = np.argsort(purity)[:_PAIRED]
                pairs = np.stack(np.broadcast_arrays(first[:, None], np.arange(len(self.tests))), axis=2).reshape(-1, 2)
                a, b = self.tests[first, None], self.tests[None]
                known = self.known[first, None] & (~a | self.known[None])
                shape = (len(pairs), -1)
                lengths = self.test_lengths[pairs].sum(1)
                doubles = self._extended(one, (a & b).reshape(shape), known.reshape(shape), lengths, pairs)[0]
                lists += [new for new in doubles if new.score < one.score]
        return lists

    def tree(self, found: _List) -> Tree:
        tree, half = self.outcomes[found.default], len(self.tests) // 2
        for indices, outcome in reversed(found.clauses):
            tests = [self.conditions.tree(index % half, index >= half) for index in indices]
            test, yes = tests[0] if len(tests) == 1 else ("and", *tests), self.outcomes[outcome]
            if tree[0] == "if" and tree[2] == yes:
                tree = ("if", ("or", test, tree[1]), yes, tree[3])
            else:
                tree = ("if", test, yes, tree)
        return tree

    def _cost(self, misses: Any, unknown: Any) -> Floats:
        decided = self.scorer.count - unknown
        slips = np.minimum((misses + 0.5) / (decided + 1), 0.5)
        wrong, right = self.scorer.other_cost - np.log(slips), -np.log(1 - slips)
        cost: Floats = self.scorer.weight * (misses * wrong + (decided - misses) * right) + unknown * self.mean_cost
        return cost

    def _extended(
        self, one: _List, tests: Mask, known: Mask, lengths: Floats, indices: Column
    ) -> tuple[list[_List], Floats]:
        """The best lists with one of these tests as a further clause, and each test's score."""
        inside, outside = tests & one.open_rows, ~tests & known & one.open_rows
        count, rows = len(self.outcomes), np.arange(len(tests))
        misses, unknown = np.full(len(tests), one.misses), one.unknown + (one.open_rows & ~known).sum(1)
        length, picks = one.length + lengths, []
        for side in (inside, outside):
            faults = side.astype(np.float32) @ self.faults
            pick = (
                3 * self.scorer.weight * faults[:, :count] + self.mean_cost * faults[:, count:] + self.outcome_lengths
            ).argmin(1)
            misses, unknown = misses + faults[rows, pick], unknown + faults[rows, count + pick]
            length = length + self.outcome_lengths[pick]
            picks.append((pick, misses, unknown, length))
        scores = self._cost(misses, unknown) + length
        # Of the two ways to write one split, the one whose clause is purer can still be mended further down.
        ranks = np.where(inside.any(1) & outside.any(1), scores + 0.01 * picks[0][1], np.inf)
        (outcome, *closed), (default, *_) = picks
        return [
            _List(
                float(ranks[at]),
                (*one.clauses, (tuple(indices[at].tolist()), int(outcome[at]))),
                int(default[at]),
                outside[at],
                float(closed[0][at]),
                float(closed[1][at]),
                float(closed[2][at]),
                float(misses[at] + unknown[at]),
            )
            for at in np.argsort(ranks, kind="stable")[:_BEAM].tolist()
            if ranks[at] < np.inf
        ], ranks
