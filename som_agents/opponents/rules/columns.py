"""A table of inputs as arrays, and a formula's value in all of its rows at once."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.formula import ARITHMETIC, Formula, cell
from som_agents.games.formula_syntax import HISTORY, Tree

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Column = NDArray[Any]
"""Floats with NaN for a missing one, or objects if there are labels, with None for a missing one."""
Table = Mapping[str, Column]

ROW_BY_ROW = (*HISTORY, ";", "default", "number", "contains", "random")
_ARITHMETIC = ARITHMETIC | {f.__name__: f for f in (np.floor, np.ceil, np.sqrt, np.log, np.exp)}
_ARITHMETIC |= {"min": np.minimum, "max": np.maximum, "round": np.rint, "**": np.power, "not": np.logical_not}


def as_column(values: Any) -> Column:
    if getattr(getattr(values, "dtype", None), "kind", "O") in "fiub" and isinstance(values.dtype, np.dtype):
        return np.where(np.isfinite(floats := np.asarray(values, dtype=float)), floats, np.nan)
    cells = [cell(value) for value in values]
    return np.array(cells, dtype=object if str in map(type, cells) else float)


def has_labels(column: Column) -> bool:
    return column.dtype.kind == "O"


def is_known(column: Column) -> Mask:
    known: Mask = column != None if has_labels(column) else ~np.isnan(column)  # noqa: E711
    return known


def take(table: Table, rows: Any) -> dict[str, Column]:
    return {name: column[rows] for name, column in table.items()}


def numbers(column: Column) -> Floats:
    """The column with its labels as missing."""
    if not has_labels(column):
        return column
    return np.array([value if isinstance(value, float) else np.nan for value in column.flat]).reshape(column.shape)


def evaluate(tree: Tree, table: Table, count: int) -> Column:
    """What `Formula.value` gives for each row. A constant may be an array of shape (variants, 1)."""
    with np.errstate(all="ignore"):
        values = _evaluate(tree, table)
    return values if values.shape[-1:] == (count,) else np.broadcast_to(values, (*values.shape[:-1], count))


def _evaluate(tree: Tree, table: Table) -> Column:
    op, first = tree[0], tree[-1]
    if op in ROW_BY_ROW:
        return _row_by_row(Formula(tree), table)
    if op == "value":
        return np.asarray(first, dtype=object if isinstance(first, str) else float)
    if op == "name":
        return table.get(first, np.array(np.nan))
    operands = [_evaluate(branch, table) for branch in tree[1:]]
    if op == "if":
        test, yes, no = numbers(operands[0]), operands[1], operands[2]
        if has_labels(yes) or has_labels(no):
            yes, no = (np.where(is_known(side), side, np.array(None)) for side in (yes, no))
        return np.where(np.isnan(test), np.array(None) if has_labels(yes) else np.nan, np.where(test != 0, yes, no))
    if op in ("==", "!="):
        left, right = operands
        return np.where(is_known(left) & is_known(right), (left == right) == (op == "=="), np.nan)
    values = [numbers(operand) for operand in operands]
    if op in ("and", "or"):
        decided = np.isnan(values[0]) | ((values[0] != 0) == (op == "or"))
        return np.asarray(np.abs(np.sign(np.where(decided, *values))))
    result = reduce(_ARITHMETIC[op], values) if values[1:] else _ARITHMETIC[op](*values)
    # A comparison or a power would hide a missing operand.
    return np.where(np.isfinite(result) & ~np.isnan(values[0] - values[-1]), result, np.nan)


def _row_by_row(formula: Formula, table: Table) -> Column:
    """The rows are one player's turns in order. Where `round` falls, a new episode begins."""
    names, rows = list(table), zip(*(column.tolist() for column in table.values()), strict=True)
    values, kept, round = [], dict[str, Any](), 0
    for row in (dict(zip(names, cells, strict=True)) for cells in rows):
        kept, round = {} if row.get("round", round) < round else kept, row.get("round", round)
        values.append(formula.value(formula.follow(row, kept)))
    return as_column(values or [None])
