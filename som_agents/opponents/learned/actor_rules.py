"""Each actor's rule, and how precisely the log can show its reaction to each input."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from som_agents.games.formula import Formula
from som_agents.opponents.learned.equation import rounded
from som_agents.opponents.learned.format import Layout, Reaction, Response
from som_agents.opponents.learned.history import (
    Column,
    Floats,
    Indices,
    Lookback,
    codes,
    is_filled,
    is_numeric,
)
from som_agents.opponents.learned.lag_regression import LinearFit, fit_lags
from som_agents.opponents.learned.named_inputs import (
    LAGS,
    MOST_NAMED_PLAYERS,
    Origin,
    column_of,
    for_formulas,
    named_inputs,
    origins,
)
from som_agents.opponents.rules import Rule, find_rule, judge

MOST_ACTORS, FEWEST_ROWS = 200, 5
PLAYER = "player "
"""Marks the reaction to a player's action, among those to observations."""

_ACTORS_SEARCHED, _ROWS_READ, _ROWS_FOR_ALL_LAGS, _ROWS_FOR_STATES = 20, 2000, 30, 60
_NATS_TO_BEAT_A_LINE = 9.0
_ROWS_SEARCHED, _ROWS_TO_SCREEN, _INPUTS_SEARCHED, _ROWS_TO_SETTLE = 800, 500, 8, 150
_TWINS = 0.985


@dataclass(frozen=True)
class ActorTable:
    """One actor's latest rows, oldest first."""

    player: str
    rows: Indices
    columns: dict[str, Column]
    actions: Column
    earlier: Indices
    """How many earlier actions each row has, up to the longest lag."""

    @property
    def has_history(self) -> Column:
        return self.earlier > 0


def actor_tables(lookback: Lookback, rows: Indices, layout: Layout) -> Iterator[ActorTable]:
    """For the most active actors first."""
    moves = lookback.moves
    active = [name for name, count in Counter(moves.player[rows].tolist()).most_common() if count >= FEWEST_ROWS]
    own = {name: rows[moves.player[rows] == name][-_ROWS_READ:] for name in active[:MOST_ACTORS]}
    if not own:
        return
    together = np.concatenate(list(own.values()))
    table, start, known = table_of(lookback, together, layout), 0, origins(layout)
    for name, some in own.items():
        part, start = slice(start, start + len(some)), start + len(some)
        columns = {key: column[part] for key, column in table.columns.items() if is_filled(column[part]).any()}
        if len(some) < _ROWS_FOR_STATES:
            columns = {key: column for key, column in columns.items() if known[key].kind != "same"}
        yield ActorTable(name, some, columns, table.actions[part], table.earlier[part])


def table_of(lookback: Lookback, rows: Indices, layout: Layout) -> ActorTable:
    columns, earlier = named_inputs(lookback, rows, layout, origins(layout)), lookback.own(rows)[:, :LAGS] >= 0
    return ActorTable("", rows, columns, lookback.moves.action[rows], earlier.sum(axis=1))


def linear_fit(table: ActorTable, layout: Layout) -> LinearFit | None:
    """For a choice, it fits how often the most common option is taken."""
    actions = table.actions
    if not is_numeric(actions):
        actions = (actions == Counter(actions.tolist()).most_common(1)[0][0]).astype(float)
    scale = actions if layout.get("wide") else np.ones(len(actions))
    has_lags = table.earlier == LAGS
    is_enough = has_lags.sum() >= max(_ROWS_FOR_ALL_LAGS, len(has_lags) / 2)
    remote = {name for name, origin in origins(layout).items() if origin.kind in ("others", "player", "same")}
    return fit_lags(table.columns, actions, has_lags if is_enough else np.ones_like(has_lags), scale, remote)


def rules_of(tables: list[ActorTable], layout: Layout, earlier: Mapping[str, Rule]) -> dict[str, Rule]:
    """`earlier` are the rules that were found without the latest rows."""
    found = {
        table.player: _rule(table, layout, earlier.get(table.player), search=rank < _ACTORS_SEARCHED)
        for rank, table in enumerate(tables)
    }
    return {player: rule for player, rule in found.items() if rule}


def _rule(table: ActorTable, layout: Layout, earlier: Rule | None, *, search: bool) -> Rule | None:
    """The linear fit, unless the search finds a clearly better rule. The fit also picks the lags to search."""
    line, is_choice, known = linear_fit(table, layout), bool(layout["options"]), origins(layout)
    picked = Formula.parse(line.text).parents if line else []
    # Of many rows, first actions are left out: a rule would spend one of its few branches on them.
    is_enough = table.has_history.sum() >= max(_ROWS_FOR_STATES, len(table.rows) / 2)
    rows = np.flatnonzero(table.has_history | (not is_enough))[-_ROWS_SEARCHED:]
    names = [name for name in table.columns if name in picked or _is_near(known[name])]
    if not is_choice:
        # A label that never changes would stand in for a constant, and then seem to have an effect.
        names = [name for name in names if is_numeric(column := table.columns[name]) or len({*column} - {""}) > 1]
    if len(rows) >= _ROWS_TO_SCREEN and not is_choice:
        names = _screened(table, names, line)
    columns, actions = for_formulas({name: table.columns[name][rows] for name in names}), table.actions[rows]
    linear = judge(line.text, columns, actions, choice=False) if line and not is_choice else None
    searched = _still_holding(earlier, table, rows) or (
        find_rule(columns, actions, choice=is_choice) if search else None
    )
    if not linear or not searched:
        return linear or searched
    if not searched.since:
        # With many rows, a curve that is only shorter to write, and fits no better, is still not the better guess.
        better_fit = searched.rows * np.log((linear.error + 1e-300) / (searched.error + 1e-300))
        is_plausible = searched.rows < _ROWS_FOR_ALL_LAGS or linear.error == searched.error == 0
        is_plausible |= better_fit > _NATS_TO_BEAT_A_LINE or (len(searched.parents) == 1 == len(linear.parents))
        return searched if is_plausible and searched.gain > linear.gain else linear
    # After a change of strategy, only the later rows can tell.
    later = {name: column[searched.since :] for name, column in columns.items()}
    rival = judge(linear.text, later, actions[searched.since :], choice=False)
    return searched if searched.gain > rival.gain + _NATS_TO_BEAT_A_LINE else linear


def _still_holding(rule: Rule | None, table: ActorTable, rows: Indices) -> Rule | None:
    """A rule that rests on many rows, and does as well on the later ones, needs no second search."""
    if not rule or rule.rows < _ROWS_TO_SETTLE or rule.since or not table.columns.keys() >= {*rule.parents}:
        return None
    columns = for_formulas({name: table.columns[name][rows] for name in rule.parents})
    again = judge(rule.text, columns, table.actions[rows], choice=rule.choice)
    return again if again.error <= 1.1 * rule.error else None


def _screened(table: ActorTable, names: list[str], line: LinearFit | None) -> list[str]:
    """The line's inputs, and those whose bands say most about the action, the line's misses or their size."""
    misses = np.nan_to_num(table.actions - line.fitted) if line else table.actions - table.actions.mean()
    targets = [target - target.mean() for target in (table.actions, misses, np.abs(misses))]

    def strength(column: Column) -> float:
        if is_numeric(column):
            column = np.searchsorted(np.nanquantile(column, [0.1, 0.3, 0.5, 0.7, 0.9]), column)
        counts, bands = np.bincount(codes(column)), codes(column)
        explained = ((np.bincount(bands, t) ** 2 / counts).sum() / (t.var() + 1e-300) for t in targets)
        return float(max(explained)) / len(counts)

    strongest = sorted(names, key=lambda name: -strength(table.columns[name]))[:_INPUTS_SEARCHED]
    return [name for name in names if name in strongest or (line and name in Formula.parse(line.text).parents)]


def _is_near(origin: Origin) -> bool:
    return origin.back <= {"observation": 0, "words": 1, "own": 2, "same": 1, "others": 1, "player": 0}[origin.kind]


def response_of(table: ActorTable, rule: Rule | None, lookback: Lookback, layout: Layout) -> Response:
    """What the actor's rows can say about a lasting change in each numeric input, and in each other player's action."""
    rows, known, window = table.rows, origins(layout), lookback.own(table.rows)
    misses = np.zeros(len(rows))
    if not layout["options"]:
        misses = table.actions - (rule.predict_columns(for_formulas(table.columns)) if rule else table.actions.mean())
    inputs = {name: [Origin("observation", name, back) for back in range(LAGS + 1)] for name in layout["numbers"]}
    is_few = layout["rounds"] and len(layout["players"]) <= MOST_NAMED_PLAYERS
    for player in layout["players"] if is_few and not layout["options"] else ():
        inputs[PLAYER + player] = [Origin("player", player, back) for back in range(1, LAGS + 1)]
    reactions, names = {}, {origin: key for key, origin in known.items() if key in table.columns}
    for name, lags in inputs.items():
        if name == PLAYER + table.player:
            continue
        columns = [
            table.columns[names[lag]] if lag in names else column_of(lag, lookback, rows, window, layout)
            for lag in lags
        ]
        others = [table.columns[p] for p in (rule.parents if rule else ()) if known[p].node != lags[0].node]
        rivals = {
            other: table.columns[other] for other in layout["numbers"] if other != name and other in table.columns
        }
        reactions[name] = _reaction(columns, [*filter(is_numeric, others)], misses, window[:, 0] >= 0, rivals)
        reactions[name]["errors"] = ([0.0] * LAGS + reactions[name]["errors"])[-LAGS - 1 :]
    return Response(rows=len(rows), reactions=reactions)


def _reaction(
    lags: list[Floats], others: list[Floats], misses: Floats, has_history: Column, rivals: dict[str, Floats]
) -> Reaction:
    """The standard error of the effect so far in each period, if every lag were added to the rule."""
    table, seen = np.column_stack([*lags, *others]), lags[0][~np.isnan(lags[0])]
    rows = ~np.isnan(table).any(axis=1) & ~np.isnan(misses)
    changes = int((np.nan_to_num(lags[0] - lags[1]) != 0)[has_history].sum())
    reaction = Reaction(range=rounded([seen.min(), seen.max()], 12) if len(seen) else [], changes=changes, errors=[])
    if rows.sum() <= table.shape[1] + 2 or not np.ptp(lags[0][rows]):
        return reaction | {"changes": 0 if len(seen) and not np.ptp(seen) else changes, "errors": [-1.0] * len(lags)}
    units = np.maximum(table[rows].std(axis=0), 1e-300)
    standard = (table[rows] - table[rows].mean(axis=0)) / units
    inverse = np.linalg.pinv(standard.T @ standard, rcond=1e-10)[: len(lags), : len(lags)]
    so_far = np.tril(np.ones((len(lags), len(lags)))) / np.where(
        units[: len(lags)] > 1e-300, units[: len(lags)], np.inf
    )
    variances = np.diag(so_far @ inverse @ so_far.T) * rows.sum() / (rows.sum() - table.shape[1] - 1)
    reaction["errors"] = rounded(_size(misses) * np.sqrt(np.maximum(variances, 0)), 4)
    twin = next((name for name, column in rivals.items() if _move_together(lags[0], column)), None)
    return reaction | {"twin": twin} if twin else reaction


def _move_together(first: Floats, second: Floats) -> bool:
    """In their levels and in their steps: two that only share a trend can be told apart."""
    both = np.array([first, second])[:, ~np.isnan(first + second)]
    return both.shape[1] > 3 and all(
        np.ptp(pair, axis=1).all() and abs(np.corrcoef(pair)[0, 1]) > _TWINS for pair in (both, np.diff(both))
    )


def _size(misses: Floats) -> float:
    """A standard deviation that a few outliers do not sway."""
    known = misses[~np.isnan(misses)]
    return float(1.25 * np.abs(known - np.median(known)).mean()) if len(known) else 0.0
