"""Opponents of one kind often follow one form of rule, which all their actions together show best."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.games.formula_syntax import walk
from som_agents.opponents.rules.columns import as_column
from som_agents.opponents.rules.rule import Rule
from som_agents.opponents.rules.score import Scorer
from som_agents.opponents.rules.search import FEWEST_ROWS, find_rule, refit

_FEWEST_TOGETHER = 100
_NATS_TO_REPLACE = 6.0

History = tuple[Mapping[str, Any], Any]
"""One opponent's columns, and its numeric actions."""


def with_shared_form(histories: Mapping[str, History], own: Mapping[str, Rule]) -> dict[str, Rule]:
    """Each opponent's own rule, or the rule of all of them with its own constants if that is clearly the better."""
    rules, counts = dict(own), [len(actions) for _, actions in histories.values()]
    if len(counts) < 2 or sum(counts) < _FEWEST_TOGETHER:
        return rules
    tables = [columns for columns, _ in histories.values()]
    names = [name for name in tables[0] if all(name in table for table in tables)]
    together = {name: np.concatenate([as_column(table[name]) for table in tables]) for name in names}
    everyones = np.concatenate([as_column(actions) for _, actions in histories.values()])
    if not (form := find_rule(together, everyones, choice=False, changes=())):
        return rules
    for opponent, (columns, actions) in histories.items():
        rule = own.get(opponent)
        if len(actions) < FEWEST_ROWS or (rule and (rule.since or not rule.error)):
            continue
        shared = refit(form.text, columns, actions)
        scorer = Scorer(dict.fromkeys([*columns, *(rule.parents if rule else ())], everyones), actions)
        # The form is paid for by all together, and only its constants by each.
        constants = sum(scorer.length(node) for node in walk(shared.formula.tree) if node[0] == "value")
        before, length = (rule.error, scorer.length(rule.formula.tree)) if rule else (shared.baseline, 0)
        saved = shared.rows * math.log(max(before, 1e-300) / max(shared.error, 1e-300))
        gain = round(shared.gain + scorer.length(shared.formula.tree) - constants, 3)
        if gain > 0 and saved + length - constants * bool(rule) > _NATS_TO_REPLACE:
            rules[opponent] = replace(shared, gain=gain)
    return rules
