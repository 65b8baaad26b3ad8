"""What the hypotheses about an opponent expect in the deal at hand."""

from typing import Any

import numpy as np

from som_agents.games.offer import Terms
from som_agents.opponents.contract import Forecast
from som_agents.opponents.negotiators.evidence import LAPSE, End
from som_agents.opponents.negotiators.hypotheses import Hypotheses, Moment
from som_agents.opponents.negotiators.scales import Floats
from som_agents.opponents.negotiators.talks import Talks

_COUNTERS = ((0.0, 0.5), (-1.2, 0.25), (1.2, 0.25))
"""Counter-offers are forecast this many standard deviations from its demand, each with its share."""
_SAME_LEVEL = 0.02


class Belief:
    """Arrays have a row for each hypothesis and a column for each offer.

    `earlier` holds the positions of its counter-offers in all deals, and `last_word` is the chance that it answers an
    offer of ours that comes after its own last round. `deals` counts the earlier ones.
    """

    def __init__(
        self, guess: Hypotheses, talks: Talks, earlier: Floats, last_word: float, deals: int, end: End
    ) -> None:
        self.guess, self.scales, self.talks = guess, guess.scales, talks
        self.earlier, self.last_word, self.deals, self.end = earlier, last_word, deals, end

    def worth(self, positions: Floats) -> Floats:
        """What offers are worth to the opponent."""
        return self.guess.utility @ self.scales.features(positions)

    def moment(self, round: int) -> Moment:
        return Moment(np.float32(round), np.float32(self.talks.horizon or 0), np.float32(self.talks.is_last(round)))

    def conceded(self, before: Floats, positions: Floats) -> tuple[Floats, Floats]:
        """What it would credit us with for each offer if it came next, and what it credits us with already."""
        given = self.guess.yardstick @ self.scales.features(positions)
        if not len(before):
            return np.zeros_like(given), np.zeros_like(given[:, :1])
        past = self.guess.yardstick @ self.scales.features(before)
        first, latest = past[:, :1], past[:, -1:]
        most = past.max(1, keepdims=True) - first
        steps = np.maximum(0, np.diff(past)).sum(1, keepdims=True)
        credited = self.guess.conceded(
            given - first, np.maximum(most, given - first), steps + np.maximum(0, given - latest)
        )
        return credited, self.guess.conceded(latest - first, most, steps)

    def accepts(self, worth: Floats, conceded: Floats, already: Floats, round: int) -> Floats:
        """The chance that it accepts in this round. One that lags judges an offer by its demand of the round before."""
        guess, when, lags = self.guess, self.moment(round), self.guess.trait["lags"]
        by_time = guess.by_time(Moment(np.maximum(1, when.round - self.talks.step * lags), when.horizon, 0))
        credited = conceded if already is conceded else conceded + lags * (already - conceded)
        accepts = guess.accepts(worth, guess.progress(by_time, credited), when.is_last)
        if self.talks.horizon is None:
            # Where it opens each round, our move in its last round gets no reply.
            return np.asarray(accepts * self.present(round)) if self.talks.to_them else accepts
        return accepts * self.last_word if round > self.talks.horizon else accepts

    def present(self, round: int) -> Floats:
        """The chance that it has not ended the talks for lack of time before this round."""
        chance: Floats = 1 - np.float32(0.98) * self.guess.has_left(round, self.talks.horizon or 0)
        if self.talks.horizon is None and self.talks.our_round <= self.end.round < round:
            chance = np.minimum(chance, np.float32(1 - self.end.chance))
        return chance

    def demand(self, conceded: Floats, round: int) -> Floats:
        return self.guess.demand(self.guess.progress(self.guess.by_time(self.moment(round)), conceded))

    def insight(self, accepts: Floats) -> Floats:
        """For each offer, by how much its acceptance or refusal would cut the variance of the opponent's priorities."""
        weights = self.guess.weights
        unknown = np.hstack([weights == weights.max(1, keepdims=True), 2 * weights])
        chance, covariance = accepts.mean(0), (unknown - unknown.mean(0)).T @ accepts / len(accepts)
        insight: Floats = (covariance**2).sum(0) / (chance * (1 - chance) + 0.02)
        return insight

    def forecast(self, offer: Terms | None = None) -> Forecast:
        """Its next move: after this offer of ours, or else after the history."""
        talks, guess = self.talks, self.guess
        ours = self.scales.positions([*talks.ours, *filter(None, [offer])])
        accept, walk, conceded = 0.0, 0.0, np.zeros_like(guess.limit)
        refusing = np.ones(len(conceded))
        if len(ours):
            conceded, already = self.conceded(ours[:-1], ours[-1:])
            worth = self.worth(ours[-1:])
            accepts = self.accepts(worth, conceded, already, talks.their_round)
            in_time = 1 if talks.is_last(talks.their_round) else self.present(talks.their_round + talks.step)
            ends = 1 - guess.bears(worth) * in_time
            refusing = 1 + LAPSE - accepts[:, 0]
            accept = LAPSE + (1 - 2 * LAPSE) * float(accepts.mean())
            walk = (1 - accept) * float(np.average(ends[:, 0], weights=refusing))
        demands = self.demand(conceded, talks.their_round)[:, 0]
        moves: list[tuple[dict[str, Any], float]] = [({"kind": "accept"}, accept), ({"kind": "walk"}, walk)]
        for terms, (_, share) in zip(self._counters(demands, refusing, ours), _COUNTERS, strict=True):
            moves.append(({"kind": "offer", **terms}, share * (1 - accept - walk)))
        merged = {repr(move): (move, sum(p for other, p in moves if other == move)) for move, p in moves if p > 0}
        values, chances = zip(*merged.values(), strict=True)
        return Forecast(values, chances)

    def _counters(self, demands: Floats, refusing: Floats, ours: Floats) -> list[Terms]:
        """At each level, an offer that it has made before, or else its latest one moved to that level."""
        utility = self.guess.utility.mean(0)
        ideal = self.scales.best(utility)
        start = self.scales.positions(self.talks.theirs[-1:])[0] if self.talks.theirs else ideal
        end = ours[-1] if len(ours) else self.scales.best(-utility)
        shares, ordered = np.linspace(0, 1, 41)[:, None], [scale.ordered for scale in self.scales.each]
        lines = [start + np.where(ordered, shares, shares > 0.5) * (to - start) for to in (end, ideal)]
        options = np.vstack([self.earlier[::-1], *lines])
        worth, is_new = self.worth(options), np.arange(len(options)) >= len(self.earlier)
        excess = worth - demands[:, None]
        mean = np.average(excess, 0, refusing)
        spread = np.sqrt(np.average((excess - mean) ** 2, 0, refusing))
        levels = mean + np.array([[deviations] for deviations, _ in _COUNTERS]) * spread
        misses = np.maximum(np.abs(levels), _SAME_LEVEL / 10) + _SAME_LEVEL * is_new
        if len(ours):
            # It would not refuse our offer in order to ask for no more than that.
            misses += (worth - self.worth(ours[-1:])).mean(0) < _SAME_LEVEL / 2
        return self.scales.terms(options[misses.argmin(1)])
