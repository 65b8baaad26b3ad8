"""From a step's entropy to its number of branches (Equations 21 and 22)."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from som_agents.core.errors import BadInput

QUANTILES = (0.75, 0.9)
"""Models differ tenfold in their entropies, so by default a quarter of the steps branch, whatever the model."""
ENTROPIES_TO_FIT, ENTROPIES_KEPT = 7, 200


@dataclass(frozen=True)
class Thresholds:
    """Fixed thresholds in nats. With `quantiles`, they give way to those of the model's own entropies."""

    fixed: Sequence[float]
    quantiles: Sequence[float] = ()

    def __post_init__(self) -> None:
        for name, values in (("thresholds", self.fixed), ("quantiles", self.quantiles)):
            if any(low >= high for low, high in pairwise(values)):
                raise BadInput(f"entropy-cot needs {name} that rise, not {list(values)}.")

    def given(self, seen: Sequence[float]) -> list[float]:
        if not self.quantiles or not seen or (self.fixed and len(seen) < ENTROPIES_TO_FIT):
            return list(self.fixed)
        # Just above each quantile, so that a model that is always equally sure never branches.
        quantiles = np.quantile(seen, self.quantiles, method="weibull")
        return [math.nextafter(value, math.inf) for value in quantiles.tolist()]


def branches(entropy: float, thresholds: Sequence[float]) -> int:
    """One, and one more for each threshold reached. The top bin is open."""
    return 1 + bisect_right(thresholds, entropy)
