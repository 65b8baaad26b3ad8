"""A numeric rule while it is searched for: sums of terms, joined by `if`, `min` and `max`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.opponents.rules.columns import Floats, Mask
from som_agents.opponents.rules.conditions import Conditions
from som_agents.opponents.rules.score import OPERATOR, Noise

Join = int | str
"""The index of a condition, or "min" or "max"."""


@dataclass(eq=False, slots=True)
class Piece:
    """A sum of terms with their coefficients, or two pieces with their join."""

    form: Hashable
    """The same for pieces that differ only in their coefficients."""
    predictions: Floats
    length: float
    terms: tuple[int, ...] = ()
    coefficients: tuple[float, ...] = ()
    join: Join = ""
    sides: tuple["Piece", ...] = ()
    sums: int = 1
    score: float = np.inf
    noise: Noise | None = None
    refitted: bool = False

    def joined(self, join: Join, other: "Piece", conditions: Conditions) -> "Piece":
        length = self.length + other.length + OPERATOR
        form: Hashable
        if isinstance(join, str):
            form = (join, frozenset([self.form, other.form]))
            predictions = (np.minimum if join == "min" else np.maximum)(self.predictions, other.predictions)
        else:
            form = (join, self.form, other.form)
            otherwise = np.where(conditions.no[join], other.predictions, np.nan)
            predictions = np.where(conditions.yes[join], self.predictions, otherwise)
            length += conditions.lengths[join]
        return Piece(form, predictions, length, join=join, sides=(self, other), sums=self.sums + other.sums)

    def leaves(self, rows: Mask, conditions: Conditions) -> list[tuple["Piece", Mask]]:
        """Each of its sums, with those of the rows in which that sum gives the value."""
        if not self.sides:
            return [(self, rows)]
        if isinstance(self.join, str):
            masks = [side.predictions == self.predictions for side in self.sides]
        else:
            masks = [conditions.yes[self.join], conditions.no[self.join]]
        return [
            leaf for side, mask in zip(self.sides, masks, strict=True) for leaf in side.leaves(rows & mask, conditions)
        ]

    def with_sums(self, swaps: Mapping["Piece", "Piece"], conditions: Conditions) -> "Piece":
        if not self.sides:
            return swaps[self]
        first, second = (side.with_sums(swaps, conditions) for side in self.sides)
        return first.joined(self.join, second, conditions)

    def tree(self, factors: list[list[tuple[str, Tree]]], conditions: Conditions) -> Tree:
        """`factors` has, for each term, what its coefficient is multiplied or divided by."""
        if not self.sides:
            return self._sum(factors)
        if isinstance(self.join, str):
            sides = sorted(self.sides, key=lambda side: -side.length)
            return (self.join, *(side.tree(factors, conditions) for side in sides))
        # A chain of `if`s reads best when it goes on in the `else`.
        opposite = self.sides[0].sums > self.sides[1].sums
        trees = [side.tree(factors, conditions) for side in self.sides]
        return ("if", conditions.tree(self.join, opposite), *(trees[::-1] if opposite else trees))

    def _sum(self, factors: list[list[tuple[str, Tree]]]) -> Tree:
        tree: Tree = ()
        pairs = zip(self.terms, self.coefficients, strict=True)
        # Positive terms come first, and the constant last among its sign.
        for term, coefficient in sorted(pairs, key=lambda pair: (pair[1] < 0, not factors[pair[0]], pair[0])):
            part: Tree = ("value", abs(coefficient) if tree else coefficient)
            for op, factor in factors[term]:
                part = (op, part, factor)
            tree = ("-" if coefficient < 0 else "+", tree, part) if tree else part
        return tree
