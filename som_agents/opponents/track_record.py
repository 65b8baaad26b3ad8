"""Weights from a track record: Bayes' rule, with a little weight handed back to all after each action.

That is "fixed share": no hypothesis sinks so low that it cannot lead again soon after the opponent
changes its strategy. Each competes at several degrees of precision, so the record also says how far
to trust it. One that gave no forecast keeps its weight.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
TrackRecord = Mapping[str, list[float]]
"""For each hypothesis, its weight at each degree of precision. A newcomer has its prior at each."""

_MOST_IDLE = 64


def weights_of(record: TrackRecord, priors: Mapping[str, float], degrees: int) -> Floats:
    """One row for each of these hypotheses, not yet scaled to add up to 1."""
    return np.array([record.get(name) or [prior] * degrees for name, prior in priors.items()], dtype=float)


def scored(record: TrackRecord, priors: Mapping[str, float], likelihoods: Floats, share: float) -> TrackRecord:
    """The record after an action to which these hypotheses gave these chances."""
    before = weights_of(record, priors, likelihoods.shape[1])
    posterior = before * (likelihoods + 1e-12)
    prior = np.array(list(priors.values()))[:, None] / (sum(priors.values()) * likelihoods.shape[1])
    after = before.sum() * ((1 - share) * posterior / posterior.sum() + share * prior)
    idle = sorted(record.keys() - priors.keys(), key=lambda name: (-sum(record[name]), name))[:_MOST_IDLE]
    return {name: record[name] for name in idle} | dict(zip(priors, after.tolist(), strict=True))
