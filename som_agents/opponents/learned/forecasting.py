"""Forecasts rows with a fitted equation: every member guesses, and their record mixes the guesses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from som_agents.opponents.learned import members, weighing
from som_agents.opponents.learned.actor_rules import rule_values
from som_agents.opponents.learned.features import HISTORY, MEDIAN, Table, observed, table_of, variable_kinds
from som_agents.opponents.learned.format import Equation, Layout, Record, Row
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, at, label_key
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
    options = np.array([*map(label_key, layout["options"])], dtype=object)
    return np.where(actions[:, None] == "", np.nan, actions[:, None] == options)


def member_values(equation: Equation, table: Table) -> Floats:
    """By row, member and output, with the rules as the last member."""
    layout, found = equation["layout"], [members.evaluated(member, table) for member in equation["members"]]
    values = np.stack([*found, rule_values(equation["rules"], table, layout)], axis=1)
    return values * table.columns[layout["per"]][:, None, None] if "per" in layout else values


def guessed(equation: Equation, lookback: Lookback, rows: Indices, table: Table, advisers: Advisers) -> Guesses:
    layout, moves, values = equation["layout"], lookback.moves, member_values(equation, table)
    advice = [
        advisers[name](lookback, rows) if name in advisers else np.nan * values[:, 0] for name in equation["advisers"]
    ]
    sizes = np.ones(len(rows))
    if layout.get("wide"):
        sizes = (
            table.columns[layout["per"]]
            if "per" in layout
            else np.nan_to_num(table.columns[MEDIAN], nan=np.nanmedian(values, axis=1)[:, 0])
        )
    # An actor may treat each product in its own way.
    keys = table.players + np.where(moves.episode[rows] == "", "", ", " + moves.episode[rows]) * layout.get(
        "calendar", False
    )
    values, actions = (
        np.concatenate([values, *(each[:, None] for each in advice)], axis=1),
        action_table(layout, moves.action[rows]),
    )
    return Guesses(
        values, actions, keys, lookback.time[rows], np.where(sizes > 0, sizes, 1), table.columns[HISTORY] == 0
    )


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
    is_open = np.isin(np.arange(len(lookback.moves)), rows) & ~lookback.moves.acted
    ends = np.full(len(lookback.moves), -np.inf)
    np.fmax.at(ends, lookback.seat, np.where(lookback.moves.acted, lookback.moves.round, -np.inf))
    before = (
        lookback.earlier(lookback.seat, rows, 4 * MOST_PERIODS, is_open & (lookback.moves.round > ends[lookback.seat]))
        if is_open.any()
        else -np.ones((len(rows), 1), dtype=np.intp)
    )
    # An actor may act several times in a period.
    return np.asarray(
        1 + ((before >= 0) & (np.diff(at(lookback.moves.round, before), prepend=np.inf) != 0)).sum(axis=1)
    ).clip(max=MOST_PERIODS + 1)


def rolled(
    equation: Equation, moves: Moves, rows: Indices, shares: Floats, advisers: Advisers | None = None
) -> Estimates:
    """Any number of steps ahead: each forecast stands in for its action in the later rows."""
    layout, found = equation["layout"], estimates(equation, moves, rows, shares, advisers)
    ahead, taught = periods_ahead(lookback := lookback_for(layout, moves), rows), equation | {"record": found.record}
    options, rng = np.array([*map(label_key, layout["options"] or [])], dtype=object), np.random.default_rng(0)

    def path(start: Moves, first: Floats) -> Floats:
        values, actions = first.copy(), start.action.copy()
        for step in range(2, ahead.max() + 1):
            done = (ahead == step - 1) & ~start.acted[rows]
            drawn = (values[done].cumsum(axis=1)[:, :-1] < rng.random((done.sum(), 1))).sum(axis=1)
            actions[rows[done]] = options[drawn] if len(options) else values[done, 0]
            values[ahead == step] = estimates(
                taught, replace(start, action=actions), rows[ahead == step], shares[:0]
            ).value
        return values

    if len(options):
        return replace(
            found, value=np.mean([path(moves, found.value) for _ in range(_PATHS if ahead.max() > 1 else 1)], axis=0)
        )
    value, misses = path(moves, found.value), found.quantiles - found.value
    # How much of a miss carries over shows when every first forecast is moved by the same amount.
    shock = max(found.record["error"] * float(found.guesses.sizes.mean()), 20 * 10.0 ** -equation["digits"])
    carried = np.maximum(((path(moves, found.value + shock) - value)[:, 0] / shock).clip(-1.5, 1.5) ** 2, _LEAST_GROWTH)
    growth = np.zeros(len(moves))
    growth[rows] = np.where(ahead > 1, carried, 0)
    growth = growth[rows] + np.nansum(
        at(growth, lookback.earlier(lookback.seat, rows, ahead.max(), growth > 0)), axis=1
    )
    variances = misses**2 * (1 + growth[:, None] * (ahead[:, None] > 1))
    for nudged in _with_gaps_moved(lookback, rows, layout):
        variances += (path(nudged, estimates(equation, nudged, rows, shares[:0]).value) - value) ** 2
    return replace(
        found,
        value=value,
        quantiles=within_limits(equation, value + np.sign(shares - 0.5) * np.sqrt(variances), moves, rows),
    )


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
