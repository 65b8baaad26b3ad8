"""Many guesses at one opponent, each complete enough to say how it would answer any offer.

A hypothesis has an additive utility from 0 to 1, and a demand that falls from an opening level to a closing one: with
time, with our concessions, or not at all (the tactics of Faratin, Sierra and Jennings, 1998). Its counter-offers are
worth about its demand. It accepts from a threshold, which is lower than the demand if it bluffs.

Each is a point of the unit cube. Its coordinates are uniform, so each table of the prior is the inverse of a trait's
distribution function. A stored sample holds these points, so a change to the tables changes what it means.
"""

from typing import Any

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
        self.starts = len(_TRAITS) + np.cumsum([0, *widths[:-1]])
        self.open = np.array([1 if scale.span else 1e-6 for scale in scales.each], np.float32)

    def shapes(self, cube: Floats, bends: Floats) -> Floats:
        """The value of each knot within its issue, from 0 to 1."""
        shapes = np.empty((len(cube), len(self.liked)), np.float32)
        for scale, part, start in zip(self.scales.each, self.scales.slices, self.starts + 1, strict=True):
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


def _sigmoid(excess: Floats, width: Floats | float) -> Floats:
    return np.asarray((np.tanh(excess * (0.5 / width)) + 1) * 0.5)


class Hypotheses:
    """Points of the unit cube, read through the prior. Every array has a row for each of them."""

    def __init__(self, cube: Floats, prior: Prior) -> None:
        self.prior, self.scales = prior, prior.scales
        picked = np.take_along_axis(_TABLE, _steps(cube.T[_COORDINATES]), 1)
        self.trait = trait = dict[str, Floats](zip(_NAMES, picked[:, :, None], strict=True))
        weights: Floats = _WEIGHTS[_steps(cube[:, prior.starts])] * prior.open
        self.weights, self.shapes = weights / weights.sum(1, keepdims=True), prior.shapes(cube, trait["bends"])
        self.utility: Floats = self.shapes * self.weights[:, self.scales.issue_of_knot]
        self.opening, self.closing = trait["opening"], np.minimum(trait["opening"], trait["closing"])
        self.last_threshold = self.closing * (1 - trait["bluffs"] * trait["late_bluff"])
        self.fall = self.opening - self.last_threshold
        self.first_threshold = self.opening - trait["bluffs"] * trait["early_bluff"] * self.fall
        # Those who offer "at least my demand" overshoot it a little.
        self.slack = trait["slack"]
        self.limit = (self.last_threshold - self.slack) * (1 - trait["caves"])
        """The least that it would ever accept."""
        self.reciprocity = trait["mirrors"] * trait["reciprocity"]
        ours = trait["by_cost"] * prior.ours + trait["by_distance"] * (prior.liked / len(self.scales.each))
        self.yardstick = trait["by_worth"] * self.utility - ours
        """It measures our concessions by what they give it, by what they cost us, or by how far the terms moved."""

    def deadline(self, horizon: Any) -> Floats:
        """The round by which it has made all its concessions. `horizon` is the last round, or 0 if it is unknown."""
        return np.ceil(np.where(horizon > 0, np.float32(horizon) * self.trait["haste"], self.trait["own_horizon"]))

    def has_left(self, round: Any, horizon: Any) -> Any:
        """Whether it ends the talks at its own deadline, and this round is past that."""
        quits = self.trait["quits"] < np.where(horizon > 0, np.float32(0.4), np.float32(0.9))
        return quits & (round > self.deadline(horizon))

    def conceded(self, latest: Floats, best: Floats, steps: Floats) -> Floats:
        """What it credits us with: our latest offer over our first, our best over our first, or each step its way."""
        trait = self.trait
        credited = trait["by_latest"] * np.maximum(0, latest) + trait["by_best"] * best
        return np.asarray(credited + trait["by_steps"] * steps)

    def by_time(self, round: Any, horizon: Any) -> Floats:
        """How far time has brought it from its opening to its closing demand."""
        ahead = self.trait["head_start"] - 1
        time = np.clip((round + ahead) / (self.deadline(horizon) + (ahead + 1e-6)), 0.01, 1)
        return np.asarray(self.trait["timed"] * np.exp(self.trait["exponent"] * np.log(time)))

    def progress(self, by_time: Floats, conceded: Floats) -> Floats:
        """How far it has come in all, from 0 to 1."""
        return np.asarray(np.minimum(1, by_time + conceded * (self.reciprocity / (self.fall + 1e-3))))

    def demand(self, progress: Floats) -> Floats:
        return np.asarray(self.opening - progress * (self.opening - self.closing))

    def accepts(self, worth: Floats, progress: Floats, is_last: Any) -> Floats:
        """The chance that it accepts an offer that is worth this much to it."""
        threshold = (self.first_threshold - self.slack) - progress * (self.first_threshold - self.last_threshold)
        return _sigmoid(worth - threshold * (1 - self.trait["caves"] * is_last), self.trait["wobble"])

    def bears(self, worth: Floats) -> Floats:
        """The chance that it stays at the table after refusing an offer of this worth, if its time is not up."""
        insult = self.trait["insult"]
        offended = _sigmoid(insult - worth, 0.02) * (self.trait["temper"] * (insult > -0.099))
        return np.asarray((1 - offended) * (1 - self.trait["impatience"]))
