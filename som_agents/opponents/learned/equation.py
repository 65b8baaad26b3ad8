"""Evaluates a fitted equation, which is plain numbers (docs/learning.md). Our addition to SOM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.games.formula import Formula
from som_agents.opponents.learned.features import EXPERIENCE, VOLATILITY, Inputs, inputs_for, players_of
from som_agents.opponents.learned.format import ActorRule, Equation, Layout, Member, Row
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, is_filled, label_key
from som_agents.opponents.learned.named_inputs import for_formulas, named_inputs
from som_agents.opponents.learned.running_patterns import MIXTURES
from som_agents.opponents.rules.columns import evaluate as evaluate_formula
from som_agents.opponents.rules.columns import numbers

COVERAGE = 0.8
PERCENTILES = np.arange(1, 100) / 100

_ROWS_AT_ONCE, _ROWS_ONE_BY_ONE = 20_000, 30
_WIDEST_LOG_RATIO = 10
_CHOICES_COMPARED, _HEAD_START = 40, 2.5
_FADING_RECORD = 0.95 ** np.arange(_CHOICES_COMPARED)


@dataclass(frozen=True)
class Estimates:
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
    return dict.fromkeys(layout["numbers"], True) | dict.fromkeys([*layout["labels"], *layout.get("texts", {})], False)


def forecast(equation: Equation, moves: Moves, rows: Indices) -> Estimates:
    lookback, parts = Lookback(moves), []
    for some in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
        if equation["layout"]["options"]:
            earlier = (lookback.own(some) >= 0).sum(axis=1).astype(float)
            parts.append((_chances(equation, lookback, some), np.zeros(len(some)), earlier))
            continue
        value, inputs = _blended(equation, lookback, some)
        value = within_limits(equation, value[:, 0], moves, some)
        value = np.round(value) if equation["whole"] else value
        parts.append((value, _spread(equation, value, inputs, moves, some), inputs.columns[EXPERIENCE]))
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))


def _blended(equation: Equation, lookback: Lookback, rows: Indices) -> tuple[Floats, Inputs]:
    inputs = inputs_for(lookback, rows, equation["layout"])
    values = blend(equation["members"], inputs)
    if rules := {player: rule for player, rule in equation.get("rules", {}).items() if rule["weight"]}:
        players = players_of(lookback.moves, rows, equation["layout"]).tolist()
        weights = np.array([rules[player]["weight"] if player in rules else 0 for player in players])
        values = with_rules(values, rule_values(rules, lookback, rows, equation["layout"]), weights)
    return values, inputs


def _chances(equation: Equation, lookback: Lookback, rows: Indices) -> Floats:
    """A player may be unlike all that were learned from. Its own patterns take over when they have predicted better."""
    if not equation["layout"].get("patterns"):
        return _blended(equation, lookback, rows)[0]
    earlier = lookback.own(rows, _CHOICES_COMPARED)
    needed = np.union1d(rows, earlier[earlier >= 0])
    learned, inputs = _blended(equation, lookback, needed)
    own = np.mean([softmax(inputs.by_option[name]) for name in MIXTURES], axis=0)
    options = np.array([*map(label_key, equation["layout"]["options"] or [])], dtype=object)
    lead = (np.log((own + 0.01) / (learned + 0.01)) * (lookback.moves.action[needed, None] == options)).sum(axis=1)
    record = (lead[np.searchsorted(needed, earlier)] * (earlier >= 0)) @ _FADING_RECORD
    places, trust = np.searchsorted(needed, rows), 1 / (1 + np.exp(_HEAD_START - record))
    return with_rules(learned[places], own[places], trust)


def rule_values(rules: Mapping[str, ActorRule], lookback: Lookback, rows: Indices, layout: Layout) -> Floats:
    """What each row's player's rule gives, in the shape of a member's values. NaN where it gives nothing."""
    players, options = players_of(lookback.moves, rows, layout), [*map(label_key, layout["options"] or [])]
    formulas = {player: Formula.parse(rules[player]["text"]) for player in rules.keys() & set(players.tolist())}
    names = {name for formula in formulas.values() for name in formula.parents}
    columns = for_formulas(named_inputs(lookback, rows, layout, names))
    values = np.full((len(rows), len(options) or 1), np.nan)
    for player, formula in formulas.items():
        own = np.flatnonzero(players == player)
        found = evaluate_formula(formula.tree, {name: columns[name][own] for name in formula.parents}, len(own))
        if options:
            chosen = found.astype(object)[:, None] == np.array(options, dtype=object)
            values[own] = np.where(chosen.any(axis=1, keepdims=True), chosen, np.nan)
        else:
            values[own, 0] = numbers(found)
    return values


def with_rules(values: Floats, by_rule: Floats, weights: Floats) -> Floats:
    return np.asarray(values + weights[:, None] * np.nan_to_num(by_rule - values))


def _spread(equation: Equation, values: Floats, inputs: Inputs, moves: Moves, rows: Indices) -> Floats:
    spread: Floats = spread_terms(values, inputs)[:, : len(equation["spread"])] @ equation["spread"]
    players = players_of(moves, rows, equation["layout"]).tolist()
    spread *= [equation.get("scales", {}).get(player, 1) for player in players]
    if not (widening := equation.get("widening")):
        return spread
    is_late = moves.round[rows] > (-np.inf if widening["opening"] is None else widening["opening"])
    lacks = [(factor, ~is_filled(moves.variables[name][rows])) for name, factor in widening["missing"].items()]
    is_first, is_new = inputs.columns[EXPERIENCE] == 0, ~np.isin(np.array(players, object), known_players(equation))
    lacks += [(widening["no_history"], is_first & is_late), (widening["stranger"], is_new & ~is_first)]
    lacks.append((widening["newcomer"], is_new & is_first))
    usual = spread * np.sqrt(1 + sum((factor**2 - 1) * where for factor, where in lacks))
    doubts = [_doubt_of_rules(equation, moves, rows, name) for name in widening["missing"]]
    return np.asarray(np.maximum(usual, np.hypot.reduce([spread, *doubts])))


def _doubt_of_rules(equation: Equation, moves: Moves, rows: Indices, name: str) -> Floats:
    """What a gap in a number adds to the spread of a player whose rule reads it, in that row or a later one."""
    column, layout = moves.variables[name], equation["layout"]
    # In a log of many scales, one step would not fit all rows.
    if name not in layout["numbers"] or layout.get("wide") or not (gaps := np.isnan(column)).any():
        return np.zeros(len(rows))
    before = Lookback(moves).own(np.arange(len(moves)))[:, 0]
    steps = np.abs(column - column[before])[before >= 0]
    if np.isnan(steps).all():
        return np.zeros(len(rows))
    low, high = (
        rule_values(equation.get("rules", {}), Lookback(replace(moves, variables=filled)), rows, layout)[:, 0]
        for guess in np.nanmedian(column) + np.nanquantile(steps, COVERAGE) * np.array([-1, 1])
        for filled in [moves.variables | {name: np.where(gaps, guess, column)}]
    )
    return np.asarray(np.nan_to_num(np.abs(high - low)) / 2 / reach_of(equation))


def reach_of(equation: Equation) -> float:
    """Half the usual interval's width, in units of the spread."""
    return max(float(np.quantile(np.abs(equation["misses"]), COVERAGE)), 1e-9)


def known_players(equation: Equation) -> list[str]:
    return [*equation["layout"]["players"], *equation.get("rules", {})]


def interval(equation: Equation, found: Estimates, moves: Moves, rows: Indices, coverage: float) -> list[Floats]:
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
    size, first, second = np.abs(values), earlier == 0, earlier == 1
    return np.column_stack([np.ones(len(size)), size, np.nan_to_num(volatility), first, second, size * first])


def blend(members: Sequence[Member], inputs: Inputs) -> Floats:
    return np.asarray(sum(member["weight"] * evaluate(member, inputs) for member in members))


def evaluate(member: Member, inputs: Inputs) -> Floats:
    """One column for a number, and a column of chances for each option of a choice."""
    columns, base = relative_inputs(member, inputs)
    scores = score(member, columns, len(inputs))
    if member["predicts"] == "chances":
        return softmax(scores + option_scores(member, inputs))
    if member["predicts"] == "ratio":
        logs = base[:, None] + scores.clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO)
        return np.asarray(np.exp(logs) - member["offset"])
    return base[:, None] + scores


def option_scores(member: Member, inputs: Inputs) -> Any:
    return sum(slope * inputs.by_option[name] for name, slope in member.get("by_option", {}).items())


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
