"""The search for a numeric rule.

Sums are first fitted to each half of the rows by each input, since one half lies wholly on one side of any threshold.
All pairs of those sums are then joined in every way, the best joins are fitted again on their own rows, and so on.
"""

from collections.abc import Hashable

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Column, Floats, Mask
from som_agents.opponents.rules.conditions import Conditions
from som_agents.opponents.rules.curves import ROWS_FOR_CURVES, power_laws
from som_agents.opponents.rules.pieces import Join, Piece
from som_agents.opponents.rules.score import Noise, NumberScorer
from som_agents.opponents.rules.terms import Terms

_MOST_THRESHOLDS = 32
_MOST_HALVED = 14
_POOL = 40
_CLAMPED = 12
_ROUNDS = 3
_LEADERS = 3
_LEADING_MARGIN = 10.0
_FINALISTS = 3
_FINAL_MARGIN = 3.0
_ROWS_FOR_BRANCHES = 7
_ROWS_FOR_TWO_TESTS = 12
_EXPECTED_NOISE = 0.03
_NOISE_SHARES = np.array([1, 0.15, 0.02])[:, None, None]
"""A better rule leaves less noise, so joins are also judged at these shares of the best rule's variance."""

_Offers = dict[tuple[Piece, Piece | None], list[Piece]]
"""New sums, by the leader and by the sum of it that they might replace."""


def search_numbers(scorer: NumberScorer, table: dict[str, Column]) -> list[Tree]:
    """The few best rules over these inputs, with constants that are not yet rounded."""
    return _Search(scorer, table).run()


class _Search:
    def __init__(self, scorer: NumberScorer, table: dict[str, Column]) -> None:
        count = scorer.count
        self.scorer, self.table, self.terms = scorer, table, Terms(scorer, table)
        self.conditions = Conditions(scorer, {}, 0)
        self.most_terms = 2 + (count >= 14) + (count >= 32) + (count >= 100)
        self.most_sums = 2 + (count >= 14) + (count >= 100)
        self.ranked: list[Piece] = []
        self.everywhere = np.ones(count, dtype=bool)
        # Rows in which an input is missing, such as a first round, cannot tell whether that input matters.
        complete = ~np.isnan(self.terms.inputs).any(0)
        self.complete = complete if complete.mean() >= 0.5 else self.everywhere

    def run(self) -> list[Tree]:
        scorer, guess = self.scorer, self._guessed_weights()
        weights = self._with_complete([guess, np.full(scorer.count, guess.mean())])
        plain, (floor, cap) = self.terms.unfitted(), self.terms.bounds()
        pool = [*plain, floor, cap] + [piece for _, piece in self.terms.fit(weights, self.most_terms)]
        self._rank(pool)
        if self._is_exact(self.ranked[0]):
            return [self.ranked[0].tree(self.terms.factors, self.conditions)]
        if branching := scorer.count >= _ROWS_FOR_BRANCHES:
            self.conditions = Conditions(scorer, self.table, _MOST_THRESHOLDS)
            pool += [piece for _, piece in self.terms.fit([guess * half for half in self._halves()], 2)]
            joined, pool = self._join(pool)
            sloped = [piece for piece in pool if piece.terms != (0,)][: _CLAMPED * (self.most_sums > 2)]
            clamped = [one.joined("max", floor, self.conditions).joined("min", cap, self.conditions) for one in sloped]
            self._rank(joined + pool[:5] + clamped)
        for _ in range(_ROUNDS if branching else 0):
            best = self.ranked[0].score
            leaders = [one for one in self.ranked[:_LEADERS] if not one.refitted and one.score < best + _LEADING_MARGIN]
            if not leaders or best > scorer.no_rule + 10:
                break
            offers = self._refit(leaders)
            sums = [piece for pieces in offers.values() for piece in pieces]
            self._rank(sums + [piece for leader in leaders if leader.sides for piece in self._rebuilt(leader, offers)])
            nested = [piece for piece in self.ranked[:6] if 1 < piece.sums < self.most_sums]
            joined, pool = self._join(list(dict.fromkeys(pool + sums + nested)))
            # Any input may be a limit, as a balance is, though it explains few rows by itself.
            limited = [
                one.joined("min", limit, self.conditions) for one in nested[:2] for limit in plain[1:_MOST_HALVED]
            ]
            self._rank(joined + limited)
            if self.ranked[0].score > best - 1 and (self.ranked[0].refitted or not self.ranked[0].sides):
                break
        limit = min(self.ranked[0].score + _FINAL_MARGIN, scorer.no_rule + 2 * _FINAL_MARGIN)
        finalists = [one for one in self.ranked[:_FINALISTS] if one.score <= limit]
        trees = [one.tree(self.terms.factors, self.conditions) for one in finalists]
        # Where one plain term does best, a curve would only fit the noise.
        is_plain = bool(finalists) and len(finalists[0].terms) == 1 and scorer.is_close(finalists[0].predictions)
        return trees if is_plain or scorer.count < ROWS_FOR_CURVES else trees + self._curved(weights[:1], limit)

    def _curved(self, weights: list[Floats], limit: float) -> list[Tree]:
        """The best power law and sum with a bent term, if tuning their constants may get them under the limit."""
        scorer, terms = self.scorer, self.terms
        sums = [one for _, one in terms.fit(weights, self.most_terms, bent=True) if max(one.terms) >= terms.first_bent]
        found = [(one.tree(terms.factors, self.conditions), one.predictions, one.length) for one in sums]
        found += [(tree, scorer.predict(tree), length) for tree, length in power_laws(scorer, terms.graded)]
        if not found:
            return []
        trees, predictions, lengths = zip(*found, strict=True)
        scores = scorer.costs(np.array(predictions)).sum(1) + lengths
        return [trees[at] for at in np.argsort(scores)[:2] if scores[at] <= limit + _FINAL_MARGIN]

    def _guessed_weights(self) -> Floats:
        """Before any fit, noise is taken to be a small share of the action, and smaller if actions vary little."""
        actions = self.scorer.actions
        share = _EXPECTED_NOISE * min(1.0, 4 * float(np.std(actions)) / self.scorer.unit)
        sizes = 0.8 * np.abs(actions) + 0.2 * np.abs(actions).mean()
        weights: Floats = 1 / ((share * sizes) ** 2 + self.scorer.least_variance)
        return weights

    def _is_exact(self, piece: Piece) -> bool:
        """Whether it is a short sum that misses by no more than rounding."""
        misses = (piece.predictions - self.scorer.actions) ** 2 > 2 * self.scorer.least_variance
        return len(piece.terms) <= 2 and not misses.any()

    def _with_complete(self, weights: list[Floats]) -> list[Floats]:
        return weights + [row * self.complete for row in weights if row[~self.complete].any()]

    def _halves(self) -> list[Mask]:
        halves = {}
        for values in (*self.terms.inputs[:_MOST_HALVED], self.scorer.actions):
            ordered = np.sort(values[self.complete & ~np.isnan(values)])
            if len(ordered) < 4:
                continue
            low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
            sides = [values <= low, values >= high]
            if np.count_nonzero(ordered == low) > 1 and low == high:
                # Rows that tie with the median may all lie beyond the threshold.
                sides += [values < low, values > low]
            for side in sides:
                if 3 <= np.count_nonzero(half := side & self.complete) < len(ordered):
                    halves[half.tobytes()] = half
        # Between a floor and a cap, only the middling actions follow the sum.
        low, high = np.sort(self.scorer.actions)[[self.scorer.count // 3, -1 - self.scorer.count // 3]]
        middle = (low <= self.scorer.actions) & (self.scorer.actions <= high) & self.complete
        return [*halves.values(), middle]

    def _rank(self, pieces: list[Piece]) -> None:
        """Score these pieces, and keep the best of each form among the best."""
        if not (pieces := [piece for piece in pieces if piece.score == np.inf]):
            return
        noise = self.scorer.noise(np.array([piece.predictions for piece in pieces]))
        costs = np.nan_to_num(noise.costs.sum(1), nan=1e300)
        for at, (piece, cost) in enumerate(zip(pieces, costs.tolist(), strict=True)):
            piece.score, piece.noise = cost + piece.length, Noise(noise.costs[at], noise.variances[at], noise.trust[at])
        best: dict[Hashable, Piece] = {}
        for piece in sorted(self.ranked + pieces, key=lambda piece: piece.score):
            twin = best.setdefault(piece.form, piece)
            twin.refitted |= piece.refitted and piece.score < twin.score + 1
        self.ranked = list(best.values())[:12]

    def _join(self, pool: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """The best joins of two of these pieces, and the pieces that do best on the rows that they explain."""
        assert self.ranked[0].noise
        least, conditions = self.scorer.least_variance, self.conditions
        predictions, lengths = np.array([one.predictions for one in pool]), np.array([one.length for one in pool])
        variances = (self.ranked[0].noise.variances - least) * _NOISE_SHARES + least
        losses = (self.scorer.losses(predictions, variances) - self.scorer.unexplained).astype(np.float32)
        joins: list[tuple[Join, int, int]] = []
        if count := len(conditions.lengths):
            costs = conditions.sides @ losses.swapaxes(1, 2)
            costs += lengths.astype(np.float32)
            picks = costs.argmin(2)
            sides = np.take_along_axis(costs, picks[:, :, None], 2)[:, :, 0]
            for level, order in enumerate(np.argsort(sides[:, :count] + sides[:, count:] + conditions.lengths)[:, :5]):
                joins += zip(
                    order.tolist(), picks[level, order].tolist(), picks[level, count + order].tolist(), strict=True
                )
        kept = _varied(pool, lengths + np.minimum(losses, 0).sum(2).min(0))
        if count and self.scorer.count >= _ROWS_FOR_TWO_TESTS:
            sums = [at for at in kept if not pool[at].sides]
            joins += [(both, sums[a], sums[b]) for both, a, b in self._two_tests(losses[1, sums], lengths[sums])]
        below = predictions[kept, None] < predictions[kept]
        useful = np.triu(below.any(2) & below.any(2).T)
        for cap, wins in (("min", below), ("max", below.swapaxes(0, 1))):
            half = wins.astype(np.float32) @ losses[:, kept].transpose(1, 2, 0) + lengths[kept, None, None]
            totals = (half + half.swapaxes(0, 1))[useful]
            pairs = np.argwhere(useful)[np.argsort(totals, axis=0)[:2].ravel()]
            joins += [(cap, kept[first], kept[second]) for first, second in pairs.tolist()]
        joined = [
            pool[first].joined(join, pool[second], conditions)
            for join, first, second in dict.fromkeys(joins)
            if first != second and pool[first].sums + pool[second].sums <= self.most_sums
        ]
        return joined, [pool[at] for at in kept]

    def _two_tests(self, losses: Floats, lengths: Floats) -> list[tuple[Join, int, int]]:
        """For the two sums that together explain the most, the two tests that best mark out the rows of either."""
        covers = np.minimum(losses[:, None], losses).sum(2) + lengths[:, None] + lengths
        a, b = divmod(int(covers.argmin()), len(lengths))
        joins = [
            (self.conditions.best_pair(losses[one] - losses[other]), one, other) for one, other in ((a, b), (b, a))
        ]
        return [(both, one, other) for both, one, other in joins if both is not None]

    def _refit(self, leaders: list[Piece]) -> _Offers:
        """New sums for the rows of each leader's sums, with and without outliers, and for the rows that it misses."""
        weights: list[Floats] = []
        owners: list[list[tuple[Piece, Piece | None]]] = []
        places: dict[bytes, int] = {}
        for leader in leaders:
            assert leader.noise
            leader.refitted = True
            trust = np.where(np.isnan(leader.predictions), 1, np.minimum(leader.noise.trust, 1))
            missed = trust < 0.4
            subsets: list[tuple[Piece | None, Column]] = [(None, missed * 1.0)]
            for leaf, rows in leader.leaves(self.everywhere, self.conditions):
                subsets += [(leaf, rows * 1.0), (leaf, rows * np.where(missed, 0, trust))]
            for owner, subset in subsets:
                for row in self._with_complete([subset / leader.noise.variances]):
                    if row.any():
                        if (at := places.setdefault((row > 0).tobytes(), len(weights))) == len(weights):
                            weights.append(row)
                            owners.append([])
                        owners[at].append((leader, owner))
        offers: _Offers = {}
        for at, piece in self.terms.fit(weights, self.most_terms):
            for key in owners[at]:
                offers.setdefault(key, []).append(piece)
        return offers

    def _rebuilt(self, leader: Piece, offers: _Offers) -> list[Piece]:
        """The leader with the best offer for each of its sums, and then with one runner-up in turn."""
        assert leader.noise
        choices = {}
        for leaf, rows in leader.leaves(self.everywhere, self.conditions):
            pieces = [leaf, *offers.get((leader, leaf), [])]
            losses = self.scorer.losses(np.array([piece.predictions for piece in pieces]), leader.noise.variances)
            choices[leaf] = [pieces[at] for at in _varied(pieces, losses @ rows + [one.length for one in pieces])[:3]]
        best = {leaf: pieces[0] for leaf, pieces in choices.items()}
        swaps = [best, *(best | {leaf: other} for leaf, pieces in choices.items() for other in pieces[1:])]
        return [leader.with_sums(swap, self.conditions) for swap in swaps]


def _varied(pieces: list[Piece], costs: Floats) -> list[int]:
    """The places of the cheapest pieces, one of each form. Constants differ only in their value, so three may stay."""
    seen: dict[Hashable, int] = {}
    kept = []
    for at in np.argsort(costs).tolist():
        form = pieces[at].form
        seen[form] = seen.get(form, 0) + 1
        if seen[form] <= (3 if pieces[at].terms == (0,) else 1):
            kept.append(at)
    return kept[:_POOL]
