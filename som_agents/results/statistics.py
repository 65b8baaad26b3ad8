"""Intervals and paired tests. One value is a whole unit (a game, a chain or a block of rounds), never one round."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import Any

ALPHA = 0.05
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)

_MOST_FOR_EXACT_TEST = 12
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_POWER = 0.8
_MOST_PAIRS = 100_000


def by_unit(values: Iterable[tuple[int, float | None]], *, pooled: bool = False) -> dict[int, float]:
    """One value for each unit: the mean of its defined values.

    If `pooled`, every value weighs the same, whatever the size of its unit. The units then get their jackknife
    pseudo-values, whose mean is that of all values, and whose spread allows for any dependence within a unit.
    """
    groups = defaultdict(list)
    for unit, value in values:
        if value is not None:
            groups[unit].append(value)
    if not pooled or len(set(map(len, groups.values()))) < 2:
        return {unit: fmean(group) for unit, group in groups.items()}
    total, size = math.fsum(map(math.fsum, groups.values())), sum(map(len, groups.values()))
    without = {unit: (total - math.fsum(group)) / (size - len(group)) for unit, group in groups.items()}
    centre = fmean(without.values())
    return {unit: total / size + (len(groups) - 1) * (centre - mean) for unit, mean in without.items()}


def estimate(
    values: Sequence[tuple[int, float | None]], bounds: Bounds = UNBOUNDED, *, pooled: bool = False
) -> dict[str, Any]:
    """The mean of values given by unit, with its interval."""
    means = list(by_unit(values, pooled=pooled).values())
    low, high = interval(means, bounds) if means else (None, None)
    left_out = sum(value is None for _, value in values)
    return {"mean": fmean(means) if means else None, "low": low, "high": high, "n": len(means), "left_out": left_out}


def interval(values: Sequence[float], bounds: Bounds = UNBOUNDED) -> tuple[float | None, float | None]:
    """A 95% interval for the mean. An end is None where the values cannot place it."""
    n, mean, (floor, ceiling) = len(values), fmean(values), bounds
    if math.isfinite(ceiling - floor) and ceiling > floor and all(value in bounds for value in values):
        low, high = (floor + end * (ceiling - floor) for end in _wilson((mean - floor) / (ceiling - floor), n))
    elif _stdev(values):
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

    n, mean, sd = len(values), fmean(values), _stdev(values)
    t, error = float(stdtrit(n - 1, 1 - ALPHA / 2)), sd / math.sqrt(n)
    stretch = fmean(((value - mean) / sd) ** 3 for value in values) * (1 + 2 * _Z**2) / (6 * math.sqrt(n))
    return mean - (t - min(0, stretch)) * error, mean + (t + max(0, stretch)) * error


def _stdev(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1) if len(set(values)) > 1 else 0


def paired_p_value(differences: Sequence[float]) -> float:
    """Two-sided, by the paired t-test. On a few lumpy values that errs too often, so an exact test has a veto."""
    from scipy.stats import t

    n, changed = len(differences), [d for d in differences if abs(d) > 1e-12]
    if n < 2 or not changed:
        return 1.0
    error = _stdev(differences) / math.sqrt(n)
    p = max(2 * float(t.sf(abs(fmean(differences)) / error, n - 1)) if error else 0.0, _least_p_value(len(changed)))
    return exact if p < ALPHA and (exact := _sign_flip_p_value(changed)) >= ALPHA else p


def _least_p_value(pairs: int) -> float:
    """The clearest result has the same difference in every pair, and the t-test would give it a p-value of 0.

    Two draws from one distribution differ by a given amount at most a quarter of the time. That bounds the chance of
    such a result, and no noisier one may get a lower p-value.
    """
    return 0.25 ** (pairs - 1)


def _sign_flip_p_value(changed: Sequence[float]) -> float:
    """Exact, or 0 where the pairs are too many to need it."""
    from scipy.stats import binomtest, permutation_test

    if len({round(abs(d), 12) for d in changed}) == 1:
        return float(binomtest(sum(d > 0 for d in changed), len(changed)).pvalue)
    if len(changed) > _MOST_FOR_EXACT_TEST:
        return 0.0
    return float(permutation_test([changed], lambda d, axis: d.sum(axis), permutation_type="samples").pvalue)


def fewest_pairs(comparisons: int) -> int:
    """With fewer pairs, not even the clearest difference is supported among this many comparisons."""
    return next(n for n in range(1, 99) if 2 * 0.5**n < ALPHA and comparisons * _least_p_value(n) < ALPHA)


def pairs_needed(differences: Sequence[float], comparisons: int) -> int | None:
    """The pairs in all that would support a difference of this size and spread four times in five, or None."""
    from scipy.special import stdtrit

    gap, spread = abs(fmean(differences)), _stdev(differences)
    if gap < 1e-12:
        return None

    def suffices(n: int) -> bool:
        quantiles = stdtrit(n - 1, 1 - ALPHA / comparisons / 2) + stdtrit(n - 1, _POWER)
        return bool(gap * math.sqrt(n) >= spread * quantiles)

    # Tied pairs tell the exact test nothing.
    untied = fmean(abs(d) > 1e-12 for d in differences)
    counts = range(max(len(differences) + 1, math.ceil(fewest_pairs(comparisons) / untied)), _MOST_PAIRS + 1)
    place = bisect_left(counts, True, key=suffices)
    return counts[place] if place < len(counts) else None


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected for their number, so that any false finding has at most a 5% chance."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = highest
    return corrected
