"""A formula that a person can read and code can run: `balance if health <= 3 else 0.3 * balance`."""

import math
import operator
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.games.formula_syntax import Tree, branches, read, walk, write

Cell = float | str | None
Role = Literal["condition", "branch", "term", "result"]
_Compiled = Callable[[Mapping[str, Any]], Any]

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "negative": operator.neg,
    "not": operator.not_,
    "min": min,
    "max": max,
    "abs": abs,
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "log": math.log,
    "exp": math.exp,
}


class Part(NamedTuple):
    """A step on the way to a formula's value. Its `inputs` are names, or the texts of earlier parts."""

    text: str
    role: Role
    inputs: list[str]


class Formula:
    """A bounded tree of arithmetic, `min`, `max`, comparisons and `if`. It is data, and never runs as code.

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
        if names is not None:
            for name in formula.parents:
                if name not in names:
                    raise unknown("name in a formula,", name[:80], names)
        return formula

    @cached_property
    def text(self) -> str:
        """The standard spelling. A name that is not one plain word stands in backticks."""
        return write(self.tree)

    @property
    def parents(self) -> list[str]:
        """The names that it reads."""
        return list(dict.fromkeys(node[1] for node in walk(self.tree) if node[0] == "name"))

    def value(self, row: Mapping[str, Any], given: Mapping[str, Any] | None = None) -> Cell:
        """Its value for one row of inputs. None if it needs a missing input, divides by zero or overflows.

        `given` sets some of its parts, by their text, to values of one's choice.
        """
        if given:
            return Formula(_with_parts(self.tree, given)).value(row)
        value: Cell = self._compiled(row)
        return value

    def parts(self) -> list[Part]:
        """Its conditions, branches and compound terms, each after its inputs. The last part is the whole."""
        found: dict[str, Part] = {}
        _add_part(self.tree, "result", found)
        return list(found.values())

    @cached_property
    def _compiled(self) -> _Compiled:
        return _compile(self.tree)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.tree,)

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"


def cell(value: Any) -> Cell:
    """A value as formulas see it: a finite number, a label, or None. Yes is 1, and no is 0."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, str):  # NumPy's strings and enums are subclasses.
        return str.__str__(value)
    if isinstance(value, float | int | Real | Decimal | np.bool_):
        try:
            number = float(value)
        except (OverflowError, ValueError):
            return None
        return number if math.isfinite(number) else None
    return str(list(value)) if isinstance(value, list | tuple) else None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Formula:
    formula = Formula(read(text))
    try:
        read(formula.text)
    except BadInput as error:  # Rules are stored in their standard spelling, which may be longer.
        raise BadInput(f"The formula {text!r:.80} is too long. {error}") from None
    return formula


def _compile(tree: Tree) -> _Compiled:
    op, first = tree[:2]
    if op == "value":
        return lambda row: first
    if op == "name":
        return lambda row: cell(row.get(first))
    operands = [_compile(branch) for branch in tree[1:]]

    def choose(row: Mapping[str, Any]) -> Any:
        test = operands[0](row)
        return operands[1 if test else 2](row) if isinstance(test, float) else None

    def join(row: Mapping[str, Any]) -> Any:
        for operand in operands:
            if not isinstance(value := operand(row), float):
                return None
            if bool(value) == (op == "or"):
                break
        return float(bool(value))

    def match(row: Mapping[str, Any]) -> Any:
        left, right = operands[0](row), operands[1](row)
        return None if left is None or right is None else float((left == right) == (op == "=="))

    def calculate(row: Mapping[str, Any]) -> Any:
        values = [operand(row) for operand in operands]
        for value in values:
            if not isinstance(value, float):
                return None
        try:
            result = float(_OPERATIONS[op](*values))
        except (ArithmeticError, ValueError):
            return None
        return result if math.isfinite(result) else None

    return {"if": choose, "and": join, "or": join, "==": match, "!=": match}.get(op, calculate)


def _with_parts(tree: Tree, given: Mapping[str, Any]) -> Tree:
    if (text := write(tree)) in given:
        return ("value", cell(given[text]))
    return (tree[0], *(_with_parts(branch, given) for branch in tree[1:])) if branches(tree) else tree


def _add_part(tree: Tree, role: Role, found: dict[str, Part]) -> str:
    inputs = list(dict.fromkeys(_inputs(tree, found)))
    text = write(tree)
    found.setdefault(text, Part(text, role, inputs))
    return text


def _inputs(tree: Tree, found: dict[str, Part]) -> list[str]:
    if tree[0] == "name":
        return [tree[1]]
    inputs = []
    for place, branch in enumerate(branches(tree)):
        role = _role(tree[0], place, branch)
        inputs += [_add_part(branch, role, found)] if role else _inputs(branch, found)
    return inputs


def _role(op: str, place: int, branch: Tree) -> Role | None:
    """What makes this operand a part of its own, if anything does."""
    names = len(Formula(branch).parents)
    if not names or branch[0] == "name":
        return None
    if op == "if" and place == 0:
        return "condition"
    if op in ("if", "min", "max") or branch[0] in ("if", "min", "max"):
        return "branch"
    return "term" if op in ("+", "-") and branch[0] not in ("+", "-") and names > 1 else None
