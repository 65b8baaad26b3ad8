"""Decides which features a log supports, and fits an equation whose members earn their weights on later rows."""

from collections import Counter
from itertools import pairwise, product
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from som_agents.opponents.learned import members, weighing, words
from som_agents.opponents.learned.actor_rules import find_rules, rule_values
from som_agents.opponents.learned.features import HABIT, Features, action_table
from som_agents.opponents.learned.forecasting import Advisers, guessed
from som_agents.opponents.learned.format import Equation, Layout, Timing
from som_agents.opponents.learned.history import Column, Floats, Indices, Lookback, at, is_numeric, joined
from som_agents.opponents.learned.learned import Columns
from som_agents.opponents.rules import Rule

FEWEST_EPISODES = 5

_MOST_LABELS, _LABELS_IN_ALL, _RAREST_LABEL, _MOST_STATES = 20, 200, 3, 12
_WIDE_RANGE, _ROWS_FOR_A_SHARE, _ROWS_FOR_PATTERNS, _CYCLES = 8, 30, 8, (7, 12, 4, 5, 24, 52)
_MANY_ROWS, _ROWS_TO_FIT, _CELLS_TO_FIT, _ROWS_TO_ROLL = 150, 12_000, 2_000_000, 6000


class Trained(NamedTuple):
    equation: Equation
    recipes: list[members.Recipe]
    rules: dict[str, Rule]
    validation: dict[str, Any]


def layout_of(lookback: Lookback, rows: Indices, columns: Columns, options: list[str] | None) -> Layout:
    """Only the actions of `rows` are read. A column that never changes gives no feature."""
    moves, window = lookback.moves, lookback.own(rows)
    given = {key: value for key, value in columns.items() if key in Timing.__annotations__ and value}
    given |= {"action": columns["action"], "options": options, "rounds": columns["round"] is not None}
    layout = cast(Layout, given | {"numbers": [], "labels": {}, "texts": {}, "recurring": [], "usual": {}})
    layout["players"] = _common(moves.player, _MOST_LABELS)
    if lookback.calendar and columns["episode"]:
        layout["products"] = {columns["episode"]: _common(moves.episode, _MOST_LABELS)}
    most = min(_MOST_LABELS, max(3, _LABELS_IN_ALL // max(len(moves.variables), 1)))
    for name, column in sorted(moves.variables.items()):
        if is_numeric(column) and len(np.unique(column)) > 1:
            layout["numbers"].append(name)
            layout["usual"] |= {name: float(np.nanmedian(column))} if np.isnan(column).mean() < 0.05 else {}
        elif is_numeric(column) or words.is_text(column) or not (labels := _common(column, most)):
            continue
        else:
            layout["labels"][name] = labels
        same = (column[window] == column[rows, None]) & (window >= 0)
        recurs = same.any(axis=1).mean() > 0.3 and (same != (window >= 0)).any()
        if recurs and not options and name not in layout.get("after", ()) and len(set(column.tolist())) <= _MOST_STATES:
            layout["recurring"].append(name)
    if options:
        return {**layout, "patterns": bool((window[:, _ROWS_FOR_PATTERNS] >= 0).mean() > 0.3)}
    features = Features(layout, moves)
    return cast(Layout, {**layout, **_scale(features, rows), **_cycle(features, rows)})


def _common(labels: Column, most: int) -> list[str]:
    counts = Counter(sorted(labels.tolist()))
    kept = {label: count for label, count in counts.most_common(most) if count >= _RAREST_LABEL}
    return list(filter(None, kept)) if len(counts) > 1 and 4 * sum(kept.values()) >= len(labels) else []


def _scale(features: Features, rows: Indices) -> dict[str, Any]:
    """Actions of many sizes are a share of an observation, if that share is far steadier than they are."""
    actions, last, layout = features.actions, features.previous[rows], features.layout
    low, high = np.quantile(actions[rows], [0.05, 0.95])
    if low <= 0 or high < _WIDE_RANGE * low or len(rows) < _ROWS_FOR_A_SHARE:
        return {}

    def unsteadiness(values: Column) -> float:
        logs = np.log(np.where(values > 0, values, np.nan))
        return float(np.nanmean(np.abs(logs[rows] - np.nan_to_num(at(logs, last), nan=np.nanmedian(logs[rows])))))

    sizes = {name: features.moves.variables[name] for name in layout["usual"] if name not in layout.get("after", ())}
    found = {unsteadiness(actions / size): name for name, size in sizes.items() if not (size <= 0).any()}
    is_share = min(found, default=np.inf) < 0.4 * unsteadiness(actions)
    return {"wide": True, "per": found[min(found)]} if is_share else {"wide": True}


def _cycle(features: Features, rows: Indices) -> dict[str, Any]:
    """The cycle in which an actor's change is most like its change one cycle before, if that is beyond chance."""
    steps = features.actions - at(features.actions, features.previous)

    def agreement(cycle: int) -> float:
        signs = np.nan_to_num(np.sign(steps[rows] * at(steps, features.same_phase(rows, cycle, 1)[:, 0])))
        return float(signs.sum() / np.sqrt(np.abs(signs).sum() + 1))

    # A trend agrees with itself over any number of periods.
    found = {agreement(cycle) - max(agreement(cycle - 1), 0): cycle for cycle in _CYCLES if "step" in features.layout}
    return {"cycle": found[max(found)]} if max(found, default=0) > 2.5 else {}


def add_texts(features: Features, rows: Indices, embedder: str | None) -> list[dict[str, Any]]:
    """Gives the layout a score for each free text that helps, and returns the phrases that mattered."""
    layout, variables, rows = features.layout, features.moves.variables, rows[-_ROWS_TO_ROLL:]
    if not (names := [name for name, column in sorted(variables.items()) if words.is_text(column[rows])]):
        return []
    table, actions = features.table(rows), features.actions[rows]
    misses, phrases = action_table(layout, actions), []
    if not features.options:
        lines = {player: rule.text for player, rule in find_rules(table, actions, layout, search=()).items()}
        usual = np.nan_to_num(table.columns[HABIT], nan=np.median(actions))[:, None]
        misses = misses - np.where(np.isnan(by_line := rule_values(lines, table, layout)), usual, by_line)
    for back, name in product((0, 1), names):
        column = at(variables[name], features.previous[rows] if back else rows)
        if (back or name not in layout.get("after", ())) and (fit := words.fit_text(column, misses, embedder)):
            score, misses = fit
            layout["texts"].setdefault(name, []).append({**score, "back": 1 if back else 0})
            for found in words.telling_phrases(score, column, layout["options"]):
                phrases.append({"column": name, "periods_later": back, **found})
    return phrases


def progress(lookback: Lookback, rows: Indices, *, rounds: bool) -> tuple[Floats, str]:
    """How far through the log each row is, and what that counts: many episodes in turn, or else rounds."""
    episodes, calendar = joined(lookback.episode[rows]), lookback.calendar
    if not calendar and (count := episodes.max() + 1) >= FEWEST_EPISODES and (episodes < count // 2).sum() > 1:
        return (episodes + 1) / count, "the episodes"
    groups = 0 * episodes if calendar else episodes if rounds else lookback.seat[rows]
    shares = pd.Series(lookback.moves.round[rows]).groupby(groups).rank(method="dense", pct=True).to_numpy()
    if not 2 <= (shares <= 0.5).sum() < len(rows):
        return (np.arange(len(rows)) + 1) / len(rows), "the rows"
    return shares, "the rounds" if rounds else "each actor's actions"


def train(features: Features, rows: Indices, advisers: Advisers) -> Trained:
    """`rows` are in their order in time."""
    layout, recent = features.layout, rows[-_ROWS_TO_ROLL:]
    table, actions = features.table(recent), features.actions[recent]
    targets, rules = action_table(layout, actions), find_rules(table, actions, layout)
    recipes = members.recipes(table, targets, layout)
    searched = [player for player, rule in rules.items() if rule.source == "search"]
    done, folds = progress(features, recent, rounds=layout["rounds"])[0], []
    fitted: Any = {"layout": layout, "advisers": list(advisers), "digits": 20, "never_negative": False, "capped_by": []}
    for start, end in pairwise((0.5, 0.75, 1) if len(table) < _MANY_ROWS else (0.6, 1)):
        if (seen := done <= start + 1e-9).any() and (unseen := ~seen & (done <= end + 1e-9)).any():
            early = find_rules(table[seen], actions[seen], layout, searched) if rules else {}
            fitted["rules"] = {player: rule.text for player, rule in early.items() if player in rules}
            fitted["members"] = [members.fitted(recipe, table[seen], targets[seen]) for recipe in recipes]
            folds.append(guessed(fitted, features, recent[unseen], table[unseen], advisers))
    guesses = weighing.Guesses(*map(np.concatenate, zip(*folds, strict=True)))
    shares = weighing.votes(guesses)
    # Trees that earned almost nothing are not worth their size.
    idle = [place for place, recipe in enumerate(recipes) if recipe.method == "trees" and shares[place] < 0.05]
    recipes = [recipe for place, recipe in enumerate(recipes) if place not in idle]
    found = weighing.earned(guesses._replace(values=np.delete(guesses.values, idle, axis=1)), np.delete(shares, idle))
    fitted |= {"rules": {player: rule.text for player, rule in rules.items()}, "record": found.record}
    error = float(weighing.loss(found.value, guesses.actions).mean())
    validation = {"trained_on": len(rows), "rows": len(found.value), "error": error}
    return Trained(refitted(fitted, recipes, features, rows), recipes, rules, validation)


def refitted(equation: Equation, recipes: list[members.Recipe], features: Features, rows: Indices) -> Equation:
    """With the members fitted to the latest of these rows, and with the limits that all of them kept."""
    layout, moves, probe = features.layout, features.moves[rows], features.table(rows[:1])
    width = len(probe.columns) + sum(values.size for values in probe.by_option.values())
    rows = rows[-min(_ROWS_TO_FIT, _CELLS_TO_FIT // width) :]
    table, targets = features.table(rows), action_table(layout, features.actions[rows])
    equation = {**equation, "members": [members.fitted(recipe, table, targets) for recipe in recipes]}
    if features.options:
        return equation
    # A limit, such as a balance, is never passed and is sometimes met exactly.
    limits = {name: moves.variables[name] for name in layout["numbers"] if name not in layout.get("after", ())}
    caps = [name for name, c in limits.items() if not (moves.action > c).any() and len({*c[moves.action == c]}) >= 3]
    digits = next((n for n in range(12) if np.allclose(moves.action, moves.action.round(n), 1e-12, 0)), 20)
    return {**equation, "digits": digits, "never_negative": bool(moves.action.min() >= 0), "capped_by": caps}
