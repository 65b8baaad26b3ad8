"""Keeps a sample of hypotheses in step with the evidence, by resampling and moving it (Gilks and Berzuini, 2001)."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import TypedDict

import numpy as np

from som_agents.opponents.negotiators.scales import Floats

SIZE = 160
_FEWEST_SWEEPS, _MOST_SWEEPS = 10, 40
_LEAST_EFFECTIVE = 0.3
_LEVELS = 2**16

Score = Callable[[Floats], Floats]
"""The log-likelihood of each point of the unit cube."""


class Sample(TypedDict):
    points: str
    """Points of the unit cube, as little-endian 16-bit fractions in base 64."""
    scores: list[float]
    """Their log-likelihoods when they were drawn."""


def points_of(sample: Sample) -> Floats:
    levels = np.frombuffer(b64decode(sample["points"]), "<u2").reshape(len(sample["scores"]), -1)
    return (levels.astype(np.float32) + 0.5) / _LEVELS


def drawn(dimensions: int, score: Score) -> Sample:
    """A first sample, for evidence that is still weak."""
    rng = np.random.default_rng(0)
    points = rng.random((8 * SIZE, dimensions), np.float32)
    scores = score(points)
    kept = np.argsort(-(scores + rng.gumbel(size=len(scores))))[:SIZE]
    return _packed(points[kept], scores[kept])


def updated(sample: Sample, score: Score, seed: int) -> Sample:
    """The sample after the evidence has changed in any way. A surprise gets more moves."""
    rng, points = np.random.default_rng(seed), points_of(sample)
    scores = score(points)
    news, trust = scores - np.array(sample["scores"]), 1.0
    # Resampling in full after a surprise would leave a few points, from which the moves could not spread again.
    while (weights := np.exp(trust * (news - news.max()))).sum() ** 2 < _LEAST_EFFECTIVE * SIZE * (weights**2).sum():
        trust *= 0.8
    kept = np.searchsorted(np.cumsum(weights), (np.arange(SIZE) + rng.random()) / SIZE * weights.sum() * (1 - 1e-9))
    points, scores = points[kept], scores[kept]
    surprise = min(1, float(news.std()) / 2)
    for _ in range(round(_FEWEST_SWEEPS + surprise * (_MOST_SWEEPS - _FEWEST_SWEEPS))):
        proposed = _proposed(points, rng)
        fits = score(proposed)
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
