"""Scores forecasts of rows that were held out, beside the simple baselines, and reports each actor's rule."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from som_agents.logs.log import Log
from som_agents.opponents.learned import weighing
from som_agents.opponents.learned.features import Table
from som_agents.opponents.learned.forecasting import RULES, Estimates, action_table, member_names
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST
from som_agents.opponents.learned.history import Floats, Indices, Lookback, at, codes
from som_agents.opponents.learned.members import LAST_VALUE
from som_agents.opponents.learned.training import Trained
from som_agents.results.statistics import interval

SHARE_HELD_OUT = 0.2
_FEWEST_UNITS = (3, 8, 8)
"""Of episodes, actors and rounds, for an interval."""


def _errors(values: Floats, actions: Floats) -> Floats:
    """The absolute error, or 1 where the likeliest option was not chosen. NaN where there is no forecast."""
    if actions.shape[1] == 1:
        return weighing.loss(values, actions)
    return np.where(np.isnan(values[:, 0]), np.nan, 1 - actions[np.arange(len(actions)), values.argmax(axis=1)])


def scores(trained: Trained, lookback: Lookback, rows: Indices, found: Estimates) -> dict[str, Any]:
    """Over the rows that have an earlier action by their actor, as "same as last time" needs one; or else over all."""
    moves, layout, actions = lookback.moves, trained.equation["layout"], found.guesses.actions
    last = action_table(layout, at(moves.action, lookback.own(rows)[:, 0]))
    counted = ~found.guesses.is_first | found.guesses.is_first.all()
    units = [codes(column[rows])[counted] for column in (moves.episode, moves.player, moves.round)]
    guesses = dict(zip(member_names(trained.equation), found.guesses.values.swapaxes(0, 1), strict=True))
    simple = {recipe.name: guesses[recipe.name] for recipe in trained.recipes if recipe.method == "baseline"}

    def summary(name: str, each: Floats) -> dict[str, Any]:
        if np.isnan(each := each[counted].astype(float)).any():
            return {name: None, f"{name}_interval": None}
        is_share = name == "coverage" or (bool(layout["options"]) and name.endswith("error"))
        return {name: float(each.mean()), f"{name}_interval": interval_over(each, units, share=is_share)}

    # Where no rule has a value, the readable forecast is "same as last time".
    by_rule = np.where(np.isnan(guesses[RULES]), last, guesses[RULES]) * (1 if trained.rules else np.nan)
    errors = {"error": found.value, "last_value_error": last, "rule_error": by_rule}
    errors = {name: _errors(values, actions) for name, values in errors.items()}
    report: dict[str, Any] = {"rows": int(counted.sum()), "all_rows": len(rows)}
    report["all_rows_error"] = float(errors["error"].mean())
    if layout["options"]:
        errors["log_loss"] = weighing.loss(found.value, actions)
        report["baseline_log_loss"] = float(min(weighing.loss(v, actions)[counted].mean() for v in simple.values()))
    else:
        (low, high), slack = found.quantiles.T, 1e-9 * np.abs(actions[:, 0])
        errors |= {"coverage": (low - slack <= actions[:, 0]) & (actions[:, 0] <= high + slack), "width": high - low}
    for name, each in errors.items():
        report |= summary(name, each)
    rivals = [{"name": n} | summary("error", _errors(v, actions)) for n, v in ({LAST_VALUE: last} | simple).items()]
    if known := [rival for rival in rivals if rival["error"] is not None]:
        report["baseline"] = min(known, key=lambda rival: rival["error"])
    return report


def rules_for_report(log: Log, trained: Trained, table: Table, found: Estimates) -> dict[str, Any]:
    """These are the very rules that were scored on the held-out rows of the `table`."""
    layout, place = trained.equation["layout"], member_names(trained.equation).index(RULES)
    action, per = layout["action"], layout.get("per")
    errors = [_errors(values, found.guesses.actions) for values in (found.guesses.values[:, place], found.value)]
    counted = ~np.isnan(errors[0]) & (~found.guesses.is_first | found.guesses.is_first.all())
    rules, uses = {}, Counter(rule.text for rule in trained.rules.values())
    for player, rule in sorted(trained.rules.items()):
        own, inputs = counted & (table.players == player), []
        for name, origin in ((name, table.origins[name]) for name in rule.parents):
            column = action if origin.node in (OWN_LAST, OTHERS_LAST) else origin.node
            inputs.append({"name": name, "column": column, "periods_back": origin.back})
            inputs[-1] |= {"effect": rule.effects.get(name), "range": rule.ranges[name]}
        text, key = f"{per} * ({rule.text})" if per else rule.text, found.guesses.keys[own][-1] if own.any() else player
        rules[log.spellings[player]] = {
            "text": f"{action} = {text}" if action.isidentifier() else text,
            "parents": [*dict.fromkeys(filter(None, [per, *(each["column"] for each in inputs)]))],
            "words": rule.words(f"{action}_per_{per}" if per else action),
            "inputs": inputs,
            "weight": round(found.record["actors"].get(key, found.record["pooled"])[place], 3),
            "fitted_on": rule.rows,
            "changed_strategy": bool(rule.since),
            "shared": uses[rule.text] > 1,
            "rows": int(own.sum()),
            "error": float(errors[0][own].mean()) if own.any() else None,
            "model_error": float(errors[1][own].mean()) if own.any() else None,
        }
    return rules


def rule_types(trained: Trained, actors: int) -> dict[str, float]:
    """The share of the actors with each rule of choice, or with a rule for a number that reads the same inputs."""
    kinds = Counter({"no rule": actors - len(trained.rules)})
    for rule in trained.rules.values():
        if rule.choice:
            kinds[rule.text if rule.parents else f"always {rule.text}"] += 1
        else:
            kinds[f"follows {', '.join(sorted(rule.parents))}" if rule.parents else "a constant"] += 1
    return {kind: round(count / actors, 3) for kind, count in kinds.most_common() if count}


def interval_over(values: Floats, units: Sequence[Indices], *, share: bool = False) -> list[float | None] | None:
    """95%. Rows of one episode are not independent, so the unit is the first in `units` of which there are enough."""
    for unit, fewest in zip(units, _FEWEST_UNITS, strict=False):
        counts, totals = np.bincount(unit), np.bincount(unit, values)
        counts, totals = counts[counts > 0], totals[counts > 0]
        if len(counts) >= fewest or len(counts) == len(values) >= _FEWEST_UNITS[0]:
            # These have the rows' mean as their own, and its variance under unequal units.
            weighted = values.mean() + (totals - values.mean() * counts) / counts.mean()
            return list(interval(weighted.tolist(), (0, 1 if share else np.inf)))
    return None
