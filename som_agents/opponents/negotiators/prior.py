"""What is expected of a negotiator before it has moved, as a map from the unit cube to its traits and its utility.

Each coordinate is uniform, so each entry here is the inverse of a trait's distribution function. Levels of utility run
from 0, the opponent's worst offer, to 1, its best.
"""

import numpy as np

from som_agents.opponents.negotiators.scales import KNOTS, Floats, Scales

SHORTEST, LONGEST = 3, 60
"""The range of the last round, where the view does not give it."""

_OPPOSED = 0.88
"""The chance that it wants the opposite of what we want on an issue."""
_STEPS = 2048
_U = (np.arange(_STEPS) + 0.5) / _STEPS


def _between(low: float, high: float, share: Floats = _U) -> Floats:
    """From `low` to `high`, evenly on a log scale."""
    return np.asarray(low * (high / low) ** share)


def _rarely(chance: float) -> Floats:
    """Above 0 with this chance, and then evenly up to 1."""
    return np.asarray(np.maximum(0, (_U - 1) / chance + 1))


def _shapes() -> Floats:
    """Values along a rising issue: straight or bent, and now and then with a peak inside."""
    grid, share = np.linspace(0, 1, KNOTS), _U[:, None] / 0.94
    bent = grid ** np.exp(3.2 * (share - np.clip(share, 0.35, 0.65)))
    distance = np.abs(grid - (share - 1) * 0.94 / 0.06)
    peaked = (distance.max(1, keepdims=True) - distance) / np.ptp(distance, axis=1, keepdims=True)
    return np.where(share <= 1, bent, peaked).astype(np.float32)


# Traits under one name share a coordinate.
_TRAITS: list[dict[str, Floats]] = [
    {"bends": 1.0 * (_U > 0.6)},
    {"opening": np.minimum(1, 0.3 + 1.45 * _U)},
    {"closing": 0.05 + 1.15 * _U},
    {"exponent": _between(0.2, 12)},
    {"head_start": np.clip(3 * _U - 1.3, 0, 1)},
    {"own_horizon": _between(SHORTEST, LONGEST, _U**1.7), "haste": 1 - 0.65 * _rarely(0.12)},
    {"quits": _U},
    {"timed": np.clip((0.8 - _U) / 0.12, 0, 1), "mirrors": np.floor(_U + 0.36)},
    {"reciprocity": _between(0.25, 2)},
    {"by_worth": 1.0 * (_U < 0.7), "by_cost": 1.0 * (abs(_U - 0.775) < 0.075), "by_distance": 1.0 * (_U > 0.85)},
    {"by_latest": 1.0 * (_U < 0.4), "by_best": 1.0 * (abs(_U - 0.55) < 0.15), "by_steps": 1.0 * (_U > 0.7)},
    {"bluffs": 1.0 * (_U > 0.7)},
    {"early_bluff": np.clip(1.8 * _U - 0.4, 0, 1)},
    {"late_bluff": np.maximum(0, _U - 0.2)},
    {"slack": 0.07 * _U**2 - 0.005},
    {"caves": 0.7 * _rarely(0.2)},
    {"lags": 1.0 * (_U > 0.88)},
    {"wobble": _between(0.004, 0.08, _U**1.5)},
    {"scatter": _between(0.02, 0.4)},
    {"insult": 0.7 * _rarely(0.1) - 0.1},
    {"temper": np.minimum(0.97, 0.1 + 1.2 * _U)},
    {"impatience": 0.002 + 0.3 * _rarely(0.12) ** 2},
]
_NAMES = [name for group in _TRAITS for name in group]
_COORDINATES = np.array([index for index, group in enumerate(_TRAITS) for _ in group])
_TABLE = np.array([values for group in _TRAITS for values in group.values()], np.float32)
_WEIGHTS = ((0.02 - np.log1p(-_U)) ** 0.7).astype(np.float32)
_SHAPES = _shapes()


class Prior:
    """For one set of issues. `ours` is what each knot is worth to us, or all 0 if that is unknown."""

    def __init__(self, scales: Scales, ours: Floats) -> None:
        self.scales, self.ours = scales, ours.astype(np.float32)
        self.liked = scales.rescaled(ours).astype(np.float32)
        widths = [3 if scale.ordered else 2 + scale.knots for scale in scales.each]
        self.dimensions = len(_TRAITS) + sum(widths)
        self._starts = len(_TRAITS) + np.cumsum([0, *widths[:-1]])
        self._open = np.array([1 if scale.span else 1e-6 for scale in scales.each], np.float32)

    def traits(self, cube: Floats) -> dict[str, Floats]:
        """A column for each trait."""
        picked = np.take_along_axis(_TABLE, _steps(cube.T[_COORDINATES]), 1)
        return dict(zip(_NAMES, picked[:, :, None], strict=True))

    def weights(self, cube: Floats) -> Floats:
        raw: Floats = _WEIGHTS[_steps(cube[:, self._starts])] * self._open
        return np.asarray(raw / raw.sum(1, keepdims=True))

    def shapes(self, cube: Floats, bends: Floats) -> Floats:
        """The value of each knot within its issue, from 0 to 1."""
        shapes = np.empty((len(cube), len(self.liked)), np.float32)
        for scale, part, start in zip(self.scales.each, self.scales.slices, self._starts + 1, strict=True):
            liked = self.liked[part]
            if scale.ordered:
                rises = cube[:, start, None] < 0.5 + (_OPPOSED - 0.5) * float(liked[0] - liked[-1])
                rising = _SHAPES[_steps(np.where(bends[:, 0], cube[:, start + 1], 0.5))]
                shapes[:, part] = np.where(rises, rising, rising[:, ::-1])
            else:
                # Often about the reverse of our own order, and otherwise anything.
                opposed, own = np.clip(2.5 * cube[:, start] - 0.9, 0, 0.8), cube.T[start + 1 : start + 1 + scale.knots]
                values = np.ascontiguousarray(opposed * (1 - liked[:, None]) + (1 - opposed) * own)
                shapes[:, part] = ((values - values.min(0)) / (np.ptp(values, axis=0) + 1e-6)).T
        return shapes


def _steps(shares: Floats) -> Floats:
    return np.asarray(np.minimum(shares * _STEPS, _STEPS - 1).astype(np.intp))
