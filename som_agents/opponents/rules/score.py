"""The one score of a rule: the nats that it takes to write it down, and then the actions given it.

This is the minimum description length principle (Rissanen, 1978). It is blind to who proposed a formula.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from som_agents.games.formula_syntax import COMPARISONS, Tree, branches
from som_agents.opponents.rules.columns import Column, Floats, Mask, Table, evaluate, is_known, numbers, take

OPERATOR = 0.6
CONSTANT = 1.6
DIGIT = 1.4
THRESHOLD = 1.8
_CURVE = 3.0
"""A curve costs as much as a further constant. Over the range seen it can mimic a line, and then extrapolates badly."""
_REMOTE_PRIOR = 0.25
_ENOUGH_ROWS = 200
"""All the rows together weigh at most as much as this many. Otherwise a long log would pay for any small term."""
_CAUTION = 10.0
"""Divided by the number of rows, the nats that a rule must win by: a few rows fit some formula by chance."""
_OUTLIERS = 0.02
_DEGREES = 5
_T_PEAK = math.gamma((_DEGREES + 1) / 2) / math.gamma(_DEGREES / 2) / math.sqrt(_DEGREES * math.pi)
_LOOSE = 0.08
"""Numbers that scatter by more than this share of their size are not "always the same"."""
_LOOSE_CHOICE = 0.75
_NOISE_SHARES, _SLIPS = np.array([1, 0.15, 0.02])[:, None, None], np.array([0.3, 0.1, 0.01])[:, None, None]
"""A better rule leaves less noise, so parts of one are also judged at less than the best rule so far has."""


def is_remote(name: str) -> bool:
    """Whether it is an input that opponents seldom go by, so that a rule needs more evidence to use it."""
    return name.startswith(("our_", "others_last_", "second_last_")) and not name.startswith("our_last_")


class Noise(NamedTuple):
    """How the actions scatter around some predictions. Each array has the predictions' shape."""

    costs: Floats
    variances: Floats
    trust: Floats
    """About 1 for an ordinary row, and 0 for an outlier or a row without a prediction."""


class Scorer(ABC):
    """Scores formulas on one table. Lower is better.

    Actions and predictions are floats, with NaN for no prediction. Those of a choice are places among the options.
    """

    actions: Floats
    usual: float
    """The best constant guess."""
    no_rule: float
    """The score to beat: that of actions which depend on nothing."""
    label_cost = 1.0

    def __init__(self, table: Table, given: Column) -> None:
        self.table, self.given, self.count = table, given, len(given)
        priors = {name: _REMOTE_PRIOR if is_remote(name) else 1.0 for name in table}
        total = max(sum(priors.values()), 3)
        self.name_costs = {name: math.log(total / prior) + 0.3 for name, prior in priors.items()}
        self.weight = 1 / math.hypot(1, self.count / _ENOUGH_ROWS)

    @abstractmethod
    def predict(self, tree: Tree) -> Floats: ...

    @abstractmethod
    def costs(self, predictions: Floats) -> Floats:
        """The nats for each action, given one row of predictions or each of several."""

    @abstractmethod
    def losses(self, predictions: Floats, best: Floats) -> Floats:
        """The nats beyond those of no prediction, at three levels of noise. The first is that which `best` leaves."""

    @abstractmethod
    def misses(self, predictions: Floats) -> Mask:
        """The rows that the predictions get plainly wrong."""

    @abstractmethod
    def is_close(self, predictions: Floats) -> bool:
        """Whether little error is left for a better rule to remove."""

    @abstractmethod
    def is_useful(self, predictions: Floats) -> bool:
        """Whether the predictions are good enough to be called a rule. A mere tendency is not one."""

    def errors(self, predictions: Floats) -> Floats:
        """The error in each row. A row without a prediction is given the usual action."""
        return np.asarray(np.abs(np.where(np.isnan(predictions), self.usual, predictions) - self.actions))

    @property
    def baseline(self) -> float:
        return float(self.errors(np.full(self.count, self.usual)).mean())

    def on(self, rows: Any) -> "Scorer":
        """The scorer of these rows alone."""
        return type(self)(take(self.table, rows), self.given[rows])

    def score(self, tree: Tree) -> float:
        return float(self.costs(self.predict(tree)).sum()) + self.length(tree)

    def length(self, tree: Tree, compared: bool = False) -> float:
        op, first = tree[0], tree[-1]
        if op == "name":
            return self.name_costs.get(first, OPERATOR)
        if op == "value":
            return self.label_cost if isinstance(first, str) else THRESHOLD if compared else self.number_cost(first)
        own = OPERATOR + _CURVE * (op in ("sqrt", "log", "exp", "**"))
        return own + sum(self.length(branch, op in COMPARISONS) for branch in branches(tree))

    def number_cost(self, value: float) -> float:
        digits = len(f"{abs(value):.8e}".partition("e")[0].replace(".", "").rstrip("0"))
        return CONSTANT + DIGIT * digits * (value not in (0, 1))


class NumberScorer(Scorer):
    """Errors are Student's t, of one size or in proportion to the prediction, with rounding and a few outliers."""

    def __init__(self, table: Table, actions: Floats) -> None:
        super().__init__(table, actions)
        self.actions, self.usual = actions, (centre := float(np.median(actions)))
        distances = np.abs(actions - centre)
        self.unit = float(np.median(np.abs(actions))) or float(distances.mean()) or 1.0
        self.step = step = _resolution(actions, self.unit)
        self.least_variance = (0.4 * step) ** 2
        width = max(float(distances.mean()), 2 * step)
        self.outlier_density = _OUTLIERS / (math.pi * width * (1 + (distances / width) ** 2))
        self.unexplained: Any = 0.0
        self.unexplained = self.costs(np.full(self.count, centre))
        loose = max(_LOOSE * abs(centre), 1.5 * step)
        span = max(float(np.ptp(actions)) * (1 + 2 / self.count) + step, 3.5 * loose)
        around = self.noise(np.full(self.count, centre), loose**2).costs.sum()
        self.no_rule = min(float(around), self.weight * self.count * math.log(span)) + CONSTANT - _CAUTION / self.count

    def predict(self, tree: Tree) -> Floats:
        return numbers(evaluate(tree, self.table, self.count))

    def costs(self, predictions: Floats) -> Floats:
        return self.noise(predictions).costs

    def losses(self, predictions: Floats, best: Floats) -> Floats:
        variances = (self.noise(best).variances - self.least_variance) * _NOISE_SHARES + self.least_variance
        density = _density((predictions - self.actions) ** 2 / variances, variances) + self.outlier_density
        return np.where(np.isnan(density), 0, -self.weight * np.log(density) - self.unexplained)

    def misses(self, predictions: Floats) -> Mask:
        return (self.noise(predictions).trust < 0.3) & ~np.isnan(predictions)

    def is_close(self, predictions: Floats) -> bool:
        near = self.errors(predictions) <= 0.1 * np.abs(self.actions) + 2.5 * math.sqrt(self.least_variance)
        return bool(near.sum() >= 0.8 * np.count_nonzero(~np.isnan(predictions)))

    def is_useful(self, predictions: Floats) -> bool:
        errors = np.median(self.errors(predictions))
        return bool(errors <= 0.22 * self.unit or errors <= 0.4 * np.median(np.abs(self.actions - self.usual)))

    def spread(self, predictions: Floats) -> list[float]:
        """The noise's size, as a fixed amount and as a share of the prediction."""
        variances = self.noise(predictions).variances
        at = int(variances.argmax())
        if np.ptp(variances) == 0 or not abs(predictions[at]) > 0:
            return [math.sqrt(variances[at]), 0.0]
        return [math.sqrt(self.least_variance), math.sqrt(variances[at] - self.least_variance) / abs(predictions[at])]

    def noise(self, predictions: Floats, least: float = 0) -> Noise:
        """The likeliest noise for one row of predictions, or for each of several, with at least this variance."""
        known, least = ~np.isnan(predictions), least or self.least_variance
        filled = np.clip(np.where(known, predictions, self.usual), -1e30 * self.unit, 1e30 * self.unit)
        squares = (filled - self.actions) ** 2
        scales = np.stack([np.ones_like(filled), (filled / self.unit) ** 2 + 0.003])
        scaled, middle = squares / scales, self.count // 2
        size = 2 * np.partition(scaled, middle)[..., middle : middle + 1]
        for remaining in (2, 1, 0):  # Expectation-maximization of the noise's size.
            variances = size * scales + least
            standard = squares / variances
            density = _density(standard, variances)
            total = density + self.outlier_density
            inside = known * density / total
            trust = inside * (_DEGREES + 1) / (_DEGREES + standard)
            if remaining:
                excess = (trust * scaled - inside * least / scales).sum(-1, keepdims=True)
                size = np.maximum(excess, 0) / (inside.sum(-1, keepdims=True) + 1e-9)
        costs = np.where(known, -self.weight * np.log(total), self.unexplained)
        sums = costs.sum(-1, keepdims=True)
        even = sums[0] <= sums[1]
        return Noise(*(np.where(even, both[0], both[1]) for both in (costs, variances, trust)))


class ChoiceScorer(Scorer):
    """A rule is followed but for slips, whose rate is fitted."""

    def __init__(self, table: Table, given: Column) -> None:
        super().__init__(table, given)
        self.options = {option: place for place, (option, _) in enumerate(Counter(given.tolist()).most_common())}
        self.actions, self.usual = self.places(given), 0.0
        self.label_cost = math.log(max(len(self.options), 2))
        self._other_cost = math.log(max(len(self.options) - 1, 1))
        counts = np.bincount(places := self.actions.astype(int))
        shares = counts / self.count
        self._unexplained = -self.weight * np.log(shares)[places]
        if shares.max() > _LOOSE_CHOICE:
            rest = (1 - _LOOSE_CHOICE) / max(1 - shares.max(), 1e-9)
            shares = np.where(shares > _LOOSE_CHOICE, _LOOSE_CHOICE, shares * rest)
        self.no_rule = -self.weight * float((counts * np.log(shares)).sum())

    def number_cost(self, value: float) -> float:
        return self.label_cost if value in self.options else super().number_cost(value)

    def predict(self, tree: Tree) -> Floats:
        return self.places(evaluate(tree, self.table, self.count))

    def costs(self, predictions: Floats) -> Floats:
        missed, known = (flags.sum(-1, keepdims=True) for flags in (self.misses(predictions), is_known(predictions)))
        return self._costs(predictions, np.minimum((missed + 0.5) / (known + 1), 0.5))

    def losses(self, predictions: Floats, best: Floats) -> Floats:
        return np.asarray(self._costs(predictions, _SLIPS) - self._unexplained)

    def errors(self, predictions: Floats) -> Floats:
        return np.sign(super().errors(predictions))

    def misses(self, predictions: Floats) -> Mask:
        return np.asarray(is_known(predictions) & (predictions != self.actions))

    def is_close(self, predictions: Floats) -> bool:
        return bool(self.misses(predictions).mean() <= 0.1)

    def is_useful(self, predictions: Floats) -> bool:
        return self.is_close(predictions) or bool(self.errors(predictions).mean() <= 0.6 * self.baseline)

    def _costs(self, predictions: Floats, slips: Floats) -> Floats:
        nats = np.where(predictions == self.actions, -np.log(1 - slips), self._other_cost - np.log(slips))
        return np.where(is_known(predictions), self.weight * nats, self._unexplained)

    def places(self, values: Column) -> Floats:
        return np.where(is_known(values), [self.options.get(value, -1) for value in values.tolist()], np.nan)


def _density(standard: Floats, variances: Floats) -> Floats:
    base = 1 + standard / _DEGREES
    return np.asarray((1 - _OUTLIERS) * _T_PEAK / (np.sqrt(variances) * base * base * base))


def _resolution(actions: Floats, unit: float) -> float:
    """The step that the actions were rounded to, such as 1 or 0.01, and at least a thousandth of their size."""
    least = unit * min(1e-3, max(float(np.ptp(actions)) / unit * 1e-3, 1e-9))
    for decimals in range(7):
        scaled = actions * 10**decimals
        if np.abs(scaled - np.rint(scaled)).max() < 1e-6 and np.rint(scaled).any():
            return max(10.0**-decimals, least)
    return least
