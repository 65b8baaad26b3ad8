"""Checks that an equation from a file can be evaluated."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.formula import Formula
from som_agents.games.spaces import is_number
from som_agents.opponents.learned.equation import PERCENTILES, moves_for, variable_kinds
from som_agents.opponents.learned.features import EXPERIENCE, inputs_for
from som_agents.opponents.learned.format import Equation, Row
from som_agents.opponents.learned.history import Lookback
from som_agents.opponents.learned.named_inputs import origins

_DEEPEST_TREE = 12


def fault(equation: Equation) -> str | None:
    """Why an equation of the right shape still cannot be evaluated, if it cannot."""
    layout, kinds = equation["layout"], variable_kinds(equation["layout"])
    read = {
        *layout["recurring"],
        *layout.get("states", []),
        *(equation["widening"]["missing"] if "widening" in equation else ()),
    }
    if stray := read - {*kinds} or {*equation["capped_by"], *layout["numbers"], *layout.get("usual", {})} - _numbers(
        kinds
    ):
        return f"its equation has no such observation as {min(stray)!r}"
    if cause := _fault_of_readable_parts(equation):
        return cause
    row = Row(episode="", round=0, player="", action=None, variables={})
    inputs = inputs_for(Lookback(moves_for(layout, [row])), np.arange(1), layout)
    names, outputs = inputs.columns, len(layout["options"] or [None])
    if abs(sum(member["weight"] for member in equation["members"]) - 1) > 1e-3:
        return "the weights of its equation's members do not add up to 1"
    if not layout["options"] and (len(equation["spread"]) not in (5, 6) or len(equation["misses"]) != len(PERCENTILES)):
        return "its equation's interval needs 5 or 6 numbers in 'spread' and 99 in 'misses'"
    for index, member in enumerate(equation["members"]):
        if stray := {*member["terms"], member["anchor"] or EXPERIENCE} - {*names} or {*member.get("by_option", {})} - {
            *inputs.by_option
        }:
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


def _fault_of_readable_parts(equation: Equation) -> str | None:
    layout = equation["layout"]
    known, outputs = origins(layout), len(layout["options"] or [None])
    if stray := {*layout.get("lags", [])} - {*known}:
        return f"its equation has no such lag as {min(stray)!r}"
    if layout.get("patterns") and not layout["options"]:
        return "its equation has patterns of choices, and predicts a number"
    for name, scores in layout.get("texts", {}).items():
        if any(
            len(row) != outputs
            for score in scores
            for row in (*score["weights"].values(), *score.get("meaning", []), score.get("usual", [0] * outputs))
        ):
            return f"the weights of the words in {name!r} do not fit the action"
    for player, rule in equation.get("rules", {}).items():
        try:
            Formula.parse(rule["text"], known)
        except BadInput as error:
            return f"the rule of {player!r} cannot be read. {str(error).removesuffix('.')}"
        if not 0 <= rule["weight"] <= 1:
            return f"the rule of {player!r} needs a weight from 0 to 1"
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
