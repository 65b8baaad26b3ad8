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
"""For each forecaster, its weight at each degree of precision. A newcomer has 1 at each."""

_MOST_FORECASTERS = 64


def weights_of(record: TrackRecord, names: Sequence[str], degrees: int) -> Floats:
    """One row for each of these forecasters, not yet scaled to add up to 1."""
    return np.array([record.get(name) or [1.0] * degrees for name in names])


def scored(
    record: TrackRecord, names: Sequence[str], likelihoods: Floats, share: float = 0.03
) -> dict[str, list[float]]:
    """The record after an action to which these forecasters gave these chances."""
    before = weights_of(record, names, likelihoods.shape[1])
    posterior = before * (likelihoods + 1e-12)
    after = before.sum() * ((1 - share) * posterior / posterior.sum() + share / before.size)
    idle = [(name, row) for name, row in record.items() if name not in names]
    return dict([*idle, *zip(names, after.tolist(), strict=True)][-_MOST_FORECASTERS:])
