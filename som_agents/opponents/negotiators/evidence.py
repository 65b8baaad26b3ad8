"""What an opponent did in each deal, how likely that is under each hypothesis, and a sample of those that explain it.

The sample is kept in step with the evidence by resampling and moving it (Gilks and Berzuini, 2001).
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from som_agents.opponents.negotiators.hypotheses import Hypotheses, Prior
from som_agents.opponents.negotiators.scales import Floats

LAPSE = 0.004
"""The chance of a reply that the hypothesis cannot explain, so that no single one rules it out."""

_FORGETTING = 0.97
"""What a deal's evidence keeps of its weight with each later deal."""
_COUNTER_WEIGHT = 0.6
"""Counter-offers count for less than their number, because their errors are seldom independent."""
_HOLDING = 12
SIZE, _LEVELS = 160, 2**16
_FEWEST_SWEEPS, _MOST_SWEEPS, _LEAST_EFFECTIVE = 10, 40, 0.3


class Reply(TypedDict):
    """One move of the opponent. Terms are positions on the scales."""

    round: int
    kind: Literal["offer", "accept", "walk", "unseen"]
    """It is "unseen" if the deal was never shown again after our offer."""
    to: list[float] | None
    """Our offer that stood."""
    counter: list[float] | None
    is_last: bool
    ran_out: NotRequired[bool]
    """The talks ended after it, at a deadline that the view did not give."""


class Deal(TypedDict):
    number: int
    horizon: int | None
    step: int
    replies: list[Reply]
    sent: Reply | None
    """Our latest offer, until its reply is seen."""


class Sample(TypedDict):
    points: str
    """Points of the unit cube, as little-endian 16-bit fractions in base 64."""
    scores: list[float]
    """Their log-likelihoods when they were drawn."""


class End(NamedTuple):
    """The latest round that talks with no stated deadline have reached, and the chance that they stop there."""

    round: int
    chance: float


def usual_end(deals: Sequence[Deal]) -> End:
    """Counted apart from the hypotheses, whose deadline also sets their pace and so is slow to move."""
    replies = [reply for deal in deals if deal["horizon"] is None for reply in deal["replies"]]
    round = max((reply["round"] for reply in replies), default=0)
    last = Counter("ran_out" if r.get("ran_out") else r["kind"] for r in replies if r["round"] == round)
    # One walk-away may have been about the offer.
    ended = last["ran_out"] + max(0, last["walk"] - 1)
    return End(round, ended / (ended + last["offer"] + 0.25))


class Evidence:
    """Replies as arrays. `held` is how near to its ideal it keeps each issue; `said`, the chance that each is top."""

    def __init__(self, deals: Sequence[Deal], prior: Prior, shapes: Floats, said: Floats | None) -> None:
        self.prior, scales = prior, prior.scales
        rows = [(age, deal, reply) for age, deal in enumerate(reversed(deals)) for reply in deal["replies"]]
        replies = [reply for _, _, reply in rows]
        nothing = [0.0] * len(scales.each)

        def column(values: Sequence[object]) -> Floats:
            return np.array(values, np.float32)

        def features(offers: Sequence[list[float] | None]) -> Floats:
            return scales.features(column([offer or nothing for offer in offers]).reshape(-1, len(nothing)))

        self.said = None if said is None else np.log(said)
        self.ours, self.theirs = features([r["to"] for r in replies]), features([r["counter"] for r in replies])
        # Deals repeat the same few rounds, so what depends on time alone is computed once for each.
        times = column([(r["round"], deal["horizon"] or 0, deal["step"]) for _, deal, r in rows]).reshape(-1, 3)
        distinct, self.time = np.unique(times, axis=0, return_inverse=True)
        self.round, self.horizon, self.step = distinct.T
        self.is_last = column([r["is_last"] for r in replies])
        self.answers = column([r["to"] is not None for r in replies])
        self.accepted = column([r["kind"] == "accept" for r in replies])
        self.unseen = column([r["kind"] == "unseen" for r in replies])
        self.ended = column([r["kind"] == "walk" or r.get("ran_out", False) for r in replies])

        ages, index = column([age for age, _, _ in rows]), np.arange(len(rows))
        self.offset = 100 * ages
        same_deal = ages[:, None] == ages
        self.earlier = (same_deal & (index[:, None] <= index)).astype(np.float32)
        self.previous = np.where(same_deal[index - 1, index], np.maximum(0, index - 1), index)
        answered = self.earlier * self.answers[:, None]
        self.first = np.where(answered.any(0), answered.argmax(0), index) if rows else index
        self.follows = self.answers * self.answers[self.previous]

        self.weights = _FORGETTING**ages
        repeats = Counter(repr((r["round"], r["counter"])) for r in replies)
        novelty = column([bool(r["counter"]) * repeats[repr((r["round"], r["counter"]))] ** -0.8 for r in replies])
        self.counter_weights = _COUNTER_WEIGHT * self.weights * novelty
        self.by_issue = (scales.issue_of_knot == np.arange(len(scales.each))[:, None]).astype(np.float32)
        openings = self.counter_weights * (self.previous == index)
        self.asked = (self.by_issue * (self.theirs @ openings / (openings.sum() + 0.1))).T
        theirs, ours = (self.by_issue * shapes) @ self.theirs, (self.by_issue * shapes) @ self.ours * self.answers
        self.held, self.spread = self._held(theirs, ours), self._spread(theirs)

    def _spread(self, theirs: Floats) -> Floats:
        """The variance of each issue in its counter-offers, as a share of the largest."""
        shares = self.counter_weights / (self.counter_weights.sum() + 1e-6)
        variances = (theirs - (theirs @ shares)[:, None]) ** 2 @ shares + 0.002
        return np.asarray(variances / variances.max(), np.float32)

    def _held(self, theirs: Floats, ours: Floats) -> Floats:
        """How much more of each issue it takes back than of the others, of what our offers had left it short of."""
        regained, short = np.maximum(0, theirs - ours), 1 - ours
        usual = regained.sum(0) / (short.sum(0) + 1e-6)
        held = (regained - usual * short) @ self.counter_weights / (short @ self.counter_weights + 1)
        return np.asarray(held - held.mean(), np.float32)

    def log_likelihood(self, points: Floats) -> Floats:
        """For each point of the unit cube, up to a constant."""
        guess = Hypotheses(points, self.prior)
        worth = guess.utility @ self.ours
        progress = guess.progress(guess.by_time(self.round, self.horizon)[:, self.time], self._conceded(guess))
        standing = progress + guess.trait["lags"] * (progress[:, self.previous] - progress)
        accepts = guess.accepts(worth, standing, self.is_last) * self.answers
        in_time = 1 - np.float32(0.98) * guess.has_left(self.round + self.step, self.horizon)
        stays = guess.bears(worth + (1 - self.answers)) * in_time[:, self.time]
        # In the last round a walk-away and a counter-offer are the same refusal.
        refusal = np.maximum(self.is_last, self.ended + stays * (1 - 2 * self.ended)) * (1 - self.accepted)
        chance = refusal + accepts * (self.accepted - refusal)
        if self.unseen.any():
            chance = np.where(self.unseen, 1.1 - (1 - accepts) * stays, chance)
        total = np.log(LAPSE + chance) @ self.weights

        # The distance from the surface of equal utility, so that weights gain nothing by avoiding the issues that move.
        scatter, norm = guess.trait["scatter"], np.sqrt(guess.weights**2 @ self.spread)[:, None]
        miss = (guess.utility @ self.theirs - guess.demand(progress)) / (2 * norm * scatter)
        total -= 2.5 * (np.log(1 + miss * miss) @ self.counter_weights)
        total -= np.log(scatter[:, 0]) * self.counter_weights.sum()
        return total + self._plausibility(guess)  # type: ignore[no-any-return]

    def _conceded(self, guess: Hypotheses) -> Floats:
        given = guess.yardstick @ self.ours
        latest = (given - given[:, self.first]) * self.answers
        most = np.maximum.accumulate(latest + self.offset, 1) - self.offset
        steps = (np.maximum(0, given - given[:, self.previous]) * self.follows) @ self.earlier
        return guess.conceded(latest, most, steps)

    def _plausibility(self, guess: Hypotheses) -> Floats:
        """Negotiators ask for what they like, start high, give way last on what matters most, and want a deal."""
        total = 4 * np.minimum(0.5, guess.shapes @ self.asked).sum(1) + _HOLDING * (guess.weights @ self.held)
        total -= np.minimum(1, 8 * np.maximum(0, np.abs(guess.limit[:, 0] - 0.45) - 0.15))
        total -= np.minimum(2, 4 * (1 - guess.first_threshold[:, 0]))
        total -= np.maximum(0, guess.trait["exponent"][:, 0] - 5) / 2
        return total if self.said is None else total + self.said[guess.weights.argmax(1)]  # type: ignore[no-any-return]


def points_of(sample: Sample) -> Floats:
    levels = np.frombuffer(b64decode(sample["points"]), "<u2").reshape(len(sample["scores"]), -1)
    return (levels.astype(np.float32) + 0.5) / _LEVELS


def first_sample(prior: Prior) -> Sample:
    """For an opponent that has not replied yet."""
    rng = np.random.default_rng(0)
    points = rng.random((8 * SIZE, prior.dimensions), np.float32)
    scores = Evidence([], prior, np.zeros(len(prior.ours)), None).log_likelihood(points)
    kept = np.argsort(-(scores + rng.gumbel(size=len(scores))))[:SIZE]
    return _packed(points[kept], scores[kept])


def resampled(sample: Sample, evidence: Evidence, seed: int) -> Sample:
    """The sample after the evidence has changed in any way. A surprise gets more moves."""
    rng, points = np.random.default_rng(seed), points_of(sample)
    scores = evidence.log_likelihood(points)
    news, trust = scores - np.array(sample["scores"]), 1.0
    # Resampling in full after a surprise would leave a few points, from which the moves could not spread again.
    while (weights := np.exp(trust * (news - news.max()))).sum() ** 2 < _LEAST_EFFECTIVE * SIZE * (weights**2).sum():
        trust *= 0.8
    kept = np.searchsorted(np.cumsum(weights), (np.arange(SIZE) + rng.random()) / SIZE * weights.sum() * (1 - 1e-9))
    points, scores = points[kept], scores[kept]
    surprise = min(1, float(news.std()) / 2)
    for _ in range(round(_FEWEST_SWEEPS + surprise * (_MOST_SWEEPS - _FEWEST_SWEEPS))):
        proposed = _proposed(points, rng)
        fits = evidence.log_likelihood(proposed)
        taken = fits - scores > -rng.exponential(size=SIZE)
        points[taken], scores[taken] = proposed[taken], fits[taken]
    order = rng.permutation(SIZE)
    return _packed(points[order], scores[order])


def _proposed(points: Floats, rng: np.random.Generator) -> Floats:
    """Differential evolution (ter Braak, 2006) on a few coordinates or on many, or a fresh draw of one or two."""
    size, dimensions = points.shape
    how, share, length = rng.random((3, size, 1), np.float32)
    draws, fresh = rng.random((2, size, dimensions), np.float32)
    count = np.where(how < 0.3, 0.6, 2 * (dimensions / 2) ** share)
    moved = draws < count / dimensions
    moved[np.arange(size), rng.integers(dimensions, size=size)] = True
    difference = points[rng.permutation(size)] - points[rng.permutation(size)] + 0.02 * (fresh - 0.5)
    stride = np.where(how < 0.3, fresh, difference * (1.7 / np.sqrt(count)) * 0.15**length)
    proposed: Floats = (points + moved * stride).astype(np.float32)
    return proposed - np.floor(proposed)


def _packed(points: Floats, scores: Floats) -> Sample:
    levels = np.minimum(points * _LEVELS, _LEVELS - 1).astype("<u2")
    return Sample(points=b64encode(levels.tobytes()).decode(), scores=np.round(scores.astype(float), 2).tolist())
