"""How forecasts are scored and mixed, for each kind of value: numbers, choices, and all the rest.

A forecast is blurred to several degrees, and each degree earns its own weight. So a forecaster need not know how
precise it is.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np

from som_agents.games.spaces import Space, is_number
from som_agents.opponents.contract import Forecast, Forecaster
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.track_record import Floats, TrackRecord, reweighed, scored, weights_of

Members = Mapping[str, Forecast]
Owners = Mapping[str, Forecaster]
Numbers = Sequence[float]

ANYTHING = "/anything"
"""The hypothesis that every legal number is as likely."""
TRUST = np.array([0.6, 0.9, 0.99])
"""The share of a forecast of a choice that is believed. The rest is spread evenly."""

# As shares of the size of the opponent's numbers. The first stands for an exact hit.
_WIDTHS = np.array([0, 0.006, 0.015, 0.035, 0.08, 0.2])
# Where misses are small beside that size, the widths shrink by these powers. The widest stays, to allow for a jump.
_SHRINKING = np.array([1, 1, 1, 1, 0.3, 0])
_SIZE_IN_MISSES, _FEWEST_MISSES, _MOST_SHRUNK = 40, 3, 1e-6
# How far the mixture may move toward an averaged forecast.
_PULLS = np.linspace(0, 1, 5)
_PLAUSIBLE = (0.05, 0.95)
_DRAWS = 512
_PICKS = (np.arange(_DRAWS) + 0.5) / _DRAWS
# Steps of the golden ratio cover the interval evenly in any stretch, so a forecast needs no seed.
_SPREAD = (0.5 + np.arange(_DRAWS) * (5**0.5 - 1) / 2) % 1
_NOISE = np.log(_SPREAD / (1 - _SPREAD))


class Mixer(ABC):
    """The forecasts of one value, by hypothesis, with their priors and their track record."""

    degrees: int
    share = 0.03

    def __init__(self, legal: Space, members: Members, owners: Owners, record: TrackRecord) -> None:
        self.legal, self.members, self.record = legal, members, record
        self.priors = {name: owners[name].prior for name in members}

    def weights(self) -> Floats:
        """A row for each hypothesis and a column for each degree, adding up to 1."""
        weights = weights_of(self.record, self.priors, self.degrees)
        return np.asarray(weights / weights.sum())

    def scored(self, action: Any) -> TrackRecord:
        return scored(self.record, self.priors, self.likelihoods(action), self.share)

    @abstractmethod
    def likelihoods(self, action: Any) -> Floats: ...

    @abstractmethod
    def mixture(self) -> Mixture: ...

    def _shares(self, weights: Floats) -> dict[str, float]:
        return dict(zip(self.priors, weights.sum(axis=1).tolist(), strict=True))


class NumberMixer(Mixer):
    """Logistic curves around each forecast number, cut off at the legal range, beside `ANYTHING`.

    The quantiles of that mixture are then moved toward those of each `averaged` forecast, as far as has paid so far.
    """

    degrees = len(_WIDTHS)

    def __init__(
        self, legal: Space, members: Members, owners: Owners, record: TrackRecord, recent: Numbers, misses: Numbers
    ) -> None:
        """The opponent's `recent` numbers and our `misses` of them set the blur's scale."""
        self.averaged = {name: member for name, member in members.items() if owners[name].averaged}
        super().__init__(legal, {name: members[name] for name in members if name not in self.averaged}, owners, record)
        self.priors[ANYTHING], span = 1.0, float(legal["max"]) - float(legal["min"])
        # A legal range can be far wider than the numbers that anyone plays.
        size = min(span, 2 * max(map(abs, recent), default=0) or span)
        shrunk = 1.0
        if size and len(misses) >= _FEWEST_MISSES:
            shrunk = min(max(_SIZE_IN_MISSES * median(misses) / size, _MOST_SHRUNK), 1)
        # Half the gap between two actions that count as different.
        self.half_step = 0.5 if legal["whole"] else max(size * shrunk / 1000, 1e-12)
        self.widths = np.maximum(_WIDTHS * size * shrunk**_SHRINKING, self.half_step / 4)
        # Each forecast number, its chance, and the place of the member that gave it.
        values = np.array([value for member in self.members.values() for value in member.values], np.float64)
        self.chances = np.array([chance for member in self.members.values() for chance in member.chances])
        self.places = np.array([at for at, member in enumerate(self.members.values()) for _ in member.values], np.intp)
        self.centres = self._centres(values)
        # A forecast passes the range only where that is a guess.
        self.low, self.high = float(values.min(initial=legal["min"])), float(values.max(initial=legal["max"]))

    def scored(self, action: Any) -> TrackRecord:
        record = dict(super().scored(action))
        draws = self._draws(self.weights()) if self.averaged else np.zeros(1)
        middle, even = float(np.median(draws)), np.ones(len(_PULLS))
        for name, forecast in self.averaged.items():
            gap = float(np.median(self._target(forecast, draws))) - middle
            errors = np.abs(middle + _PULLS * gap - action)
            likelihoods = np.exp(-errors / (errors.mean() or 1))
            row = reweighed(np.array(self.record.get(name, even)), likelihoods, even, self.share)
            # Scaled so that, like any other row, its sum says how it stands beside the rest.
            odds = (row @ _PULLS) / (row @ (1 - _PULLS))
            record[name] = (row / row.sum() * odds * sum(sum(record[other]) for other in self.priors)).tolist()
            middle += self._pull(name) * gap
        return record

    def mixture(self) -> Mixture:
        weights = self.weights()
        draws, shares = np.sort(self._draws(weights)), self._shares(weights)
        for name, forecast in self.averaged.items():
            pull = self._pull(name)
            draws = (1 - pull) * draws + pull * self._target(forecast, draws)
            shares = {other: share * (1 - pull) for other, share in shares.items()} | {name: pull}
        found, counts = np.unique(draws.round() if self.legal["whole"] else draws, return_counts=True)
        values = list(map(int, found.tolist())) if self.legal["whole"] else found.tolist()
        return Mixture(values, (counts / _DRAWS).tolist(), shares, {**self.members, **self.averaged}, ordered=True)

    def _target(self, forecast: Forecast, draws: Floats) -> Floats:
        """Its quantiles, held to what the others find plausible, since one wild forecast would spoil an average."""
        low, high = np.quantile(draws, _PLAUSIBLE) if self.members else (-np.inf, np.inf)
        return np.asarray(np.clip(forecast.quantiles(_PICKS.tolist()), low, high))

    def _pull(self, name: str) -> float:
        """The median by weight, so that it comes to be exactly nothing where the mixture is always right."""
        weights = np.cumsum(self.record.get(name, np.ones(len(_PULLS))))
        return float(_PULLS[np.searchsorted(weights, weights[-1] / 2)]) if self.members else 1.0

    def miss(self, action: float) -> float | None:
        """How far the leading hypothesis was from the action. None for a hit, which says nothing of a miss's size."""
        if not self.members:
            return None
        leader = list(self.members.values())[self.weights()[:-1].sum(axis=1).argmax()]
        miss = abs(action - leader.quantile(0.5))
        return float(miss) if miss > (0.5 if self.legal["whole"] else 1e-9 * abs(action)) else None

    def likelihoods(self, action: Any) -> Floats:
        low, high = min(self.low, action), max(self.high, action)
        # What a curve puts beyond the legal range falls on its end.
        start = action - self.half_step if action > low else -np.inf
        end = action + self.half_step if action < high else np.inf
        below, above = (np.tanh((edge - self.centres) / self.widths / 2) / 2 for edge in (start, end))
        found = np.zeros((len(self.priors), self.degrees))
        np.add.at(found, self.places, self.chances[:, None] * (above - below))
        found[-1] = 2 * self.half_step / (high - low + 2 * self.half_step)
        return found

    def _draws(self, weights: Floats) -> Floats:
        masses = np.vstack([weights[self.places] * self.chances[:, None], weights[-1]])
        atom, width = np.divmod(np.searchsorted(masses.cumsum(), _PICKS), self.degrees)
        centres = np.vstack([self.centres, np.zeros(self.degrees)])
        margin = 0.5 * self.legal["whole"]
        even = self.low - margin + _SPREAD * (self.high - self.low + 2 * margin)
        draws = np.where(atom == len(self.centres), even, centres[atom, width] + _NOISE * self.widths[width])
        return np.asarray(np.clip(draws.round() if self.legal["whole"] else draws, self.low, self.high))

    def _centres(self, values: Floats) -> Floats:
        """Where each number's curve lies at each degree.

        The numbers of a distribution are drawn toward its mean by as much as the blur spreads them. So the blur fills
        the gaps between them, and widens the whole only once it is wider than the whole.
        """
        if len(values) == len(self.members):
            return np.repeat(values[:, None], self.degrees, axis=1)
        offsets = values - np.bincount(self.places, self.chances * values)[self.places]
        variances = np.bincount(self.places, self.chances * offsets**2)[self.places, None]
        blur = (self.widths * math.pi) ** 2 / 3
        return np.asarray(values[:, None] - offsets[:, None] * (1 - np.sqrt(1 - blur / np.maximum(variances, blur))))


class ChoiceMixer(Mixer):
    degrees = len(TRUST)
    # One choice says little, so evidence adds up over many more rounds than for numbers, and each counts twice.
    share, emphasis = 0.003, 2

    def likelihoods(self, action: Any) -> Floats:
        options = self.legal["options"]
        chances = self.table()[:, options.index(action)] if action in options else np.zeros(len(self.members))
        return np.asarray((chances[:, None] * TRUST + (1 - TRUST) / len(options)) ** self.emphasis)

    def mixture(self) -> Mixture:
        chances = ((weights := self.weights()) @ TRUST) @ self.table()
        chances += (1 - chances.sum()) / len(chances)
        return Mixture(self.legal["options"], chances.tolist(), self._shares(weights), self.members)

    def table(self) -> Floats:
        """Each hypothesis's chance of each option."""
        return np.array([chances_of(member, self.legal["options"]) for member in self.members.values()])


class SimilarityMixer(Mixer):
    """For free text and lists, which seldom repeat exactly: a near miss earns credit too."""

    degrees = 1

    def likelihoods(self, action: Any) -> Floats:
        near = [
            sum(chance * similarity(value, action) for value, chance in zip(m.values, m.chances, strict=True))
            for m in self.members.values()
        ]
        return np.array([[math.exp(4 * nearness)] for nearness in near])

    def mixture(self) -> Mixture:
        values, chances, shares = {}, dict[str, float](), self._shares(self.weights())
        for member, weight in zip(self.members.values(), shares.values(), strict=True):
            for value, chance in zip(member.values, member.chances, strict=True):
                values[repr(value)] = value
                chances[repr(value)] = chances.get(repr(value), 0) + weight * chance
        return Mixture(list(values.values()), list(chances.values()), shares, self.members)


def chances_of(forecast: Forecast, options: list[Any]) -> list[float]:
    if forecast.values == options:
        return forecast.chances
    chances = [0.0] * len(options)
    for place, value in enumerate(forecast.values):
        chances[options.index(value)] += forecast.chances[place]
    return chances


def similarity(one: Any, other: Any) -> float:
    """From 0 to 1: the share of common words, the nearness of numbers, or the mean over the parts."""
    if one == other:
        return 1.0
    if is_number(one) and is_number(other):
        return float(1 - abs(one - other) / (abs(one) + abs(other)))
    if isinstance(one, str) and isinstance(other, str):
        words, others = set(one.casefold().split()), set(other.casefold().split())
        return len(words & others) / max(1, len(words | others))
    if isinstance(one, list) and isinstance(other, list):
        return sum(map(similarity, one, other)) / max(len(one), len(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(similarity(one[field], other[field]) for field in sorted(one) if field in other) / len(one | other)
    return 0.0
