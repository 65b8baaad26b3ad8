"""The one score of a rule: the nats that it takes to write it down, and then the actions given it.

This is the minimum description length principle (Rissanen, 1978). It is blind to who proposed a formula.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from som_agents.games.formula_syntax import COMPARISONS, Tree, branches
from som_agents.opponents.rules.columns import Column, Floats, Mask, Table, evaluate, is_known, numbers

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
_USEFUL = 0.6
_USEFUL_SHARE = 0.22


def is_remote(name: str) -> bool:
    """Whether it is an input that opponents seldom go by, so that a rule needs more evidence to use it."""
    return name.startswith(("our_", "others_last_", "second_last_")) and not name.startswith("our_last_")


def digits(value: float) -> int:
    return max(len(f"{abs(value):.8e}".partition("e")[0].replace(".", "").rstrip("0")), 1)


class Noise(NamedTuple):
    """How the actions scatter around some predictions. Each array has the predictions' shape."""

    costs: Floats
    variances: Floats
    trust: Floats
    """About 1 for an ordinary row, and 0 for an outlier or a row without a prediction."""


class Scorer:
    """Scores formulas on one table. Lower is better."""

    no_rule: float
    """The score to beat: that of actions which depend on nothing."""
    usual: float | str
    """The best constant guess."""

    def __init__(self, table: Table, actions: Column) -> None:
        self.table, self.actions, self.count = table, actions, len(actions)
        priors = {name: _REMOTE_PRIOR if is_remote(name) else 1.0 for name in table}
        total = max(sum(priors.values()), 3)
        self.name_costs = {name: math.log(total / prior) + 0.3 for name, prior in priors.items()}
        self.weight = 1 / math.hypot(1, self.count / _ENOUGH_ROWS)
        self.label_cost = 1.0

    def costs(self, predictions: Column) -> Floats:
        """The nats for each action."""
        raise NotImplementedError

    def errors(self, predictions: Column) -> Floats:
        """The error in each row. A row without a prediction is given the usual action."""
        raise NotImplementedError

    def misses(self, predictions: Column) -> Mask:
        """The rows that the predictions get plainly wrong."""
        raise NotImplementedError

    def is_close(self, predictions: Column) -> bool:
        """Whether little error is left for a better rule to remove."""
        raise NotImplementedError

    def is_useful(self, predictions: Column) -> bool:
        """Whether the predictions are good enough to be called a rule. A mere tendency is not one."""
        return self.is_close(predictions) or bool(self.errors(predictions).mean() <= _USEFUL * self.baseline)

    @property
    def baseline(self) -> float:
        return float(self.errors(self.predict(("value", self.usual))).mean())

    def predict(self, tree: Tree) -> Column:
        return evaluate(tree, self.table, self.count)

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
        return CONSTANT + DIGIT * digits(value) * (value not in (0, 1))


class NumberScorer(Scorer):
    """Errors are Student's t, of one size or in proportion to the prediction, with rounding and a few outliers."""

    def __init__(self, table: Table, actions: Floats) -> None:
        super().__init__(table, actions)
        self.usual = centre = float(np.median(actions))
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
        around = self._noise(np.full(self.count, centre), loose**2).costs.sum()
        self.no_rule = min(float(around), self.weight * self.count * math.log(span)) + CONSTANT - _CAUTION / self.count

    def predict(self, tree: Tree) -> Floats:
        return numbers(super().predict(tree))

    def costs(self, predictions: Floats) -> Floats:
        return self.noise(predictions).costs

    def errors(self, predictions: Floats) -> Floats:
        errors: Floats = np.abs(np.where(np.isnan(predictions), self.usual, predictions) - self.actions)
        return errors

    def misses(self, predictions: Floats) -> Mask:
        return (self.noise(predictions).trust < 0.3) & ~np.isnan(predictions)

    def is_close(self, predictions: Floats) -> bool:
        near = self.errors(predictions) <= 0.1 * np.abs(self.actions) + 2.5 * math.sqrt(self.least_variance)
        return bool(near.sum() >= 0.8 * np.count_nonzero(~np.isnan(predictions)))

    def is_useful(self, predictions: Floats) -> bool:
        errors = np.median(self.errors(predictions))
        return bool(errors <= _USEFUL_SHARE * self.unit or errors <= 0.4 * np.median(np.abs(self.actions - self.usual)))

    def spread(self, predictions: Floats) -> list[float]:
        """The noise's size, as a fixed amount and as a share of the prediction."""
        variances = self.noise(predictions).variances
        at = int(variances.argmax())
        if np.ptp(variances) == 0 or not abs(predictions[at]) > 0:
            return [math.sqrt(variances[at]), 0.0]
        return [math.sqrt(self.least_variance), math.sqrt(variances[at] - self.least_variance) / abs(predictions[at])]

    def noise(self, predictions: Floats) -> Noise:
        """The likeliest noise for one row of predictions, or for each of several."""
        return self._noise(predictions, self.least_variance)

    def losses(self, predictions: Floats, variances: Floats) -> Floats:
        """The nats for each action if the noise is known."""
        density = _density((predictions - self.actions) ** 2 / variances, variances) + self.outlier_density
        return np.where(np.isnan(density), self.unexplained, -self.weight * np.log(density))

    def _noise(self, predictions: Floats, least: float) -> Noise:
        known = ~np.isnan(predictions)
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

    def __init__(self, table: Table, actions: Column) -> None:
        super().__init__(table, actions)
        codes: dict[Any, int] = {}
        self.codes = np.array([codes.setdefault(action, len(codes)) for action in actions.tolist()])
        self.options = list(codes)
        counts = np.bincount(self.codes)
        self.usual = self.options[int(counts.argmax())]
        self.label_cost = math.log(max(len(codes), 2))
        self.other_cost = math.log(max(len(codes) - 1, 1))
        shares = counts / self.count
        self.unexplained = -self.weight * np.log(shares)[self.codes]
        if shares.max() > _LOOSE_CHOICE:
            rest = (1 - _LOOSE_CHOICE) / max(1 - shares.max(), 1e-9)
            shares = np.where(shares > _LOOSE_CHOICE, _LOOSE_CHOICE, shares * rest)
        self.no_rule = -self.weight * float((counts * np.log(shares)).sum())

    def number_cost(self, value: float) -> float:
        return self.label_cost if value in self.options else super().number_cost(value)

    def costs(self, predictions: Column) -> Floats:
        known, right = is_known(predictions), predictions == self.actions
        slips = min(((known & ~right).sum() + 0.5) / (known.sum() + 1), 0.5)
        missed = np.where(known, self.weight * (self.other_cost - math.log(slips)), self.unexplained)
        return np.where(right, -self.weight * math.log(1 - slips), missed)

    def errors(self, predictions: Column) -> Floats:
        errors: Floats = np.where(is_known(predictions), predictions != self.actions, self.actions != self.usual) * 1.0
        return errors

    def misses(self, predictions: Column) -> Mask:
        missed: Mask = is_known(predictions) & (predictions != self.actions)
        return missed

    def is_close(self, predictions: Column) -> bool:
        return bool(self.misses(predictions).mean() <= 0.1)


def _density(standard: Floats, variances: Floats) -> Floats:
    base = 1 + standard / _DEGREES
    density: Floats = (1 - _OUTLIERS) * _T_PEAK / (np.sqrt(variances) * base * base * base)
    return density


def _resolution(actions: Floats, unit: float) -> float:
    """The step that the actions were rounded to, such as 1 or 0.01, and at least a thousandth of their size."""
    least = unit * min(1e-3, max(float(np.ptp(actions)) / unit * 1e-3, 1e-9))
    for decimals in range(7):
        scaled = actions * 10**decimals
        if np.abs(scaled - np.rint(scaled)).max() < 1e-6 and np.rint(scaled).any():
            return max(10.0**-decimals, least)
    return least
