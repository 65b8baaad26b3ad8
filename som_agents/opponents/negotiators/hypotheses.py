"""Many guesses at one opponent, each complete enough to say how it would answer any offer.

A hypothesis has an additive utility from 0 to 1, and a demand that falls from an opening level to a closing one: with
time, with our concessions, or not at all (the tactics of Faratin, Sierra and Jennings, 1998). Its counter-offers are
worth about its demand. It accepts from a threshold, which is lower than the demand if it bluffs.
"""

from typing import Any

import numpy as np

from som_agents.opponents.negotiators.prior import Prior
from som_agents.opponents.negotiators.scales import Floats


def _sigmoid(excess: Floats, width: Floats | float) -> Floats:
    chance: Floats = excess * (0.5 / width)
    np.tanh(chance, out=chance)
    chance += 1
    chance *= 0.5
    return chance


class Hypotheses:
    """Points of the unit cube, read through the prior. Every array has a row for each of them."""

    def __init__(self, cube: Floats, prior: Prior) -> None:
        self.prior, self.scales = prior, prior.scales
        self.trait = trait = prior.traits(cube)
        self.weights, self.shapes = prior.weights(cube), prior.shapes(cube, trait["bends"])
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

    def top_chances(self) -> dict[str, float]:
        """The chance that each issue has the largest weight."""
        counts = np.bincount(self.weights.argmax(1), minlength=len(self.scales.names))
        return dict(zip(self.scales.names, (counts / counts.sum()).tolist(), strict=True))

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
        credited: Floats = trait["by_latest"] * np.maximum(0, latest) + trait["by_best"] * best
        return np.asarray(credited + trait["by_steps"] * steps)

    def by_time(self, round: Any, horizon: Any) -> Floats:
        """How far time has brought it from its opening to its closing demand."""
        ahead = self.trait["head_start"] - 1
        time = np.clip((round + ahead) / (self.deadline(horizon) + (ahead + 1e-6)), 0.01, 1)
        progress: Floats = self.trait["timed"] * np.exp(self.trait["exponent"] * np.log(time))
        return progress

    def progress(self, by_time: Floats, conceded: Floats) -> Floats:
        """How far it has come in all, from 0 to 1."""
        return np.asarray(np.minimum(1, by_time + conceded * (self.reciprocity / (self.fall + 1e-3))))

    def demand(self, progress: Floats) -> Floats:
        demand: Floats = self.opening - progress * (self.opening - self.closing)
        return demand

    def accepts(self, worth: Floats, progress: Floats, is_last: Any) -> Floats:
        """The chance that it accepts an offer that is worth this much to it."""
        threshold = (self.first_threshold - self.slack) - progress * (self.first_threshold - self.last_threshold)
        return _sigmoid(worth - threshold * (1 - self.trait["caves"] * is_last), self.trait["wobble"])

    def bears(self, worth: Floats) -> Floats:
        """The chance that it stays at the table after refusing an offer of this worth, if its time is not up."""
        insult = self.trait["insult"]
        offended = _sigmoid(insult - worth, 0.02) * (self.trait["temper"] * (insult > -0.099))
        chance: Floats = (1 - offended) * (1 - self.trait["impatience"])
        return chance
