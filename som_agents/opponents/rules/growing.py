"""Grows rules from a pool of cases: sums for numbers, and for choices the options and copies of inputs.

Pairs from the pool are joined in every way. In each of the best rules so far, every case is then fitted again on its
own rows or split in two, and the whole is joined with a further case, for as long as that pays.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Floats, Mask, Table
from som_agents.opponents.rules.pieces import Conditions, Piece
from som_agents.opponents.rules.score import ChoiceScorer, NumberScorer, Scorer
from som_agents.opponents.rules.sums import Sums

Join = tuple[Piece | str, int, int]
"""A test, "min" or "max", and the places of the two pieces that it joins."""

_POOL, _MOST_OPTIONS, _MOST_CHOICE_CASES = 40, 16, 6
_ROUNDS, _LEADERS, _FINALISTS = 4, 2, 3
_LEADING_MARGIN, _FINAL_MARGIN = 8.0, 3.0
"""In nats: how far behind the best a rule may be to grow further, and to have its constants tuned."""
_ROWS_FOR_BRANCHES, _ROWS_FOR_CURVES, _ROWS_FOR_TWO_TESTS = 7, 9, 12


def search_choices(scorer: ChoiceScorer, table: Table) -> list[Tree]:
    """The few best rules over these inputs."""
    trees: list[Tree] = [("value", option) for option in list(scorer.options)[:_MOST_OPTIONS]]
    trees += [("name", name) for name in table]
    cases = [Piece(tree, scorer.predict(tree), scorer.length(tree), tree) for tree in trees]
    growth = _Growth(scorer, [case for case in cases if (case.predictions == scorer.actions).any()], _MOST_CHOICE_CASES)
    growth.grow(Conditions(scorer, table))
    return [rule.tree for rule in growth.ranked[:_FINALISTS]]


def search_numbers(scorer: NumberScorer, table: Table) -> list[Tree]:
    """The few best rules over these inputs, with constants that are not yet rounded."""
    sums = Sums(scorer, table)
    growth = _Growth(scorer, plain := sums.plain(), 2 + (scorer.count >= 14) + (scorer.count >= 100))
    growth.rank(whole := sums.whole())
    if not (np.square(growth.ranked[0].predictions - scorer.actions) > 2 * scorer.least_variance).any():
        return [growth.ranked[0].tree]
    if scorer.count >= _ROWS_FOR_BRANCHES:
        growth.pool = whole + sums.halves()
        growth.rank([piece.joined("max", plain[0]).joined("min", plain[1]) for piece in sums.middling()])
        growth.grow(Conditions(scorer, table), sums)
    limit = min(growth.ranked[0].score, scorer.no_rule + _FINAL_MARGIN) + _FINAL_MARGIN
    trees = [rule.tree for rule in growth.ranked[:_FINALISTS] if rule.score <= limit]
    # Where one plain term does best, a curve would only fit the noise.
    is_plain = (best := growth.ranked[0]).tree[0] in ("value", "name", "*", "/") and scorer.is_close(best.predictions)
    if scorer.count >= _ROWS_FOR_CURVES and not is_plain:
        # Tuning does more for a curve, since some of its constants were only guessed.
        trees += [rule.tree for rule in _ranked(scorer, sums.curved())[:2] if rule.score <= limit + _FINAL_MARGIN]
    return trees


class _Growth:
    """The best rules so far. The `plain` cases need no fitting, and the `pool` gathers those that were fitted."""

    def __init__(self, scorer: Scorer, plain: list[Piece], most_cases: int) -> None:
        self.scorer, self.plain, self.most_cases = scorer, plain, most_cases
        self.ranked, self.pool = _ranked(scorer, plain), list[Piece]()

    def rank(self, pieces: list[Piece]) -> None:
        self.ranked = _ranked(self.scorer, self.ranked + [one for one in pieces if one.size <= self.most_cases])

    def grow(self, conditions: Conditions, sums: Sums | None = None) -> None:
        everywhere, grown = np.ones(self.scorer.count, dtype=bool), dict[Hashable, float]()
        self.rank(self._offers(conditions, everywhere))
        for _ in range(_ROUNDS):
            best = self.ranked[0].score
            limit = min(best, self.scorer.no_rule) + _LEADING_MARGIN
            leaders = [one for one in self.ranked[:_LEADERS] if one.score < min(limit, grown.get(one.form, np.inf) - 1)]
            if not leaders:
                break
            found = []
            for leader in leaders:
                grown[leader.form], cases = leader.score, dict(leader.cases(everywhere))
                self.pool += sums.refitted(leader, list(cases.values())) if sums else []
                for path, rows in cases.items() if leader.sides else ():
                    may_split = leader.size < self.most_cases and rows.sum() >= _ROWS_FOR_BRANCHES
                    offers = self._offers(conditions if may_split else None, rows)
                    found += [leader.replaced(path, offer) for offer in offers]
            self.rank(found)
            self.rank(self._offers(conditions, everywhere, [one for one in self.ranked[:6] if one.sides]))
            if self.ranked[0].score > best - 1 and (self.ranked[0].form in grown or not self.ranked[0].sides):
                break

    def _offers(self, conditions: Conditions | None, rows: Mask, rules: Sequence[Piece] = ()) -> list[Piece]:
        """The best cases for these rows. With `conditions`, also the best joins of two cases or `rules`."""
        pool = [*self.plain, *(rule for rule in rules if rule.size < self.most_cases), *self.pool]
        predictions, lengths = np.array([one.predictions for one in pool]), np.array([one.length for one in pool])
        losses: Any = (rows * self.scorer.losses(predictions, self.ranked[0].predictions)).astype(np.float32)
        best = [pool[at] for at in _varied(pool, lengths + losses[0].sum(1))[:_FINALISTS]]
        if not (conditions and conditions.tests):
            return best
        joins, whole = _branches(conditions, losses, lengths), rows.all()
        kept = _varied(pool, lengths + np.minimum(losses, 0).sum(2).min(0)) if whole else []
        if whole and len(rows) >= _ROWS_FOR_TWO_TESTS:
            joins += [(both, kept[a], kept[b]) for both, a, b in _two_tests(conditions, losses[1, kept], lengths[kept])]
        if whole and isinstance(self.scorer, NumberScorer):
            # Any input may be a limit, as a balance is, though it explains few rows by itself.
            kept = sorted({*kept, *range(len(self.plain))})
            joins += [(cap, kept[a], kept[b]) for cap, a, b in _caps(predictions[kept], losses[:, kept], lengths[kept])]
        return best + [pool[first].joined(join, pool[second]) for join, first, second in joins if first != second]


def _branches(conditions: Conditions, losses: Floats, lengths: Floats) -> list[Join]:
    """At each level of noise, the best tests, each with the best piece for either side."""
    joins, count = set[tuple[int, int, int]](), len(conditions.tests)
    for costs in conditions.sides @ losses.swapaxes(1, 2) + np.float32(lengths):
        picks, least = costs.argmin(1), costs.min(1)
        totals = np.where(picks[:count] == picks[count:], np.inf, least[:count] + least[count:] + conditions.lengths)
        joins |= {(test, picks[test], picks[count + test]) for test in np.argsort(totals, kind="stable")[:5]}
    return [(conditions.tests[test], first, second) for test, first, second in sorted(joins)]


def _two_tests(conditions: Conditions, losses: Floats, lengths: Floats) -> list[Join]:
    """For the two pieces that together explain the most, the two tests that best mark out the rows of either."""
    covers = np.minimum(losses[:, None], losses).sum(2) + lengths[:, None] + lengths
    a, b = divmod(int(covers.argmin()), len(lengths))
    pairs = [(conditions.best_pair(losses[one] - losses[other]), one, other) for one, other in ((a, b), (b, a))]
    return [(both, one, other) for both, one, other in pairs if both]


def _caps(predictions: Floats, losses: Floats, lengths: Floats) -> Iterator[Join]:
    """At each level of noise, the best pairs for `min` and for `max`, of those in which each piece wins somewhere."""
    below = predictions[:, None] < predictions
    useful = np.triu(below.any(2) & below.any(2).T)
    for cap, wins in (("min", below), ("max", below.swapaxes(0, 1))):
        half = wins.astype(np.float32) @ losses.transpose(1, 2, 0) + lengths[:, None, None]
        best = np.unique(np.argsort((half + half.swapaxes(0, 1))[useful], axis=0)[:2])
        yield from ((cap, first, second) for first, second in np.argwhere(useful)[best].tolist())


def _ranked(scorer: Scorer, pieces: list[Piece]) -> list[Piece]:
    """The best of these pieces first, and one of each form. Those that have no score are given theirs."""
    if new := [piece for piece in pieces if piece.score == np.inf]:
        costs = np.nan_to_num(scorer.costs(np.array([piece.predictions for piece in new])).sum(1), nan=1e300)
        for piece, cost in zip(new, costs.tolist(), strict=True):
            piece.score = cost + piece.length
    return [pieces[at] for at in _varied(pieces, np.array([piece.score for piece in pieces]))]


def _varied(pieces: list[Piece], costs: Floats) -> list[int]:
    """The places of the cheapest pieces, one of each form."""
    best: dict[Hashable, int] = {}
    for at in np.argsort(costs, kind="stable").tolist():
        best.setdefault(pieces[at].form, at)
    return list(best.values())[:_POOL]
