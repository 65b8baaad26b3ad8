"""Weights from a track record: Bayes' rule, with a little weight handed back to all after each action.

That is "fixed share": no forecaster sinks so low that it cannot lead again soon after the rival
changes its strategy. Each forecaster competes at several degrees of precision, so the record also
says how far to trust it. One that gave no forecast keeps its weight.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
TrackRecord = Mapping[str, list[float]]
"""For each forecaster, its weight at each degree of precision. A newcomer has its prior at each."""

# A forecaster that knows the rules would otherwise count for no more than one of twenty variations on the history.
_PRIORS = {"level": 4.0, "som": 4.0}
_MOST_FORECASTERS = 64


def weights_of(record: TrackRecord, names: Sequence[str], degrees: int) -> Floats:
    """One row for each of these forecasters, not yet scaled to add up to 1."""
    return np.array([record.get(name) or [_prior(name)] * degrees for name in names])


def scored(
    record: TrackRecord, names: Sequence[str], likelihoods: Floats, share: float = 0.03
) -> dict[str, list[float]]:
    """The record after an action to which these forecasters gave these chances."""
    before = weights_of(record, names, likelihoods.shape[1])
    posterior = before * (likelihoods + 1e-12)
    prior = weights_of({}, names, likelihoods.shape[1])
    after = before.sum() * ((1 - share) * posterior / posterior.sum() + share * prior / prior.sum())
    idle = [(name, row) for name, row in record.items() if name not in names]
    return dict([*idle, *zip(names, after.tolist(), strict=True)][-_MOST_FORECASTERS:])


def _prior(name: str) -> float:
    return _PRIORS.get(name.partition("-")[0], 1.0)
