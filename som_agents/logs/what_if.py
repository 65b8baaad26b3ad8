"""Forecasts an actor's latest row again, with some of its inputs set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import show
from som_agents.logs.notices import notice
from som_agents.logs.scenario import as_number, relative_change
from som_agents.opponents.causal.intervention import Explanation, beyond
from som_agents.opponents.causal.knowledge import ACTION
from som_agents.opponents.learned.features import Features
from som_agents.opponents.learned.forecasting import estimates, within_limits
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, name_key, rounded
from som_agents.opponents.learned.history import Indices, Moves, is_numeric, label_key
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.rules import Rule


def what_if(learned: Learned, player: str, given: Mapping[str, Any]) -> Explanation:
    layout, recent = learned["equation"]["layout"], learned["recent"]
    past, changed = Features(layout, moves := Moves.of(recent, layout)), Moves.of(recent, layout)
    row = np.flatnonzero(moves.player == label_key(player))[-1:]
    earlier = past.periods(row, 1, moves.acted)[0]
    others = (past.period == past.period[earlier]) & (moves.player != label_key(player)) & (earlier >= 0)
    last = {OWN_LAST: np.setdiff1d(past.previous[row], -1), OTHERS_LAST: np.flatnonzero(others & layout["rounds"])}
    before = recent[row[0]]["variables"] | {node: _typical([recent[r]["action"] for r in last[node]]) for node in last}
    steps = learned.get("som", {}).get("rivals", {}).get(player, {}).get("steps", [])
    before |= {step["node"]: step["value"] for step in steps if step["node"] != ACTION}
    places, fixed = dict.fromkeys(moves.variables, row) | last, dict[str, Any]()
    for name, value in given.items():
        if relative_change(value) is not None:
            raise BadInput("A change in percent lasts, so it is a scenario. Use: model.scenario(set, periods=4)")
        if (node := name_key(name)) in learned["report"].get("constant", ()):
            raise BadInput(f"The log cannot answer, as {node} never varied in it.")
        if node not in places:
            raise unknown("node", name, list(places))
        if not len(places[node]):
            raise BadInput(f"{node} cannot be set, as no such action came before this player's latest.")
        column = changed.variables.get(node, changed.action)
        fixed[node] = as_number(name, value) if is_numeric(column) else value
        column[places[node]] = fixed[node] if is_numeric(column) else label_key(value)
    usual, step = (_step(learned, player, each, row) for each in (moves, changed))
    outside = {}
    if player in learned.get("rules", {}):
        rule, table = Rule.from_json(learned["rules"][player]), Features(layout, changed).table(row)
        inputs = {name: table.columns[name].item() for name in rule.parents}
        outside = {name: rule.ranges[name] for name in rule.outside(inputs)}
        for name, seen in outside.items():
            notice(f"{name} = {show(inputs[name])} is {beyond(seen)}.")
        lagged = {table.origins[name].node for name in inputs if table.origins[name].back}
        for node in sorted(lagged & fixed.keys() - last.keys()):
            notice(f"{player} reacts to {node} in later periods. To see them, add --periods 4.")
    after, steps = before | fixed | {ACTION: step["value"]}, [step | {"parents": before | fixed}]
    return Explanation(player, fixed, before | {ACTION: usual["value"]}, after, steps, outside)


def _typical(actions: list[Any]) -> Any:
    if not actions or isinstance(actions[0], str):
        return max(actions, key=actions.count, default=None)
    return rounded([np.mean(actions)])[0]


def _step(learned: Learned, player: str, moves: Moves, row: Indices) -> Any:
    """Where the actor's rule has half the weight or more, its own value is the answer."""
    equation, options = learned["equation"], learned["equation"]["layout"]["options"]
    found, place = estimates(equation, moves, row), len(equation["members"])
    by_rule = within_limits(equation, found.guesses.values[:, place], moves, row)

    def plain(values: Any) -> Any:
        if options:
            return options[values.argmax()]
        return rounded(values[0], 12)[0] if equation["digits"] else round(values.item())

    value, reasoning = plain(found.value), "Computed by a fitted equation."
    if found.weights[0, place] >= 0.5:
        text = learned["report"]["rules"][player]["text"]
        value, reasoning = plain(by_rule), f"Computed by its rule, a fitted equation: {text}."
    elif not np.isnan(by_rule).any():
        reasoning += f" Its rule alone gives {show(plain(by_rule))}."
    step = {"node": ACTION, "value": value, "source": "equation", "examples": []}
    if options:
        return step | {"reasoning": f"{reasoning} Its chance is {found.value[0, options.index(value)]:.0%}."}
    low, high = rounded(found.quantiles[0] + value - found.value[0], 10)
    return step | {"interval": [low, high], "reasoning": f"{reasoning} 80% interval {low:.6g} to {high:.6g}."}
