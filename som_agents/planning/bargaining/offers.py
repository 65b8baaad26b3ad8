"""The offers worth weighing: those that cost us least for what they give the opponent."""

import math
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from som_agents.games.offer import Offer, Terms
from som_agents.games.spaces import Number, Space
from som_agents.opponents.negotiators.forecaster import Belief
from som_agents.opponents.negotiators.gain import Utility, break_even, gains, knot_values
from som_agents.opponents.negotiators.scales import Floats, Scales

MOST_LISTED = 6000

_GUIDES, _LEVELS, _RANDOM = 12, 28, 100


class Offers:
    """A shortlist of legal offers whose gains lie within `bounds`, with the best for us first.

    It has their `terms`, their `gains`, and their `positions` for the belief. `experiments` adds offers that are seldom
    best, but whose reply tells much.
    """

    def __init__(
        self, legal: Offer, utility: Utility, belief: Belief, bounds: tuple[float, float], *, experiments: bool
    ) -> None:
        self._utility, self._belief, self._bounds = utility, belief, bounds
        issues = _worth_searching(legal, utility, belief)
        self._own, self._rng = Scales(issues), np.random.default_rng(len(belief.talks.moves))
        # The average utility finds the safe offers, and single hypotheses find the bold ones.
        self._guides = np.vstack([belief.guess.utility.mean(0), belief.guess.utility[: _GUIDES - 1]])
        self.terms: list[Terms] = []
        self.gains: Floats = np.zeros(0)
        self.tried = 0
        self.size = math.prod(scale.span + 1 if scale.whole or not scale.span else math.inf for scale in self._own.each)
        self.sampled = self.size > MOST_LISTED
        if self.sampled:
            self._weigh(np.vstack([self._trades(), self._anywhere()]))
            for _ in range(2):
                self._look_near()
        else:
            columns = [issues[name].actions() or [issues[name]["min"]] for name in self._own.names]
            self._add([dict(zip(self._own.names, values, strict=True)) for values in product(*columns)])
        if experiments:
            self._weigh(self._experiments(), keep_all=True)
        named = [*belief.talks.theirs[-20:], *belief.talks.ours[-1:]]
        self._add([legal.terms(terms) for terms in named if legal.allows(terms)], keep_all=True)

    @cached_property
    def _ours(self) -> Floats:
        return knot_values(self._utility, self._own)

    def _experiments(self) -> Floats:
        """Offers that concede on one issue alone, or on all but one."""
        best, worst, count = self._own.best(self._ours), self._own.best(-self._ours), len(self._own.each)
        moved = np.vstack([np.eye(count), 1 - np.eye(count), np.ones(count)])
        shares = (np.linspace(0.1, 1, 10)[:, None, None] * moved).reshape(-1, count)[:: 1 + count // 8]
        return np.asarray(best + shares * (worst - best))

    def halfway_to(self, index: int) -> int:
        """The offer that gains us most of those that give the opponent half as much more than our best as this one."""
        worth = self._guides[0] @ self._belief.scales.features(self.positions)
        return int(np.where(worth >= min(worth[index], (worth[0] + worth[index]) / 2), self.gains, -1).argmax())

    def _look_near(self) -> None:
        """Try variations on the shortlist, which finds what an additive guess at our utility misses."""
        if not self.terms:
            return
        starts = self._own.positions([self.terms[i] for i in self._rng.integers(len(self.terms), size=_RANDOM)])
        moved = self._rng.random(starts.shape) < min(0.6, 2 / starts.shape[1])
        steps = self._rng.normal(size=starts.shape) * 3 * 0.04 ** self._rng.random((_RANDOM, 1))
        near = np.where(self._own.ordered, starts + moved * steps, np.where(moved, self._anywhere(), starts))
        self._weigh(near)

    def _anywhere(self) -> Floats:
        """Random offers, with many terms at the end of their range."""
        draws = self._rng.random((_RANDOM, len(self._own.each)))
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
        found = [best[None]]
        for guide, path in zip(theirs, corners, strict=True):
            path = np.vstack([best, path])
            levels = sum(guide[part][path[:, i].astype(int)] for i, part in enumerate(own.slices))
            levels = np.maximum.accumulate(levels)
            wanted = levels[0] + (np.arange(_LEVELS) + self._rng.random()) / _LEVELS * (levels[-1] - levels[0])
            above = np.clip(np.searchsorted(levels, wanted), 1, len(path) - 1)
            share = ((wanted - levels[above - 1]) / (levels[above] - levels[above - 1] + 1e-9))[:, None]
            found.append(own.between(path[above - 1], path[above], share))
        return np.vstack(found)

    def _weigh(self, positions: Floats, *, keep_all: bool = False) -> None:
        ends = [scale.knots - 1 for scale in self._own.each]
        self._add(self._own.terms(np.clip(positions, 0, ends)), keep_all=keep_all)

    def _add(self, offers: list[Terms], *, keep_all: bool = False) -> None:
        found, self.tried = gains(self._utility, offers), self.tried + len(offers)
        # An offer that was made must not crowd out the next best, which would show more.
        made = [] if keep_all else self._belief.talks.ours
        within = (found >= self._bounds[0]) & (found <= self._bounds[1])
        useful = [i for i in np.flatnonzero(within).tolist() if offers[i] not in made]
        terms, gained = [*self.terms, *(offers[i] for i in useful)], np.append(self.gains, found[useful])
        positions = self._belief.scales.positions(terms)
        worth = self._guides @ self._belief.scales.features(positions)
        chosen = np.lexsort((-worth[0], -gained))
        chosen = chosen if keep_all else chosen[_frontier(worth[:, chosen])]
        self.terms, self.gains, self.positions = [terms[i] for i in chosen], gained[chosen], positions[chosen]


def _worth_searching(legal: Offer, utility: Utility, belief: Belief) -> dict[str, Space]:
    """The legal values, with each amount kept to the range in play, and to some room on our side of no deal."""
    issues, scales = legal.issues, Scales(legal.issues)
    if narrowed := [name for name in issues if belief.ranges[name] != belief.talks.issues[name]]:
        ours = knot_values(utility, scales)
        limit, (best,) = break_even(utility, scales, ours), scales.terms(scales.best(ours)[None])
    for name in narrowed:
        space, play = cast(Number, issues[name]), belief.ranges[name]
        buys, low, high = best[name] < (space["min"] + space["max"]) / 2, play["min"], play["max"]
        # Where issues are traded, it can pay to give them more than they asked for on one.
        extra = (high - low) * (len(issues) > 1)
        low, high = (low, high + extra) if buys else (low - extra, high)
        ends = [low, high, *(terms[name] for terms in belief.talks.ours)]
        ends += [limit[name] * (0.8 if buys else 1.25)] if limit else []
        issues[name] = Number(space.clamp(min(ends)), space.clamp(max(ends)), whole=space["whole"])
    return issues


def _frontier(worth: Floats, most: int = 200) -> Floats:
    """Of offers with the best for us first, those that no other beats for both sides by some guide."""
    leads = np.diff(np.maximum.accumulate(worth, 1), prepend=-np.inf) > 1e-6
    for_average, for_others = np.flatnonzero(leads[0]), np.flatnonzero(leads[1:].any(0) & ~leads[0])
    thinned = [found[:: math.ceil(len(found) / (most / 2)) or 1] for found in (for_average, for_others)]
    # The last is the most that we can give them, which a deal may need.
    return np.unique(np.concatenate([*thinned, for_average[-1:]]))
