"""Forecasts rows with a fitted equation: every member guesses, and their record mixes the guesses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from som_agents.opponents.learned import members, weighing
from som_agents.opponents.learned.actor_rules import rule_values
from som_agents.opponents.learned.features import HISTORY, MEDIAN, Table, observed, options_of, table_of, variable_kinds
from som_agents.opponents.learned.format import Equation, Layout, Record, Row
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, at, joined
from som_agents.opponents.learned.weighing import Guesses

COVERAGE, MOST_PERIODS = 0.8, 52
RULES = "rules"

Advisers = Mapping[str, Callable[[Lookback, Indices], Floats]]
"""By name, what a `Forecaster` says of some rows, in the shape of a member's values."""

_PATHS, _LEAST_GROWTH = 8, 0.05


@dataclass(frozen=True)
class Estimates:
    value: Floats
    """By row: a number, or the chance of each option."""
    quantiles: Floats
    history: Floats
    """How many of the actor's earlier actions each forecast rests on."""
    guesses: Guesses
    weights: Floats
    record: Record


def moves_for(layout: Layout, rows: Sequence[Row]) -> Moves:
    return Moves.of(rows, variable_kinds(layout), choice=bool(layout["options"]))


def lookback_for(layout: Layout, moves: Moves) -> Lookback:
    return Lookback(moves, calendar=layout.get("calendar", False))


def member_names(equation: Equation) -> list[str]:
    return [*(member["name"] for member in equation["members"]), RULES, *equation["advisers"]]


def central(coverage: float) -> Floats:
    return np.array([(1 - coverage) / 2, (1 + coverage) / 2])


def action_table(layout: Layout, actions: Floats) -> Floats:
    """One column of numbers, or a column of 0 and 1 for each option. NaN where there is no action."""
    if not layout["options"]:
        return actions[:, None]
    options = np.array(options_of(layout), dtype=object)
    return np.where(actions[:, None] == "", np.nan, actions[:, None] == options)


def member_values(equation: Equation, table: Table) -> Floats:
    """By row, member and output, with the rules as the last member."""
    layout, found = equation["layout"], [members.evaluated(member, table) for member in equation["members"]]
    values = np.stack([*found, rule_values(equation["rules"], table, layout)], axis=1)
    return values * table.columns[layout["per"]][:, None, None] if "per" in layout else values


def guessed(equation: Equation, lookback: Lookback, rows: Indices, table: Table, advisers: Advisers) -> Guesses:
    layout, moves, values = equation["layout"], lookback.moves, member_values(equation, table)
    for name in equation["advisers"]:
        advice = advisers[name](lookback, rows) if name in advisers else np.nan * values[:, 0]
        values = np.concatenate([values, advice[:, None]], axis=1)
    sizes = table.columns[layout.get("per", MEDIAN)] if layout.get("wide") else np.ones(len(rows))
    sizes = np.where(sizes > 0, sizes, np.abs(np.nanmedian(values[..., 0], axis=1)) + 1e-9)
    # An actor may treat each product in its own way.
    keys = table.players + ", " + moves.episode[rows] if "products" in layout else table.players
    actions, is_first = action_table(layout, moves.action[rows]), table.columns[HISTORY] == 0
    return Guesses(values, actions, keys, lookback.time[rows], sizes, is_first)


def estimates(
    equation: Equation, moves: Moves, rows: Indices, shares: Floats, advisers: Advisers | None = None
) -> Estimates:
    """One step ahead. The rows that have an action teach the weights and intervals of later ones."""
    lookback = lookback_for(equation["layout"], moves)
    table = table_of(lookback, rows, equation["layout"])
    guesses = guessed(equation, lookback, rows, table, advisers or {})
    mixed = weighing.follow(equation["record"], guesses, shares)
    value = within_limits(equation, mixed.value, moves, rows)
    misses = np.where(shares < 0.5, np.minimum(mixed.misses, 0), np.maximum(mixed.misses, 0))
    quantiles = within_limits(equation, value[:, :1] + misses, moves, rows)
    return Estimates(value, quantiles, table.columns[HISTORY], guesses, mixed.weights, mixed.record)


def within_limits(equation: Equation, values: Floats, moves: Moves, rows: Indices) -> Floats:
    values = values.round(equation["digits"])
    for name in equation["capped_by"]:
        values = np.fmin(values, moves.variables[name][rows, None])
    return np.maximum(values, 0) if equation["never_negative"] else values


def periods_ahead(lookback: Lookback, rows: Indices) -> Indices:
    """1, or more for a row that follows others of these rows in which its actor's action is still to come."""
    moves, ends = lookback.moves, np.full(len(lookback.moves), -np.inf)
    np.fmax.at(ends, lookback.seat, np.where(moves.acted, moves.round, -np.inf))
    is_open = moves.round[rows] > ends[lookback.seat[rows]]
    # An actor may act several times in a period.
    seats, turns = lookback.seat[rows[is_open]], joined(lookback.seat[rows[is_open]], moves.round[rows[is_open]])
    firsts, ahead = np.full(len(moves), len(moves)), np.ones(len(rows), dtype=np.intp)
    np.minimum.at(firsts, seats, turns)
    ahead[is_open] += turns - firsts[seats]
    return ahead


def rolled(
    equation: Equation, moves: Moves, rows: Indices, shares: Floats, advisers: Advisers | None = None
) -> Estimates:
    """Any number of steps ahead: each forecast stands in for its action in the later rows."""
    layout, found = equation["layout"], estimates(equation, moves, rows, shares, advisers)
    ahead, taught = periods_ahead(lookback := lookback_for(layout, moves), rows), equation | {"record": found.record}
    options, rng = np.array(options_of(layout), dtype=object), np.random.default_rng(0)

    def path(start: Moves, first: Floats) -> Floats:
        values, start = first.copy(), replace(start, action=start.action.copy())
        for step in range(2, ahead.max() + 1):
            done = (ahead == step - 1) & ~start.acted[rows]
            drawn = (values[done].cumsum(axis=1)[:, :-1] < rng.random((done.sum(), 1))).sum(axis=1)
            start.action[rows[done]] = options[drawn] if len(options) else values[done, 0]
            values[ahead == step] = estimates(taught, start, rows[ahead == step], shares[:0]).value
        return values

    if len(options):
        return replace(found, value=np.mean([path(moves, found.value) for _ in range(_PATHS)], axis=0))
    value, variances = path(moves, found.value), (found.quantiles - found.value) ** 2
    # How much of a miss carries over shows when every first forecast is moved by the same amount.
    usual = found.record["error"] * found.guesses.sizes[:, None]
    shock, carried = np.maximum(usual, 20 * 10.0 ** -equation["digits"]), np.zeros(len(moves))
    carried[rows] = ((path(moves, found.value + shock) - value) / shock)[:, 0] ** 2
    carried[rows] = carried[rows].clip(_LEAST_GROWTH, 2) * (ahead > 1)
    growth = carried[rows] + np.nansum(at(carried, lookback.earlier(lookback.seat, rows, ahead.max(), carried > 0)), 1)
    # A price that seldom moves has an interval of no width for one period, but not for several.
    variances += growth[:, None] * np.where(variances > 0, variances, usual**2)
    for nudged in _with_gaps_moved(lookback, rows, layout):
        variances += (path(nudged, estimates(equation, nudged, rows, shares[:0]).value) - value) ** 2
    ends = value + np.sign(shares - 0.5) * np.sqrt(variances)
    return replace(found, value=value, quantiles=within_limits(equation, ends, moves, rows))


def _with_gaps_moved(lookback: Lookback, rows: Indices, layout: Layout) -> list[Moves]:
    """For each number with a gap in these rows, the moves in which it has changed there by a large usual step."""
    moves, found = lookback.moves, []
    for name in (name for name in layout["usual"] if np.isnan(moves.variables[name][rows]).any()):
        column = moves.variables[name]
        steps = np.abs(column - at(column, lookback.own(np.arange(len(moves)), 1)[:, 0]))
        if not np.isnan(steps).all():
            moved = observed(lookback, layout, name) + np.isnan(column) * np.nanquantile(steps, COVERAGE)
            found.append(replace(moves, variables=moves.variables | {name: moved}))
    return found
