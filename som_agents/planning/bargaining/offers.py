"""The offers worth weighing: those that cost us least for what they give the opponent."""

import math
import time
from functools import cached_property
from itertools import product

import numpy as np

from som_agents.games.offer import Offer, Terms
from som_agents.opponents.negotiators.belief import Belief
from som_agents.opponents.negotiators.gain import Utility, gain, knot_values
from som_agents.opponents.negotiators.scales import Floats, Scales

MOST_LISTED = 6000
SECONDS = 1.0
"""How long the utility is called for in one search."""

_FEWEST_CALLS = 25
_GUIDES, _LEVELS, _RANDOM, _NEARBY = 12, 28, 100, 100


class Offers:
    """A shortlist of legal offers that gain us something, with their `gains` and their `positions` for the belief."""

    def __init__(self, legal: Offer, utility: Utility, belief: Belief) -> None:
        self._utility, self._belief, self._own = utility, belief, Scales(legal.issues)
        self._rng, self._seconds = np.random.default_rng(len(belief.talks.moves)), 0.0
        # The average utility finds the safe offers, and single hypotheses find the bold ones.
        self._guides = np.vstack([belief.guess.utility.mean(0), belief.guess.utility[: _GUIDES - 1]])
        self.terms: list[Terms] = []
        self.gains: Floats = np.zeros(0)
        self.tried, self.timed_out = 0, False
        self.size = math.prod(scale.span + 1 if scale.whole or not scale.span else math.inf for scale in self._own.each)
        self.sampled = self.size > MOST_LISTED
        if not self.sampled:
            columns = {name: space.actions() or [space["min"]] for name, space in sorted(legal.issues.items())}
            everything = list(product(*([(name, value) for value in column] for name, column in columns.items())))
            # In no order, so that the time limit would leave a fair sample.
            self._weigh([dict(everything[i]) for i in self._rng.permutation(len(everything)).tolist()])
            self.sampled = self.timed_out
        else:
            theirs = [terms for terms in belief.talks.theirs[-8:] if legal.allows({**terms, "kind": "offer"})]
            self._weigh(
                [*self._own.terms(self._rng.permutation(np.vstack([self._trades(), self._anywhere()]))), *theirs]
            )
            for _ in range(2):
                self._look_near()

    @cached_property
    def _ours(self) -> Floats:
        return knot_values(self._utility, self._own)

    def add_experiments(self) -> None:
        """Offers that concede on one issue alone, or on all but one. They are seldom best, but the reply tells much."""
        own, ours = self._own, self._ours
        best, worst, count = own.best(ours), own.best(-ours), len(own.each)
        moved = np.vstack([np.eye(count), 1 - np.eye(count), np.ones(count)])
        shares = (np.linspace(0.1, 1, 10)[:, None, None] * moved).reshape(-1, count)[:: 1 + count // 8]
        self._weigh(own.terms(best + shares * (worst - best)), keep_all=True)

    def halfway_to(self, index: int) -> int:
        """The offer that gains us most of those that give the opponent half as much more than our best as this one."""
        worth = self._guides[0] @ self._belief.scales.features(self.positions)
        return int(np.where(worth >= min(worth[index], (worth[0] + worth[index]) / 2), self.gains, -1).argmax())

    def _look_near(self) -> None:
        """Try variations on the shortlist, which finds what an additive guess at our utility misses."""
        if not self.terms:
            return
        starts = self._own.positions([self.terms[i] for i in self._rng.integers(len(self.terms), size=_NEARBY)])
        moved = self._rng.random(starts.shape) < min(0.6, 2 / starts.shape[1])
        steps = self._rng.normal(size=starts.shape) * 3 * 0.04 ** self._rng.random((_NEARBY, 1))
        ordered = [scale.ordered for scale in self._own.each]
        near = np.where(ordered, starts + moved * steps, np.where(moved, self._anywhere()[:_NEARBY], starts))
        self._weigh(self._own.terms(near))

    def _anywhere(self) -> Floats:
        """Random offers, with many terms at the end of their range."""
        draws = self._rng.random((max(_RANDOM, _NEARBY), len(self._own.each)))
        spread = [1.6 * draws[:, i] - 0.3 if scale.ordered else draws[:, i] for i, scale in enumerate(self._own.each)]
        return np.column_stack(spread) * [scale.knots for scale in self._own.each] - 0.5

    def _trades(self) -> Floats:
        """For each guide, offers along the frontier: each issue is given up at its own rate of exchange."""
        own, ours, scales = self._own, self._ours, self._belief.scales
        best = own.best(ours)
        probes = np.tile(best, (len(ours), 1))
        probes[np.arange(len(ours)), own.issue_of_knot] = own.knots
        theirs = self._guides @ scales.features(scales.positions(own.terms(probes)))
        rates = np.geomspace(0.02, 50, 60)[None, :, None]
        joint = ours + rates * theirs[:, None, :]
        corners = np.stack([joint[:, :, part].argmax(2) for part in own.slices], 2).astype(float)
        ordered, found = [scale.ordered for scale in own.each], [best[None]]
        for guide, path in zip(theirs, corners, strict=True):
            path = np.vstack([best, path])
            levels = sum(guide[part][path[:, i].astype(int)] for i, part in enumerate(own.slices))
            levels = np.maximum.accumulate(levels)
            wanted = levels[0] + (np.arange(_LEVELS) + self._rng.random()) / _LEVELS * (levels[-1] - levels[0])
            above = np.clip(np.searchsorted(levels, wanted), 1, len(path) - 1)
            share = ((wanted - levels[above - 1]) / (levels[above] - levels[above - 1] + 1e-9))[:, None]
            found.append(path[above - 1] + np.where(ordered, share, share > 0.5) * (path[above] - path[above - 1]))
        return np.vstack(found)

    def _weigh(self, offers: list[Terms], *, keep_all: bool = False) -> None:
        """Add offers to the shortlist."""
        found = []
        for terms in offers:
            if self._seconds > SECONDS:
                self.timed_out = True
                break
            started = time.monotonic()
            found.append(gain(self._utility, terms))
            # One stall of a busy machine must not use up the time, or the same view would get a worse move.
            self._seconds += min(time.monotonic() - started, SECONDS / _FEWEST_CALLS)
        self.tried += len(found)
        useful = np.flatnonzero(np.array(found) >= 0)
        terms_, gains = [*self.terms, *(offers[i] for i in useful)], np.append(self.gains, np.array(found)[useful])
        positions = self._belief.scales.positions(terms_)
        worth = self._guides @ self._belief.scales.features(positions)
        chosen = np.arange(len(gains)) if keep_all else _frontier(gains, worth)
        self.terms, self.gains, self.positions = [terms_[i] for i in chosen], gains[chosen], positions[chosen]


def _frontier(gains: Floats, worth: Floats, most: int = 200) -> Floats:
    """The offers that no other beats for both sides by some guide, with the best for us first."""
    if not len(gains):
        return np.zeros(0, int)
    order = np.lexsort((-worth[0], -gains))
    record = np.maximum.accumulate(worth[:, order], 1)
    leads = np.diff(record, prepend=-1) > 1e-6
    for_average, for_others = np.flatnonzero(leads[0]), np.flatnonzero(leads[1:].any(0) & ~leads[0])
    thinned = [found[:: math.ceil(len(found) / (most / 2)) or 1] for found in (for_average, for_others)]
    return order[np.sort(np.concatenate(thinned))]
