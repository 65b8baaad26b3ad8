"""A formula that a person can read and code can run: `balance if health <= 3 else 0.3 * balance`."""

import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.games.formula_syntax import HISTORY, Tree, branches, read, walk, write

Cell = float | str | None

DRAW = "random()"
"""The input that holds a mixed strategy's draw, from 0 to 1. Without it the draw is 0.5."""

ARITHMETIC: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul, "**": math.pow}
ARITHMETIC |= {"/": operator.truediv, "//": operator.floordiv, "%": operator.mod, "negative": operator.neg}
ARITHMETIC |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "not": operator.not_}
ARITHMETIC |= {f.__name__: f for f in (min, max, abs, round, math.floor, math.ceil, math.sqrt, math.log, math.exp)}
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {"sum": sum, "highest": max, "lowest": min, "ever": any}
_SUMMARIES["mean"] = lambda numbers: sum(numbers) / len(numbers)
_NUMERIC = (float, int, Real, Decimal, np.bool_)
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


class Formula:
    """A bounded tree of arithmetic, tests, summaries of the history and state. It is data, and never runs as code.

    Args:
        tree: What `Formula.parse` reads from a text.

    Example:
        >>> formula = Formula.parse("bid = balance if health<=3 else .3*balance")
        >>> formula.text, formula.value({"balance": 200, "health": 8})
        ('balance if health <= 3 else 0.3 * balance', 60.0)
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @staticmethod
    def parse(text: str, names: Collection[str] | None = None) -> "Formula":
        """The formula in this text. Raises `BadInput` if it is not one, or uses a name outside `names`."""
        formula = _parsed(text) if isinstance(text, str) else Formula(read(text))
        for name in formula.parents:
            if names is not None and name not in names:
                raise unknown("name in a formula,", name[:80], names)
        return formula

    @cached_property
    def text(self) -> str:
        """The standard spelling. A name that is not one plain word stands in backticks."""
        return write(self.tree)

    @cached_property
    def parents(self) -> list[str]:
        """The inputs that it reads."""
        return list(dict.fromkeys(n[1] for n in walk(self.tree) if n[0] == "name" and n[1] not in self.remembered))

    @cached_property
    def remembered(self) -> dict[str, Tree]:
        """Its state, by name, and its summaries of the history, by text, in the order in which they are computed."""
        nodes = (node for node in walk(self.tree) if node[0] in ("=", *HISTORY))
        return {node[1][1] if node[0] == "=" else write(node): node for node in nodes}

    def follow(self, row: Mapping[str, Any], kept: dict[str, Any]) -> dict[str, Any]:
        """One turn's inputs, with its state and summaries added. `kept` starts as `{}`, and goes from turn to turn."""
        row = {**row, **{key: kept.get(key, 0.0) for key, node in self.remembered.items() if node[0] == "="}}
        for key, node in self.remembered.items():
            if node[0] in HISTORY:
                row[key], kept[key] = _summary(node, kept.get(key, []), _value(node[1], row))
            elif (value := _value(node[2], row)) is not None:
                row[key] = kept[key] = value
        return row

    def value(self, row: Mapping[str, Any], given: Mapping[str, Any] | None = None) -> Cell:
        """Its value for one row of inputs. None if it needs a missing input, divides by zero or overflows.

        `given` sets some of its parts, by their text, to values of one's choice.
        """
        value: Cell = _value(_with_parts(self.tree, given) if given else self.tree, row)
        return value

    def parts(self) -> dict[str, list[str]]:
        """The texts of its conditions, branches and compound terms, and last its own.

        Each has the names, and the texts of earlier parts, that it reads directly.
        """
        found: dict[str, list[str]] = {}
        found[self.text] = self.parents if self.remembered else _inputs(self.tree, found)
        return found

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"


def cell(value: Any) -> Cell:
    """A value as formulas see it: a finite number, a label, or None. Yes is 1, and no is 0."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, str):  # NumPy's strings and enums are subclasses.
        return str.__str__(value)
    if isinstance(value, _NUMERIC):
        try:
            return number if math.isfinite(number := float(value)) else None
        except (OverflowError, ValueError):
            return None
    return str(list(value)) if isinstance(value, list | tuple) else None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Formula:
    formula = Formula(read(text))
    try:
        read(formula.text)
    except BadInput as error:  # Rules are stored in their standard spelling, which may be longer.
        raise BadInput(f"The formula {text!r:.80} is too long. {error}") from None
    return formula


def _summary(node: Tree, past: list[Any], value: Cell) -> tuple[Cell, list[Any]]:
    """Its value at this turn, and what the next needs: the latest turns' values, or else a running figure."""
    op, turns = node[0], int(node[2][1]) if len(node) > 2 else 0
    if op == "lag":
        past = [*(past or [None] * (turns or 1)), value]
        return past[0], past[1:]
    if op == "mean" and not turns:
        total, count = past or [0.0, 0]
        if isinstance(value, float):
            total, count = total + value if math.isfinite(total + value) else 0.0, count + 1
        return total / count if count else None, [total, count]
    past = [*past, value][-turns:]
    numbers = [each for each in past if isinstance(each, float | int)]
    result = cell(_SUMMARIES[op](numbers)) if numbers or op in ("sum", "ever") else None
    return result, past if turns else [result]


def _value(tree: Tree, row: Mapping[str, Any]) -> Any:
    op = tree[0]
    if op == "value":
        return tree[1]
    if op == "name":
        return cell(row.get(tree[1]))
    if op == "if":
        test = _value(tree[1], row)
        return _value(tree[2 if test else 3], row) if isinstance(test, float) else None
    if op == ";":
        return _value(tree[2], row)
    if op == "random" or op in HISTORY:
        return cell(row.get(write(tree), 0.5 if op == "random" else None))
    operands = [_value(branch, row) for branch in tree[1:]]
    if op not in ARITHMETIC:
        return _of_any_cells(op, operands[0], operands[-1])
    try:
        return None if None in operands or str in map(type, operands) else cell(ARITHMETIC[op](*operands))
    except (ArithmeticError, ValueError):
        return None


def _of_any_cells(op: str, first: Cell, last: Cell) -> Cell:
    """The operations that also take labels or missing values."""
    if op == "default":
        return last if first is None else first
    if op == "contains":
        return float(isinstance(first, str) and isinstance(last, str) and last.casefold() in first.casefold())
    if op == "number" and isinstance(first, str):
        return cell(float(found[-1].replace(",", ""))) if (found := _NUMBER.findall(first)) else None
    if op == "number":
        return first
    if op in ("==", "!="):
        return None if first is None or last is None else float((first == last) == (op == "=="))
    decisive = last if isinstance(first, float) and bool(first) == (op == "and") else first
    return float(bool(decisive)) if isinstance(decisive, float) else None


def _with_parts(tree: Tree, given: Mapping[str, Any]) -> Tree:
    if (text := write(tree)) in given:
        return ("value", cell(given[text]))
    return (tree[0], *(_with_parts(branch, given) for branch in tree[1:])) if branches(tree) else tree


def _inputs(tree: Tree, found: dict[str, list[str]]) -> list[str]:
    """The names and the parts that this tree reads directly. It adds its parts to `found`."""
    inputs = [tree[1]] if tree[0] == "name" else []
    for branch in branches(tree):
        below = _inputs(branch, found)
        if _is_part(branch, tree[0]):
            found[write(branch)], below = below, [write(branch)]
        inputs += below
    return list(dict.fromkeys(inputs))


def _is_part(operand: Tree, op: str) -> bool:
    names = 0 if operand[0] == "name" else len(Formula(operand).parents)
    if {op, operand[0]} & {"if", "min", "max"}:
        return names > 0
    return op in ("+", "-") and operand[0] not in ("+", "-") and names > 1
