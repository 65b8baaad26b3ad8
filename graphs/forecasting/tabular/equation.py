"""Evaluates a fitted equation, which is plain numbers (docs/learning.md). Our addition to SOM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.games.spaces import is_number
from som_agents.graphs.forecasting.tabular.features import EXPERIENCE, VOLATILITY, Inputs, inputs_for
from som_agents.graphs.forecasting.tabular.format import Equation, Layout, Member, Row
from som_agents.graphs.forecasting.tabular.history import Floats, Indices, Lookback, Moves

PERCENTILES = np.arange(1, 100) / 100

_ROWS_AT_ONCE, _ROWS_ONE_BY_ONE = 20_000, 30
_DEEPEST_TREE = 12
_WIDEST_LOG_RATIO = 10


@dataclass(frozen=True)
class Forecast:
    value: Floats
    """A number for each row; for a choice, a row of chances, one for each option."""
    spread: Floats
    history: Floats
    """How many of the player's earlier actions each forecast rests on."""


def rounded(values: Any, digits: int = 7) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def moves_for(layout: Layout, rows: Sequence[Row]) -> Moves:
    return Moves.of(rows, variable_kinds(layout), choice=bool(layout["options"]))


def variable_kinds(layout: Layout) -> dict[str, bool]:
    """The observations that an equation reads, and whether each is a number."""
    return dict.fromkeys(layout["numbers"], True) | dict.fromkeys(layout["labels"], False)


def forecast(equation: Equation, moves: Moves, rows: Indices) -> Forecast:
    lookback, parts = Lookback(moves), []
    for some in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
        inputs = inputs_for(lookback, some, equation["layout"])
        value = blend(equation["members"], inputs)
        if equation["layout"]["options"]:
            parts.append((value, np.zeros(len(some)), inputs.columns[EXPERIENCE]))
            continue
        value = within_limits(equation, value[:, 0], moves, some)
        value = np.round(value) if equation["whole"] else value
        parts.append((value, spread_terms(value, inputs) @ equation["spread"], inputs.columns[EXPERIENCE]))
    return Forecast(*map(np.concatenate, zip(*parts, strict=True)))


def interval(equation: Equation, found: Forecast, moves: Moves, rows: Indices, coverage: float) -> list[Floats]:
    """The lower and upper ends within which that share of the actions is expected."""
    low, high = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], PERCENTILES, equation["misses"])
    ends = (found.value + miss * found.spread for miss in (min(low, 0), max(high, 0)))
    return [within_limits(equation, end, moves, rows) for end in ends]


def within_limits(equation: Equation, values: Floats, moves: Moves, rows: Indices) -> Floats:
    for name in equation["capped_by"]:
        values = np.fmin(values, moves.variables[name][rows])
    return np.maximum(values, 0) if equation["never_negative"] else values


def spread_terms(values: Floats, inputs: Inputs) -> Floats:
    """What the size of a miss may depend on."""
    volatility, earlier = inputs.columns[VOLATILITY], inputs.columns[EXPERIENCE]
    return np.column_stack(
        [np.ones(len(values)), np.abs(values), np.nan_to_num(volatility), earlier == 0, earlier == 1]
    )


def blend(members: Sequence[Member], inputs: Inputs) -> Floats:
    return np.asarray(sum(member["weight"] * evaluate(member, inputs) for member in members))


def evaluate(member: Member, inputs: Inputs) -> Floats:
    """One column for a number, and a column of chances for each option of a choice."""
    columns, base = relative_inputs(member, inputs)
    scores = score(member, columns, len(inputs))
    if member["predicts"] == "chances":
        return softmax(scores)
    if member["predicts"] == "ratio":
        logs = base[:, None] + scores.clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO)
        return np.asarray(np.exp(logs) - member["offset"])
    return base[:, None] + scores


def on_scale(member: Member, values: Floats) -> Floats:
    return np.log(np.maximum(values, 0) + member["offset"]) if member["predicts"] == "ratio" else values


def relative_inputs(member: Member, inputs: Inputs) -> tuple[dict[str, Floats], Floats]:
    """The inputs, with earlier actions measured from the member's anchor, and that anchor on its scale."""
    if (anchor := member["anchor"]) is None:
        return inputs.columns, np.zeros(len(inputs))
    base = on_scale(member, np.nan_to_num(inputs.columns[anchor], nan=member["usual_anchor"]))
    levels = {name: on_scale(member, inputs.columns[name]) - base for name in inputs.levels}
    return inputs.columns | levels | {anchor: base}, base


def score(member: Member, columns: Mapping[str, Floats], size: int) -> Floats:
    scores = np.tile(np.array(member["intercept"], dtype=float), (size, 1))
    if member["terms"]:
        terms = np.array(list(member["terms"].values()))
        table = np.array([columns[name] for name in member["terms"]]) - terms[:, :1]
        scores += np.where(np.isnan(table), 0, table).T @ terms[:, 1:]
    if size > _ROWS_ONE_BY_ONE:
        for tree in member["trees"]:
            add_leaves(tree, columns, np.arange(size), scores)
    elif member["trees"]:
        for index in range(size):
            row = {name: column.item(index) for name, column in columns.items()}
            scores[index] += np.sum([_leaf(tree, row) for tree in member["trees"]], axis=0)
    return scores


def _leaf(node: list[Any], row: Mapping[str, float]) -> list[float]:
    while isinstance(node[0], str):
        node = node[3] if row[node[0]] > node[1] else node[2]
    return node


def add_leaves(node: list[Any], columns: Mapping[str, Floats], rows: Indices, scores: Floats) -> None:
    if not isinstance(node[0], str):
        scores[rows] += node
    elif len(rows):
        name, threshold, lower, higher = node
        above = columns[name][rows] > threshold
        add_leaves(lower, columns, rows[~above], scores)
        add_leaves(higher, columns, rows[above], scores)


def softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fault(equation: Equation) -> str | None:
    """Why an equation of the right shape still cannot be evaluated, if it cannot."""
    layout, kinds = equation["layout"], variable_kinds(equation["layout"])
    if stray := {*layout["recurring"]} - {*kinds} or {*equation["capped_by"], *layout["numbers"]} - _numbers(kinds):
        return f"its equation has no such observation as {min(stray)!r}"
    row = Row(episode="", round=0, player="", action=None, variables={})
    names = inputs_for(Lookback(moves_for(layout, [row])), np.arange(1), layout).columns
    outputs = len(layout["options"] or [None])
    if abs(sum(member["weight"] for member in equation["members"]) - 1) > 1e-3:
        return "the weights of its equation's members do not add up to 1"
    if not layout["options"] and (len(equation["spread"]), len(equation["misses"])) != (5, len(PERCENTILES)):
        return "its equation's interval needs 5 numbers in 'spread' and 99 in 'misses'"
    for index, member in enumerate(equation["members"]):
        if stray := {*member["terms"], member["anchor"] or EXPERIENCE} - {*names}:
            return f"member {index} of its equation reads the unknown input {min(stray)!r}"
        sizes = {len(member["intercept"]), *(len(term) - 1 for term in member["terms"].values())}
        if sizes != {outputs} or (member["predicts"] == "chances") != bool(layout["options"]):
            return f"member {index} of its equation does not fit the action"
        if member["predicts"] == "ratio" and member["offset"] <= 0:
            return f"member {index} of its equation needs an offset above 0"
        for number, tree in enumerate(member["trees"]):
            if not _is_tree(tree, names, outputs, _DEEPEST_TREE):
                return f"tree {number} of member {index} of its equation is malformed"
    return None


def _numbers(kinds: Mapping[str, bool]) -> set[str]:
    return {name for name, numeric in kinds.items() if numeric}


def _is_tree(node: Any, names: Mapping[str, Any], outputs: int, depth: int) -> bool:
    if not isinstance(node, list) or not node or depth < 0:
        return False
    if not isinstance(node[0], str):
        return len(node) == outputs and all(map(is_number, node))
    is_split = len(node) == 4 and node[0] in names and is_number(node[1])
    return is_split and all(_is_tree(child, names, outputs, depth - 1) for child in node[2:])
