"""Forecasts an actor's latest row again, with some of its inputs set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import show
from som_agents.logs.notices import notice
from som_agents.logs.scenario import as_number, relative_change
from som_agents.opponents.causal.intervention import Explanation, beyond
from som_agents.opponents.causal.knowledge import ACTION
from som_agents.opponents.learned import forecasting
from som_agents.opponents.learned.features import table_of
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, name_key
from som_agents.opponents.learned.history import Indices, Moves, is_numeric, label_key
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.learned.regression import rounded
from som_agents.opponents.rules import Rule


def what_if(learned: Learned, player: str, given: Mapping[str, Any]) -> Explanation:
    layout, recent = learned["equation"]["layout"], learned["recent"]
    moves = forecasting.moves_for(layout, recent)
    lookback, row = forecasting.lookback_for(layout, moves), np.flatnonzero(moves.player == label_key(player))[-1:]
    earlier = lookback.periods(row, 1, moves.acted)[0]
    others = (
        (lookback.period == lookback.period[earlier])
        & (moves.player != label_key(player))
        & (earlier >= 0)
        & layout["rounds"]
    )
    places = dict.fromkeys(moves.variables, row) | {
        OWN_LAST: np.setdiff1d(lookback.own(row, 1), [-1]),
        OTHERS_LAST: np.flatnonzero(others),
    }
    before = recent[row[0]]["variables"] | {
        node: _typical([recent[r]["action"] for r in places[node]]) for node in (OWN_LAST, OTHERS_LAST)
    }
    steps = learned.get("som", {}).get("rivals", {}).get(player, {}).get("steps", [])
    before |= {step["node"]: step["value"] for step in steps if step["node"] != ACTION}
    changed, fixed = moves[np.arange(len(moves))], dict[str, Any]()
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
        rule, table = (
            Rule.from_json(learned["rules"][player]),
            table_of(forecasting.lookback_for(layout, changed), row, layout),
        )
        inputs = {name: table.columns[name].item() for name in rule.parents}
        for name in rule.outside(inputs):
            outside[name] = rule.ranges[name]
            notice(f"{name} = {show(inputs[name])} is {beyond(rule.ranges[name])}.")
        for node in sorted(
            {table.origins[name].node for name in inputs if table.origins[name].back}
            & fixed.keys()
            & moves.variables.keys()
        ):
            notice(f"{player} reacts to {node} in later periods. To see them, add --periods 4.")
    step["parents"] = before | fixed
    return Explanation(
        player, fixed, before | {ACTION: usual["value"]}, before | fixed | {ACTION: step["value"]}, [step], outside
    )


def _typical(actions: list[Any]) -> Any:
    if not actions or isinstance(actions[0], str):
        return max(actions, key=actions.count, default=None)
    return rounded([np.mean(actions)])[0]


def _step(learned: Learned, player: str, moves: Moves, row: Indices) -> Any:
    """Where the actor's rule has half the weight or more, its own value is the answer."""
    equation, options = learned["equation"], learned["equation"]["layout"]["options"]
    action = moves.action.copy()
    action[row] = "" if options else np.nan
    found = forecasting.estimates(
        equation, replace(moves, action=action), row, forecasting.central(forecasting.COVERAGE)
    )
    place = forecasting.member_names(equation).index(forecasting.RULES)
    by_rule, leads = (
        forecasting.within_limits(equation, found.guesses.values[:, place], moves, row),
        found.weights[0, place] >= 0.5,
    )

    def plain(values: Any) -> Any:
        return (
            options[values.argmax()]
            if options
            else round(values.item())
            if not equation["digits"]
            else rounded(values[0], 12)[0]
        )

    step = {"node": ACTION, "value": plain(by_rule if leads else found.value), "source": "equation", "examples": []}
    reasoning = (
        f"Computed by its rule, a fitted equation: {learned['report']['rules'][player]['text']}."
        if leads
        else "Computed by a fitted equation."
    )
    if not leads and not np.isnan(by_rule).any():
        reasoning += f" Its rule alone gives {show(plain(by_rule))}."
    if options:
        return step | {"reasoning": f"{reasoning} Its chance is {found.value[0, options.index(step['value'])]:.0%}."}
    interval = rounded(found.quantiles[0] + step["value"] - found.value[0], 12)
    return step | {
        "interval": interval,
        "reasoning": f"{reasoning} 80% interval {' to '.join(map(show, rounded(interval, 5)))}.",
    }
