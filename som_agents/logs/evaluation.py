"""Scores forecasts of rows that were held out, beside the simple baselines, and reports on rules and inputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.log import Log
from som_agents.opponents.learned.features import WHO, Features, Table, action_table
from som_agents.opponents.learned.forecasting import member_values
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Equation
from som_agents.opponents.learned.history import Column, Floats, Indices, at, codes, is_numeric
from som_agents.opponents.learned.members import LAST_VALUE
from som_agents.opponents.learned.training import Trained
from som_agents.opponents.learned.weighing import Estimates, combined, loss
from som_agents.results.statistics import interval

SHARE_HELD_OUT = 0.2
_ROWS_TO_SHUFFLE = 5000


def require_unseen(log: Log, test: Log) -> None:
    """Refuses a test log that was learned from. A few rows may agree by chance, and many do among a few options."""
    names = sorted(test.moves.variables.keys() & log.moves.variables.keys())
    columns = ([m.episode, m.round, m.player, m.action, *map(m.variables.get, names)] for m in (log.moves, test.moves))
    seen, rows = (pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(each))), index=False) for each in columns)
    is_telling = is_numeric(test.moves.action) and len(set(test.moves.action.tolist())) > 10
    again, is_dated = rows.isin(seen).to_numpy() & test.moves.acted, "Y" in log.columns.get("periods", "")
    if again.mean() > (0 if is_dated else 0.2 if is_telling and names else 0.95):
        raise BadInput(f"{test.table.place(again)}: also in {log.table.name}, so not unseen. Delete them from one.")


def report_on(log: Log, trained: Trained, features: Features, rows: Indices, found: Estimates) -> dict[str, Any]:
    """The parts of the report that rest on the forecasts of these held-out rows."""
    equation, table, is_first = trained.equation, features.table(rows), found.guesses.history == 0
    names = [*(recipe.name for recipe in trained.recipes), "rules", *equation["advisers"]]
    weights = Counter(dict(zip(names, found.weights.mean(axis=0).round(3).tolist(), strict=True)))
    # "Same as last time" needs an earlier action by the same actor.
    counted = ~is_first | is_first.all()
    last = action_table(features.layout, at(features.moves.action, features.previous[rows]))
    return {
        "test": _scores(trained, features, rows, found, counted, last),
        "validation": trained.validation,
        "members": {name: weight for name, weight in weights.most_common() if weight >= 0.01},
        "effects": _importances(equation, table, found),
        "rules": {log.spellings[p]: _rule(trained, p, table, found, counted, last) for p in sorted(trained.rules)},
    }


def _errors(values: Floats, actions: Floats) -> Floats:
    """The absolute error, or 1 where the likeliest option was not chosen. NaN where there is no forecast."""
    if actions.shape[1] == 1:
        return loss(values, actions)
    return np.where(np.isnan(values[:, 0]), np.nan, 1 - actions[np.arange(len(actions)), values.argmax(axis=1)])


def _scores(
    trained: Trained, features: Features, rows: Indices, found: Estimates, counted: Column, last: Floats
) -> dict[str, Any]:
    moves, (values, actions, *_), is_choice = features.moves, found.guesses, bool(features.options)
    units = [codes(column[rows]) for column in (moves.episode, moves.player, moves.round)]
    simple = {each.name: values[:, place] for place, each in enumerate(trained.recipes) if each.method == "baseline"}
    # Where no rule has a value, the readable forecast is "same as last time".
    by_rule = values[:, len(trained.recipes)]
    by_rule = np.where(np.isnan(by_rule), last, by_rule) if trained.rules else by_rule

    def errors(**guesses: Floats) -> dict[str, Any]:
        return means({name: _errors(each, actions) for name, each in guesses.items()}, units, counted, share=is_choice)

    report = errors(error=found.value, last_value_error=last, rule_error=by_rule) | {"rows": int(counted.sum())}
    report |= {"all_rows": len(rows), "all_rows_error": float(_errors(found.value, actions).mean())}
    if is_choice:
        report |= means({"log_loss": loss(found.value, actions)}, units, counted)
        report["baseline_log_loss"] = float(min(loss(each, actions)[counted].mean() for each in simple.values()))
    else:
        (low, high), slack = found.quantiles.T, 1e-9 * np.abs(actions[:, 0])
        is_held = (low - slack <= actions[:, 0]) & (actions[:, 0] <= high + slack)
        report |= means({"coverage": is_held}, units, counted, share=True)
        report |= means({"width": high - low}, units, counted)
    rivals = [{"name": name, **errors(error=each)} for name, each in ({LAST_VALUE: last} | simple).items()]
    if known := [rival for rival in rivals if rival["error"] is not None]:
        report["baseline"] = min(known, key=lambda rival: rival["error"])
    return report


def _rule(
    trained: Trained, player: str, table: Table, found: Estimates, counted: Column, last: Floats
) -> dict[str, Any]:
    """It is the very rule that was scored on the held-out rows of the `table`."""
    layout, rule, place = trained.equation["layout"], trained.rules[player], len(trained.recipes)
    action, per, (values, actions, keys, *_) = layout["action"], layout.get("per"), found.guesses
    own = counted & (table.players == player) & ~np.isnan(values[:, place, 0])
    inputs: list[dict[str, Any]] = []
    for name, origin in ((name, table.origins[name]) for name in rule.parents):
        column = action if origin.node in (OWN_LAST, OTHERS_LAST) else origin.node
        evidence = {"effect": rule.effects.get(name), "range": rule.ranges[name]}
        inputs.append({"name": name, "column": column, "periods_back": origin.back, **evidence})
    text, key = f"{per} * ({rule.text})" if per else rule.text, keys[own][-1] if own.any() else player
    guesses = {"error": values[:, place], "model_error": found.value, "last_value_error": last}
    scored = ((name, _errors(each[own], actions[own])) for name, each in guesses.items())
    return {
        "text": f"{action} = {text}" if action.isidentifier() else text,
        "parents": [*dict.fromkeys(filter(None, [per, *(each["column"] for each in inputs)]))],
        "words": rule.words(f"{action}_per_{per}" if per else action),
        "inputs": inputs,
        "weight": round(found.record["actors"].get(key, found.record["pooled"])[place], 3),
        "fitted_on": rule.rows,
        "changed_strategy": bool(rule.since),
        "rows": int(own.sum()),
        **{name: float(errors.mean()) if own.any() and np.isfinite(errors).all() else None for name, errors in scored},
    }


def rule_types(trained: Trained, actors: int) -> dict[str, float]:
    """The share of the actors with each rule of choice, or with a rule for a number that reads the same inputs."""
    kinds = Counter({"no rule": actors - len(trained.rules)})
    for rule in trained.rules.values():
        if rule.choice:
            kinds[rule.text if rule.parents else f"always {rule.text}"] += 1
        else:
            kinds[f"follows {', '.join(sorted(rule.parents))}" if rule.parents else "a constant"] += 1
    return {kind: round(count / actors, 3) for kind, count in kinds.most_common() if count}


def _importances(equation: Equation, table: Table, found: Estimates) -> dict[str, float]:
    """For each input, the share of the whole model's error with that input shuffled which knowing it removes."""
    nodes = [node for node in dict.fromkeys(origin.node for origin in table.origins.values()) if node != WHO]
    rng, count = np.random.default_rng(0), len(nodes) + 1
    rows = np.resize(rng.permutation(len(table)), min(max(len(table), 200), _ROWS_TO_SHUFFLE // count))
    copies, donors = table[np.tile(rows, count)], table[rng.integers(len(table), size=len(rows))]
    for name, copy in (copies.columns | copies.by_option).items():
        if (node := table.origins[name].node) != WHO:
            np.split(copy, count)[nodes.index(node)][:] = (donors.columns | donors.by_option)[name]
    values = member_values(equation, copies)
    weights = np.tile(found.weights[rows, : values.shape[1]], (count, 1))
    mixed = combined(values, weights, equation["record"]["trim"])[0].reshape(count, len(rows), -1)
    losses = (loss(mixed, found.guesses.actions[rows]) / found.guesses.sizes[rows]).mean(axis=1)
    # Against a floor, or a perfect fit would credit every input with removing its rounding errors.
    effects = np.maximum(losses[:-1] - losses[-1], 0) / np.maximum(losses[:-1], 1e-3 * losses.max() + 1e-12)
    return {node: round(effect, 3) for effect, node in sorted(zip(effects.tolist(), nodes, strict=True), reverse=True)}


def means(scores: Mapping[str, Column], units: Sequence[Indices], rows: Column, share: bool = False) -> dict[str, Any]:
    """Each score's mean over these rows, and its 95% interval. Both are None if a row has no score.

    Rows of one episode are not independent, so the unit is the first of the episodes, actors and rounds in `units`
    of which there are enough.
    """
    found: dict[str, Any] = {}
    for name, values in ((name, each[rows].astype(float)) for name, each in scores.items()):
        found |= {name: None if np.isnan(values).any() else float(values.mean()), f"{name}_interval": None}
        for unit, fewest in zip(units, (3, 8, 8) if found[name] is not None else (), strict=False):
            counts, totals = np.bincount(groups := codes(unit[rows])), np.bincount(groups, values)
            if len(counts) >= fewest or len(counts) == len(values) >= 3:
                # These have the rows' mean as their own, and its variance under unequal units.
                weighted = values.mean() + (totals - values.mean() * counts) / counts.mean()
                found[f"{name}_interval"] = list(interval(weighted.tolist(), (0, 1 if share else np.inf)))
                break
    return found
