"""Terms as numbers, so that many hypotheses can value many offers in one matrix product.

Each issue is a scale with a few knots, and a term is a position on it. A utility gives a value to each knot, and is
linear between them. Positions are relative to the issue's range, so what is learned carries over when ranges change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.offer import Terms
from som_agents.games.spaces import Number, Space, is_number

Floats = NDArray[Any]

KNOTS = 9
MOST_UNORDERED = 30
"""A choice of more options than this is read as a scale, in the order of its list."""


class Scale:
    """One issue. An ordered one has `KNOTS` knots, and any other has a knot for each option."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.options: list[Any] = space.get("options", [])
        self.ordered = isinstance(space, Number) or len(self.options) > MOST_UNORDERED
        if self.ordered and all(map(is_number, self.options)):
            self.options = sorted(self.options)
        self.knots = KNOTS if self.ordered else len(self.options)
        self.low: float = space.get("min", 0)
        self.span = float(space.get("max", len(self.options) - 1) - self.low)
        self.whole = bool(self.options or space["whole"])
        self._index = {repr(option): index for index, option in enumerate(self.options)}

    def positions(self, values: Sequence[Any]) -> Floats:
        numbers = [self._index[repr(value)] for value in values] if self.options else values
        return np.asarray((np.array(numbers, float) - self.low) * ((self.knots - 1) / (self.span or 1)))

    def values(self, positions: Floats) -> list[Any]:
        """The values nearest to these positions. A number may lie past the ends."""
        shares = positions.astype(float) / max(1, self.knots - 1)
        numbers = self.low + (np.clip(shares, 0, 1) if self.options else shares) * self.span
        if self.options:
            return [self.options[round(number)] for number in numbers.tolist()]
        # Four digits of the range are enough, and a price of 310.27 reads better than one of 310.2718281.
        digits = None if self.whole else max(0, 4 - int(np.log10(self.span or 1) // 1))
        rounded = zip((round(number, digits) for number in numbers.tolist()), shares.tolist(), strict=True)
        return [min(max(n, self.low), self.space["max"]) if 0 <= share <= 1 else n for n, share in rounded]


class Scales:
    """All the issues, in the order of their names. A row of positions is one offer."""

    def __init__(self, issues: Mapping[str, Mapping[str, Any]]) -> None:
        self.names = sorted(issues)
        self.each = [Scale(Space.of(issues[name])) for name in self.names]
        self.issue_of_knot = np.repeat(np.arange(len(self.each)), [scale.knots for scale in self.each])
        self.knots = np.concatenate([np.arange(scale.knots) for scale in self.each]).astype(np.float32)
        self.ordered = np.array([scale.ordered for scale in self.each])
        self._last = np.array([scale.knots - 1 for scale in self.each], np.float32)[self.issue_of_knot]
        self._ends = (self.knots == self._last).astype(np.float32) - (self.knots == 0)
        self.slices = [slice(*np.searchsorted(self.issue_of_knot, [i, i + 1])) for i in range(len(self.each))]

    @property
    def key(self) -> str:
        """The same for two sets of issues if what is learned on one holds for the other."""
        parts = zip(self.names, self.each, strict=True)
        return repr([name if scale.ordered else (name, scale.options) for name, scale in parts])

    def positions(self, offers: Sequence[Terms]) -> Floats:
        pairs = zip(self.names, self.each, strict=True)
        return np.column_stack([scale.positions([terms[name] for terms in offers]) for name, scale in pairs])

    def terms(self, positions: Floats) -> list[Terms]:
        columns = [scale.values(positions[:, i]) for i, scale in enumerate(self.each)]
        return [dict(zip(self.names, values, strict=True)) for values in zip(*columns, strict=True)]

    def features(self, positions: Floats) -> Floats:
        """Knots by offers: how much of each knot's value an offer gets. Past an end, it goes on at its mean slope."""
        places = positions.astype(np.float32)[:, self.issue_of_knot]
        within = np.clip(places, 0, self._last)
        beyond = np.clip((places - within) / np.maximum(1, self._last), -1e3, 1e3) * self._ends
        features: Floats = (np.maximum(0, 1 - np.abs(within - self.knots)) + beyond).T
        return features

    def between(self, start: Floats, end: Floats, shares: Floats) -> Floats:
        """The positions at a column of shares of the way. An unordered issue switches halfway."""
        return np.asarray(start + np.where(self.ordered, shares, shares > 0.5) * (end - start))

    def best(self, values: Floats) -> Floats:
        """The positions of the best offer, given a value for each knot."""
        return np.array([values[part].argmax() for part in self.slices], float)

    def rescaled(self, values: Floats) -> Floats:
        """Values of knots, stretched to run from 0 to 1 within each issue. A flat issue has 0.5."""
        parts = [values[part] for part in self.slices]
        return np.concatenate([(v - v.min()) / np.ptp(v) if np.ptp(v) > 1e-9 else np.full(len(v), 0.5) for v in parts])
