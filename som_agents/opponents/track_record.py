"""Weights from a track record: Bayes' rule, with a little weight handed back to all after each action.

That is "fixed share": no hypothesis sinks so low that it cannot lead again soon after the opponent
changes its strategy. Each competes at several degrees of precision, so the record also says how far
to trust it. One that gave no forecast keeps its weight.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
TrackRecord = Mapping[str, list[float]]
"""For each hypothesis, its weight at each degree of precision. A newcomer has its prior at each."""

_MOST_IDLE = 64


def weights_of(record: TrackRecord, priors: Mapping[str, float], degrees: int) -> Floats:
    """One row for each of these hypotheses, not yet scaled to add up to 1."""
    return np.array([record.get(name) or [prior] * degrees for name, prior in priors.items()], dtype=float)


def reweighed(weights: Floats, likelihoods: Floats, priors: Floats, share: float) -> Floats:
    """The weights after one action, along the last axis, with the same sum as before.

    Other axes may hold many actors at once. A likelihood of NaN stands for no forecast. For a loss, pass exp(-loss).
    """
    spoke = ~np.isnan(likelihoods)
    posterior, prior = np.where(spoke, weights * (likelihoods + 1e-12), 0), spoke * priors
    at_stake, evidence, total = (part.sum(-1, keepdims=True) for part in (spoke * weights, posterior, prior))
    with np.errstate(invalid="ignore"):  # Where none spoke.
        return np.where(spoke, at_stake * ((1 - share) * posterior / evidence + share * prior / total), weights)


def scored(record: TrackRecord, priors: Mapping[str, float], likelihoods: Floats, share: float) -> TrackRecord:
    """The record after an action to which these hypotheses gave these chances."""
    degrees = likelihoods.shape[1]
    before, start = weights_of(record, priors, degrees), np.repeat(list(priors.values()), degrees)
    after: Any = reweighed(before.ravel(), likelihoods.ravel(), start, share).reshape(before.shape)
    idle = sorted(record.keys() - priors.keys(), key=lambda name: (-sum(record[name]), name))[:_MOST_IDLE]
    return {name: record[name] for name in idle} | dict(zip(priors, after.tolist(), strict=True))
