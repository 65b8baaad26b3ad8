"""Forecasts rows with a fitted equation: every member guesses, and their record mixes the guesses."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from som_agents.opponents.learned import members
from som_agents.opponents.learned.actor_rules import rule_values
from som_agents.opponents.learned.features import HISTORY, MEDIAN, Features, Table, action_table
from som_agents.opponents.learned.format import Equation
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, at, joined
from som_agents.opponents.learned.weighing import Estimates, Guesses, follow

COVERAGE, MOST_PERIODS = 0.8, 52
INTERVAL = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2

Advisers = Mapping[str, Callable[[Features, Indices], Floats]]
"""By name, what a `Forecaster` says of some rows, in the shape of a member's values."""

_PATHS, _LEAST_GROWTH = 8, 0.05


def member_values(equation: Equation, table: Table) -> Floats:
    """By row, member and output, with the rules as the last member."""
    layout, found = equation["layout"], [members.evaluated(member, table) for member in equation["members"]]
    values = np.stack([*found, rule_values(equation["rules"], table, layout)], axis=1)
    return values * table.columns[layout["per"]][:, None, None] if "per" in layout else values


def guessed(equation: Equation, features: Features, rows: Indices, table: Table, advisers: Advisers) -> Guesses:
    layout, moves, values = equation["layout"], features.moves, member_values(equation, table)
    for name in equation["advisers"]:
        advice = advisers[name](features, rows) if name in advisers else np.nan * values[:, 0]
        values = np.concatenate([values, advice[:, None]], axis=1)
    sizes = table.columns[layout.get("per", MEDIAN)] if layout.get("wide") else np.ones(len(rows))
    if not (sizes > 0).all():
        sizes = np.where(sizes > 0, sizes, np.abs(np.nanmedian(values[..., 0], axis=1)) + 1e-9)
    # An actor may treat each product in its own way.
    keys = table.players + ", " + moves.episode[rows] if "products" in layout else table.players
    actions = action_table(layout, moves.action[rows])
    return Guesses(values, actions, keys, features.time[rows], sizes, table.columns[HISTORY])


def estimates(
    equation: Equation, moves: Moves, rows: Indices, shares: Floats = INTERVAL, advisers: Advisers | None = None
) -> Estimates:
    """One step ahead. The rows that have an action teach the weights and intervals of later ones."""
    features = Features(equation["layout"], moves)
    found = follow(equation["record"], guessed(equation, features, rows, features.table(rows), advisers or {}), shares)
    value = within_limits(equation, found.value, moves, rows)
    quantiles = within_limits(equation, found.quantiles + (value - found.value)[:, :1], moves, rows)
    return found._replace(value=value, quantiles=quantiles)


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
    equation: Equation, moves: Moves, rows: Indices, shares: Floats = INTERVAL, advisers: Advisers | None = None
) -> Estimates:
    """Any number of steps ahead: each forecast stands in for its action in the later rows."""
    features, found = Features(equation["layout"], moves), estimates(equation, moves, rows, shares, advisers)
    taught: Equation = {**equation, "record": found.record}
    ahead, options = periods_ahead(features, rows), np.array(features.options, dtype=object)
    rng = np.random.default_rng(0)

    def path(start: Moves, first: Floats) -> Floats:
        values, start = first.copy(), replace(start, action=start.action.copy())
        for step in range(2, ahead.max() + 1):
            done = (ahead == step - 1) & ~start.acted[rows]
            drawn = (values[done].cumsum(axis=1)[:, :-1] < rng.random((done.sum(), 1))).sum(axis=1)
            start.action[rows[done]] = options[drawn] if len(options) else values[done, 0]
            values[ahead == step] = estimates(taught, start, rows[ahead == step]).value
        return values

    if len(options):
        return found._replace(value=np.mean([path(moves, found.value) for _ in range(_PATHS)], axis=0))
    value, variances = path(moves, found.value), (found.quantiles - found.value) ** 2
    # How much of a miss carries over shows when every first forecast is moved by the same amount.
    usual = found.record["error"] * found.guesses.sizes[:, None]
    shock, carried = np.maximum(usual, 20 * 10.0 ** -equation["digits"]), np.zeros(len(moves))
    carried[rows] = (((path(moves, found.value + shock) - value) / shock)[:, 0] ** 2).clip(_LEAST_GROWTH, 2)
    carried[rows[ahead == 1]] = 0
    growth = carried[rows] + np.nansum(at(carried, features.earlier(features.seat, rows, ahead.max(), carried > 0)), 1)
    # A price that seldom moves has an interval of no width for one period, but not for several.
    variances += growth[:, None] * np.where(variances > 0, variances, usual**2)
    # What an empty number leaves open shows when it is moved by a large usual step.
    for name in equation["layout"]["usual"]:
        column = moves.variables[name]
        if np.isnan(column[rows]).any() and not np.isnan(steps := np.abs(column - at(column, features.previous))).all():
            moved = features.observed(name) + np.isnan(column) * np.nanquantile(steps, COVERAGE)
            nudged = replace(moves, variables=moves.variables | {name: moved})
            variances += (path(nudged, estimates(equation, nudged, rows).value) - value) ** 2
    ends = value + np.sign(shares - 0.5) * np.sqrt(variances)
    return found._replace(value=value, quantiles=within_limits(equation, ends, moves, rows))
