"""How an action responds to a lasting change in an input, estimated and tested apart from any forecast.

The action's change is regressed on the input's changes over four periods, the gap between their levels, the action's
own earlier values and other inputs: an error-correction model. Series that wander, or seldom move, fool the usual
F test, so the input must also beat copies of itself that are shifted in time.
"""

from dataclasses import dataclass

import numpy as np

from som_agents.opponents.learned import regression
from som_agents.opponents.learned.history import Column, Floats, Indices

# This nominal level keeps false reactions under 5% on random walks, over all the tests that are tried.
_LEVEL, _SHIFTS, _SHIFTS_AHEAD, _NEAREST_SHIFT = 0.002, 100, 0.04, 5
_LAGS, FEWEST_ROWS, _DRAWS, _LEAST_T = slice(3, 7), 14, 200, 2.2


@dataclass(frozen=True)
class Evidence:
    """Rows in their order in time."""

    action: Floats
    own: Floats
    """The action one to three periods back."""
    lags: Floats
    """The input now and one to three periods back. A lag that cannot act is constant."""
    controls: Floats
    series: Indices
    """Rows with the same number share a level."""


@dataclass(frozen=True)
class Response:
    """To one more unit of the input, for each period from the first."""

    change: Floats
    """0 unless the test finds a reaction."""
    margin: Floats
    """Of the 95% interval. With no reaction, the largest one at any one lag that the log could have missed."""


def path(own: Floats, lags: Floats, periods: int, echo: float = 0) -> Floats:
    """The response to a step, from the slopes along the last axis. The share `echo` of it comes back as input."""
    found = [np.zeros(own.shape[:-1])] * 3
    for period in range(periods):
        earlier = np.stack(found[:-4:-1], axis=-1)
        found.append(
            ((own + echo * lags[..., 1:]) * earlier).sum(axis=-1) + (1 - echo) * lags[..., : period + 1].sum(axis=-1)
        )
    return np.stack(found[3:], axis=-1)


def response(evidence: Evidence, periods: int, echo: float = 0, tests: int = 1) -> Response:
    """`tests` counts the tests of which any one would be called a reaction."""
    table = np.column_stack([evidence.action, evidence.own, evidence.lags, evidence.controls])
    for rows in (evidence.series == number for number in np.unique(evidence.series)):
        standard, _, scales = regression.standardised(table[rows])
        # Products of different sizes count alike.
        table[rows] = standard * np.nan_to_num(scales, posinf=0) / np.nan_to_num(scales[0], posinf=1)
    sizes = np.abs(table).max(axis=0) + 1e-300
    action, core, controls = table[:, 0], (table / sizes)[:, 1:8], (table / sizes)[:, 8:]
    if not core[:, _LAGS].any():
        return Response(np.zeros(periods), np.full(periods, np.inf))
    # The test's controls are chosen on changes, as one that merely wanders alike would lend the input its fit.
    changes = (regression.residuals(np.diff(core[:, _LAGS], axis=0), np.diff(x, axis=0)) for x in (controls, action))
    useful = regression.chosen_terms(next(changes), next(changes), 3)
    table, moved = np.column_stack([core, controls[:, useful]]), evidence.action != evidence.own[:, 0]
    if moved.mean() < 0.6 and len({*evidence.action}) > 2:
        # A price that seldom moves shows what it follows when it does.
        tried = [(table[moved], action[moved]) if moved.sum() >= FEWEST_ROWS else (table, action)]
    else:
        # Outliers, such as promotions that the log does not mark, would hide a reaction.
        tried = [(table, action), (table, regression.robust_line(np.delete(table, _LAGS, axis=1), action)[2])]
    # The estimate also allows for slow inputs, such as a cost, that show only in levels.
    slow = regression.chosen_terms(regression.residuals(core, controls), regression.residuals(core, action), -2)
    table = np.column_stack([core, controls[:, sorted({*useful, *slow})]])
    if len(tried) > 1 and len({*evidence.action}) > 2:
        action = regression.robust_line(table, action)[2]

    def estimated(kept: Column) -> tuple[Floats, Floats, Floats]:
        """With these columns: the response, its margin, and the t values of the first seven."""
        design = table * kept
        inverse = np.linalg.pinv(design.T @ design, rcond=1e-11, hermitian=True)
        slopes = inverse @ design.T @ action
        covariance = inverse[:7, :7] * ((action - design @ slopes) ** 2).sum() / max(len(action) - kept.sum() - 1, 1)
        draws = np.random.default_rng(0).multivariate_normal(slopes[:7], covariance, _DRAWS, check_valid="ignore")
        draws = np.vstack([slopes[:7], draws]) * kept[:7] * design[:, :7].any(axis=0) / sizes[1:8]
        paths = path(draws[:, :3].clip(-2, 2), draws[:, _LAGS], periods, echo)
        strengths = np.abs(slopes[:7]) / np.sqrt(np.abs(np.diag(covariance)) + 1e-24)
        strengths[3] *= 0.7  # A reaction within the same period is the least plausible.
        return paths[0], np.quantile(np.abs(paths - paths[0]), 0.95, axis=0), np.where(kept[:7], strengths, np.inf)

    places = np.arange(table.shape[1])
    if not any(_is_significant(*each, _LEVEL / tests) for each in tried):
        singles = (estimated((places < 3) | (places > 6) | (places == lag)) for lag in range(3, 7))
        return Response(np.zeros(periods), np.max([np.abs(found) + margin for found, margin, _ in singles], axis=0))
    change, margin, strengths = estimated(kept := places >= 0)
    # A lag that adds nothing only adds noise to the estimate.
    while strengths.min() < _LEAST_T and (kept[_LAGS].sum() > 1 or strengths.argmin() < 3):
        kept[strengths.argmin()] = False
        change, _, strengths = estimated(kept)
    return Response(change, margin)


def _is_significant(table: Floats, action: Floats, level: float) -> bool:
    """By the F test of all lags or of the best one, and against the same for shifted copies of the input."""
    from scipy.special import fdtrc

    others, lags, size = np.delete(table, _LAGS, axis=1), table[:, _LAGS], len(action)
    shifts = [0, *np.unique(np.linspace(_NEAREST_SHIFT, size - _NEAREST_SHIFT, _SHIFTS).astype(int))]
    left = regression.residuals(others, np.column_stack([action, *(np.roll(lags, shift, axis=0) for shift in shifts)]))
    inputs, action = left[:, 1:].reshape(size, -1, 4).swapaxes(0, 1), left[:, 0]
    products, grams = action @ inputs, inputs.swapaxes(1, 2) @ inputs + 1e-9 * np.eye(4)
    together = (np.linalg.solve(grams, products[..., None])[..., 0] * products).sum(axis=1)
    alone, count = (products**2 / np.diagonal(grams, 0, 1, 2)).max(axis=1), lags.any(axis=0).sum()

    def chance(explained: Floats, terms: int) -> Floats:
        free = max(size - others.any(axis=0).sum() - terms - 1, 1)
        return np.asarray(fdtrc(terms, free, explained / terms * free / np.maximum(action @ action - explained, 1e-12)))

    real, *copies = np.minimum(chance(together, count), count * chance(alone, 1))
    return bool(real < level and (np.array(copies) <= real).mean() <= _SHIFTS_AHEAD)
