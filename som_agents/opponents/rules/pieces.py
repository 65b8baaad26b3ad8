"""A rule while it is searched for: cases, joined by `if`, `min` and `max`."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Floats, Mask
from som_agents.opponents.rules.conditions import Condition
from som_agents.opponents.rules.score import OPERATOR

Join = Condition | str
"""The test of an `if`, or "min" or "max"."""


@dataclass(eq=False, slots=True)
class Piece:
    """One case, such as a sum of terms or an option; or two pieces with their join."""

    tree: Tree
    predictions: Floats
    length: float
    """What the tree will cost once its constants are rounded."""
    form: Hashable
    """The same for pieces that differ only in their coefficients."""
    join: Join = ""
    sides: tuple["Piece", ...] = ()
    size: int = 1
    """The number of its cases."""
    score: float = np.inf

    def joined(self, join: Join, other: "Piece") -> "Piece":
        length, size = self.length + other.length + OPERATOR, self.size + other.size
        if isinstance(join, str):
            predictions = (np.minimum if join == "min" else np.maximum)(self.predictions, other.predictions)
            first, second = (self, other) if self.length >= other.length else (other, self)
            form = (join, frozenset([self.form, other.form]))
            return Piece((join, first.tree, second.tree), predictions, length, form, join, (self, other), size)
        if self.size > other.size:  # A chain of `if`s reads best when it goes on in the `else`.
            return other.joined(join.negated(), self)
        predictions = np.where(join.yes, self.predictions, np.where(join.no, other.predictions, np.nan))
        tree, forms = ("if", join.tree, self.tree, other.tree), (join.tree, self.form, other.form)
        return Piece(tree, predictions, length + join.length, forms, join, (self, other), size)

    def cases(self, rows: Mask) -> Iterator[tuple[tuple[int, ...], Mask]]:
        """The path to each case, with those of the rows in which it gives the value."""
        if not self.sides:
            yield (), rows
        for place, side in enumerate(self.sides):
            join = self.join
            own = side.predictions == self.predictions if isinstance(join, str) else join.no if place else join.yes
            yield from (((place, *path), within) for path, within in side.cases(rows & own))

    def replaced(self, path: tuple[int, ...], new: "Piece") -> "Piece":
        if not path:
            return new
        first, second = (side.replaced(path[1:], new) if at == path[0] else side for at, side in enumerate(self.sides))
        return first.joined(self.join, second)
