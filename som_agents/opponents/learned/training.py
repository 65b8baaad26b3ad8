"""Fits an equation. Each member is fitted on earlier rows, and earns its weight on those that followed."""

from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from som_agents.opponents.learned import members, weighing
from som_agents.opponents.learned.actor_rules import find_rules, rule_values
from som_agents.opponents.learned.features import HABIT, WHO, Table, modelled, table_of
from som_agents.opponents.learned.forecasting import Advisers, Estimates, action_table, guessed, member_values
from som_agents.opponents.learned.format import Equation, Layout
from som_agents.opponents.learned.history import Floats, Indices, Lookback, at, joined
from som_agents.opponents.learned.members import Recipe
from som_agents.opponents.learned.regression import rounded
from som_agents.opponents.learned.weighing import Guesses
from som_agents.opponents.learned.words import fit_text, is_text, telling_phrases
from som_agents.opponents.rules import Rule

FEWEST_ROWS, FEWEST_EPISODES = 4, 5

_CUTS, _MANY_ROWS = (0.5, 0.75, 1.0), 150
_ROWS_TO_FIT, _CELLS_TO_FIT, _ROWS_TO_ROLL, _ROWS_TO_SHUFFLE = 12_000, 2_000_000, 6000, 5000


@dataclass(frozen=True)
class Trained:
    equation: Equation
    recipes: list[Recipe]
    rules: dict[str, Rule]
    rows: int
    error: float
    """Of the rolling forecasts of these rows."""


def progress(lookback: Lookback, rows: Indices, *, rounds: bool) -> tuple[Floats, str]:
    """How far through the log each row is, and what that counts: many episodes in turn, or else rounds."""
    episodes, calendar = joined(lookback.episode[rows]), lookback.calendar
    if not calendar and (count := episodes.max() + 1) >= FEWEST_EPISODES and (episodes < count // 2).sum() > 1:
        return (episodes + 1) / count, "the episodes"
    groups = 0 * episodes if calendar else episodes if rounds else joined(lookback.seat[rows])
    places = joined(groups, lookback.moves.round[rows])
    first, last = np.full(groups.max() + 1, len(rows)), np.zeros(groups.max() + 1, dtype=np.intp)
    np.minimum.at(first, groups, places)
    np.maximum.at(last, groups, places)
    shares = (places - first[groups] + 1) / (last - first + 1)[groups]
    if not 2 <= (shares <= _CUTS[0]).sum() < len(rows):
        return (np.arange(len(rows)) + 1) / len(rows), "the rows"
    return shares, "the rounds" if rounds else "each actor's actions"


def train(lookback: Lookback, rows: Indices, layout: Layout, advisers: Advisers) -> Trained:
    """`rows` are in their order in time."""
    recent = rows[-_ROWS_TO_ROLL:]
    table, target = table_of(lookback, recent, layout), modelled(lookback, layout)[recent]
    actions = action_table(layout, target)
    recipes = members.recipes(table, actions, layout)
    rules = find_rules(table, target, layout)
    searched = [player for player, rule in rules.items() if rule.source == "search"]
    done, folds = progress(lookback, recent, rounds=layout["rounds"])[0], []
    fitted: Any = {"layout": layout, "advisers": list(advisers), "digits": 20, "never_negative": False, "capped_by": []}
    for start, end in pairwise(_CUTS if len(table) < _MANY_ROWS else (0.6, 1)):
        if (seen := done <= start + 1e-9).any() and (unseen := ~seen & (done <= end + 1e-9)).any():
            early = find_rules(table[seen], target[seen], layout, searched) if rules else {}
            fitted["rules"] = {player: rule.text for player, rule in early.items() if player in rules}
            fitted["members"] = [members.fitted(recipe, table[seen], actions[seen]) for recipe in recipes]
            folds.append(guessed(fitted, lookback, recent[unseen], table[unseen], advisers))
    guesses = Guesses(*map(np.concatenate, zip(*(vars(fold).values() for fold in folds), strict=True)))
    shares = weighing.votes(guesses)
    # Trees that earned almost nothing are not worth their size.
    idle = [place for place, recipe in enumerate(recipes) if recipe.method == "trees" and shares[place] < 0.05]
    recipes = [recipe for place, recipe in enumerate(recipes) if place not in idle]
    mixed = weighing.earned(replace(guesses, values=np.delete(guesses.values, idle, axis=1)), np.delete(shares, idle))
    fitted |= {"rules": {player: rule.text for player, rule in rules.items()}, "record": mixed.record}
    error = float(weighing.loss(mixed.value, guesses.actions).mean())
    return Trained(refitted(fitted, recipes, lookback, rows), recipes, rules, len(mixed.value), error)


def refitted(equation: Equation, recipes: list[Recipe], lookback: Lookback, rows: Indices) -> Equation:
    """With the members fitted to the latest of these rows, and with the limits that all of them kept."""
    layout, moves, probe = equation["layout"], lookback.moves[rows], table_of(lookback, rows[:1], equation["layout"])
    width = len(probe.columns) + sum(values.size for values in probe.by_option.values())
    rows = rows[-min(_ROWS_TO_FIT, _CELLS_TO_FIT // width) :]
    table, actions = table_of(lookback, rows, layout), action_table(layout, modelled(lookback, layout)[rows])
    equation = equation | {"members": [members.fitted(recipe, table, actions) for recipe in recipes]}
    if layout["options"]:
        return equation
    # A limit, such as a balance, is never passed and is sometimes met exactly.
    limits = {name: moves.variables[name] for name in layout["numbers"] if name not in layout.get("after", ())}
    caps = [name for name, c in limits.items() if not (moves.action > c).any() and len({*c[moves.action == c]}) >= 3]
    digits = next((n for n in range(12) if np.allclose(moves.action, moves.action.round(n), 1e-12, 0)), 20)
    return equation | {"digits": digits, "never_negative": bool(moves.action.min() >= 0), "capped_by": caps}


def with_texts(
    lookback: Lookback, rows: Indices, layout: Layout, embedder: str | None
) -> tuple[Layout, list[dict[str, Any]]]:
    """The layout with a score for each free text that helps, and the phrases that mattered."""
    moves, rows, options = lookback.moves, rows[-_ROWS_TO_ROLL:], layout["options"]
    if not (names := [name for name, column in sorted(moves.variables.items()) if is_text(column[rows])]):
        return layout, []
    table, target = table_of(lookback, rows, layout), modelled(lookback, layout)[rows]
    misses, texts, phrases = action_table(layout, target), dict[str, Any](), []
    if not options:
        lines = {player: rule.text for player, rule in find_rules(table, target, layout, ()).items()}
        usual = np.nan_to_num(table.columns[HABIT], nan=np.median(target))[:, None]
        misses = misses - np.where(np.isnan(by_line := rule_values(lines, table, layout)), usual, by_line)
    for back, name in product((0, 1), names):
        column = at(moves.variables[name], lookback.own(rows)[:, 0] if back else rows)
        if (back or name not in layout.get("after", ())) and (fit := fit_text(column, misses, embedder)):
            score, misses = fit
            texts.setdefault(name, []).append({**score, "back": back})
            for phrase, count, effects in telling_phrases(score, column, misses.shape[1]):
                phrases.append({"column": name, "phrase": phrase, "periods_later": back, "rows": count})
                phrases[-1]["effect"] = rounded([effects.max()], 3)[0]
                phrases[-1] |= {"option": options[effects.argmax()]} if options else {}
    return {**layout, "texts": texts}, phrases


def importances(equation: Equation, table: Table, found: Estimates) -> dict[str, float]:
    """For each input, the share of the whole model's error with that input shuffled which knowing it removes."""
    nodes = [node for node in dict.fromkeys(origin.node for origin in table.origins.values()) if node != WHO]
    rng, count = np.random.default_rng(0), len(nodes) + 1
    rows = np.resize(rng.permutation(len(table)), min(max(len(table), 200), _ROWS_TO_SHUFFLE // count))
    copies, donors = table[np.tile(rows, count)], rng.integers(len(table), size=len(rows))
    for name, origin in table.origins.items():
        if origin.node != WHO:
            copy, real = ((each.columns | each.by_option)[name] for each in (copies, table))
            copy.reshape(count, len(rows), -1)[nodes.index(origin.node)] = real[donors].reshape(len(rows), -1)
    values, guesses = member_values(equation, copies), found.guesses[rows]
    weights = np.tile(found.weights[rows, : values.shape[1]], (count, 1))
    mixed = weighing.combined(values, weights, equation["record"]["trim"])[0].reshape(count, len(rows), -1)
    losses = guesses.losses(mixed.swapaxes(0, 1)).mean(axis=0)
    # Against a floor, or a perfect fit would credit every input with removing its rounding errors.
    effects = np.maximum(losses[:-1] - losses[-1], 0) / np.maximum(losses[:-1], 1e-3 * losses.max() + 1e-12)
    return {node: round(effect, 3) for effect, node in sorted(zip(effects.tolist(), nodes, strict=True), reverse=True)}
