"""Sparse and robust lines, from scikit-learn's matching pursuit and Huber regression."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from som_agents.opponents.learned.history import Floats

_MOST_TRIED, _ROWS_A_TERM = 11, 3


@contextmanager
def quietly() -> Iterator[None]:
    """Later rows judge a fit, however far it converged."""
    from sklearn import config_context

    with warnings.catch_warnings(action="ignore"), config_context(assume_finite=True, skip_parameter_validation=True):
        yield


def standardised(table: Floats) -> tuple[Floats, Floats, Floats]:
    """The table with gaps at the centre, and each column's centre and scale."""
    with warnings.catch_warnings(action="ignore"):
        centres, scales = np.nan_to_num(np.nanmean(table, axis=0)), np.nan_to_num(np.nanstd(table, axis=0))
    scales = np.where(scales > 1e-9 * np.abs(centres), scales, np.inf)
    return np.nan_to_num((table - centres) / scales), centres, scales


def chosen_terms(table: Floats, target: Floats, surcharges: Floats | float = 0.0) -> list[int]:
    """The columns that pay for themselves by the extended BIC. Of two copies the earlier is taken."""
    from sklearn.linear_model import orthogonal_mp

    table, target, (size, width) = standardised(table)[0], standardised(target[:, None])[0][:, 0], table.shape
    costs = np.full(width, np.log(size) + 2 * np.log(width + 1)) + surcharges
    if not (most := min(_MOST_TRIED, size // _ROWS_A_TERM, width)):
        return []
    with quietly():
        favoured = table * (1 - 1e-7 * np.arange(width)) / np.sqrt(size)
        chosen = np.flatnonzero(orthogonal_mp(favoured, target, n_nonzero_coefs=most))
    while len(chosen):
        inverse = np.linalg.inv(table[:, chosen].T @ table[:, chosen] + 1e-9 * np.eye(len(chosen)))
        slopes = inverse @ table[:, chosen].T @ target
        left = max(((target - table[:, chosen] @ slopes) ** 2).sum(), 1e-12 * size)
        gains = (size - len(chosen) - 1) * np.log1p(slopes**2 / np.maximum(np.diag(inverse), 1e-300) / left)
        if (gains > costs[chosen]).all():
            break
        chosen = np.delete(chosen, (gains - costs[chosen]).argmin())
    return list(chosen.tolist())


def robust_line(table: Floats, target: Floats, penalty: float = 0.0) -> tuple[float, Floats, Floats]:
    """The value at the columns' centres, the slopes, and the target with its outliers pulled in."""
    from sklearn.linear_model import HuberRegressor, ridge_regression

    (design, _, scales), level, unit = standardised(table), target.mean(), target.std() or 1.0
    with quietly(), suppress(ValueError):  # Huber's line search may fail where most rows fit exactly.
        slopes = ridge_regression(design, target - level, penalty + 1e-11, check_input=False) if design.size else scales
        misses = np.abs(target - level - design @ slopes)
        if design.size and misses.max() > max(6 * np.median(misses), 1e-7 * unit):
            fit = HuberRegressor(epsilon=1.5, alpha=penalty, max_iter=30, tol=0.01).fit(design, (target - level) / unit)
            level, slopes = level + unit * fit.intercept_, unit * fit.coef_
    misses = target - level - design @ slopes
    limit = max(2.2 * np.median(np.abs(misses)), 0.5 * np.abs(misses).mean())
    pulled_in = misses.clip(-limit, limit) / (np.abs(misses) <= limit).mean()
    return float(level), slopes / scales, target - misses + pulled_in


def sparse_line(table: Floats, target: Floats, surcharges: Floats | float = 0.0) -> tuple[list[int], float, Floats]:
    """The chosen columns, the value at their centres, and their slopes. Outliers do not sway the choice."""
    chosen = chosen_terms(table, target, surcharges)
    for _ in range(2):
        level, slopes, tamed = robust_line(table[:, (fitted := chosen)], target)
        if {*(chosen := chosen_terms(table, tamed, surcharges))} == {*fitted}:
            break
    return fitted, level, slopes
