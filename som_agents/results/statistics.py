"""Intervals and paired tests. One value is one game, or one chain of games, never one round."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

ALPHA = 0.05
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)

_MOST_FOR_EXACT_TEST = 12
_Z = 1.959963984540054


def interval(values: Sequence[float], bounds: Bounds = UNBOUNDED) -> tuple[float | None, float | None]:
    """A 95% interval for the mean. An end is None where the values cannot place it."""
    n, mean, (floor, ceiling) = len(values), fmean(values), bounds
    if math.isfinite(ceiling - floor) and ceiling > floor and all(value in bounds for value in values):
        low, high = (floor + end * (ceiling - floor) for end in _wilson((mean - floor) / (ceiling - floor), n))
    elif len(set(values)) > 1:
        low, high = _skewed_t(values)
    elif math.isfinite(ceiling - floor):
        # Equal values do not prove that there is no spread: this share of others could have been missed.
        missed = 1 - ALPHA ** (1 / n)
        low, high = mean - missed * (mean - floor), mean + missed * (ceiling - mean)
    else:
        return (mean, mean) if n > 1 else (None, None)
    return min(mean, max(floor, low)), max(mean, min(ceiling, high))


def _wilson(share: float, n: int) -> Bounds:
    centre = share + _Z**2 / (2 * n)
    spread = _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    return (centre - spread) / (1 + _Z**2 / n), (centre + spread) / (1 + _Z**2 / n)


def _skewed_t(values: Sequence[float]) -> Bounds:
    """Student's interval, stretched on the side of a long tail by Johnson's (1978) correction for skew."""
    from scipy.special import stdtrit

    n, mean, sd = len(values), fmean(values), stdev(values)
    t = float(stdtrit(n - 1, 1 - ALPHA / 2))
    stretch = fmean(((value - mean) / sd) ** 3 for value in values) * (1 + 2 * _Z**2) / (6 * math.sqrt(n))
    error = sd / math.sqrt(n)
    return mean - (t - min(0, stretch)) * error, mean + (t + max(0, stretch)) * error


def paired_p_value(differences: Sequence[float]) -> float:
    """Two-sided, by the paired t-test, checked by an exact sign-flip test where there are few pairs."""
    from scipy.special import bdtr, stdtr

    n = len(differences)
    changed = [round(abs(d), 12) for d in differences if abs(d) > 1e-12]
    if n < 2 or not changed:
        return 1.0
    if len(set(changed)) == 1:
        # Differences of one size, as between wins and losses, are far from normal: the sign test is exact.
        rarer = min(sum(d > 1e-12 for d in differences), sum(d < -1e-12 for d in differences))
        return min(1.0, 2 * float(bdtr(rarer, len(changed), 0.5)))
    t = abs(fmean(differences)) / (stdev(differences) / math.sqrt(n))
    p = 2 * float(stdtr(n - 1, -t))
    if p < ALPHA and len(changed) <= _MOST_FOR_EXACT_TEST:
        # On a few lumpy values the t-test errs too often, so the exact test has a veto.
        totals = [0.0]
        for size in changed:
            totals = [total + sign * size for total in totals for sign in (1, -1)]
        exact = fmean(abs(total) >= abs(sum(differences)) - 1e-9 for total in totals)
        return exact if exact >= ALPHA else p
    return p


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected for their number, so that any false finding has at most a 5% chance."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = highest
    return corrected
