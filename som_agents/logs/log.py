"""Reads a table as a log: who did what, when, and what they observed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs import rounds, row_checks
from som_agents.logs.arranging import arranged
from som_agents.logs.leaks import leaks
from som_agents.logs.notices import notice
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Mark, Source, Table, names_in
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout, TraitLayout, name_key, variable_kinds
from som_agents.opponents.learned.history import Floats, Indices, Moves, codes, is_filled, joined
from som_agents.opponents.learned.learned import Columns
from som_agents.opponents.learned.words import is_text

Kind = Literal["number", "choice"]

_MOVES_OF_A_RUN = {"match", "round", "seat", "agent", "action", "fallback"}
# None of these is known to a rival before the move, or none is a variable of the game.
_BOOKKEEPING = {*_MOVES_OF_A_RUN - {"round"}, "player", "kind", "predictions", "game", "opponent", "model", "warmup"}
_BOOKKEEPING |= {"result", "decision", "variables"}


@dataclass(frozen=True)
class Log:
    table: Table
    moves: Moves
    """In the table's order."""
    spellings: dict[str, str]
    """How the log writes each player's name."""
    option_spellings: dict[str, str]
    episode_rank: Floats
    """For each row, a number that is higher in later episodes."""
    aliases: dict[str, str]
    """For a run's moves by seat: the seat of each of the game's players."""
    columns: Columns
    """The columns as they were read: with those that an export supplies, and with how to read the next file."""

    def in_order(self) -> Indices:
        """The rows that have an action, by episode, round and player. So the file's order changes no result."""
        players = np.unique(self.moves.player, return_inverse=True)[1]
        order = np.lexsort((players, self.moves.round, codes(self.moves.episode), self.episode_rank))
        return order[self.moves.acted[order]]


def columns_named(
    actor: str | Sequence[str],
    action: str,
    episode: str | None,
    round: str | None,
    after: str | Sequence[str] = (),
    before: str | Sequence[str] = (),
    date_format: str | None = None,
) -> Columns:
    """In a wide table, the `actor` may be several columns. `before` are columns that only look like leaks."""
    actor = ",".join(map(str, actor)) + "," * (len(actor) == 1) if isinstance(actor, list | tuple) else actor
    keys = [None if name is None else name_key(name) for name in (actor, action, episode, round)]
    later, earlier = ([name_key(name) for name in ([n] if isinstance(n, str) else n)] for n in (after, before))
    given = [key for key in (*keys, *later, *earlier) if key is not None]
    if "" in given or len(set(given)) < len(given):
        raise BadInput(
            "The actor, the action, the episode, the round and each --after need a column of their own. For a table "
            'with a column for each actor, list them and name what they hold: --actor "Aldo,Brix" --action price.'
        )
    columns = Columns(actor=name_key(actor), action=name_key(action), episode=keys[2], round=keys[3])
    columns.update({"after": later, "before": earlier})
    columns.update({"date_format": date_format} if date_format else {})
    return columns


def read_log(
    source: Source,
    columns: Columns,
    *,
    kind: Kind | None,
    ignore: Collection[str],
    decimal: Mark | None,
    encoding: str | None = None,
) -> Log:
    """A log to learn from. Every column that has no other part is an observation, unless it gives the action away."""
    if "date_format" in columns and not columns["round"]:
        raise BadInput("--date-format is that of the periods, so name their column with --round.")
    columns, timed = columns.copy(), [*columns.get("after", ()), *columns.get("before", ())]
    table = read_table(source, [*names_in(columns), *ignore, *timed], encoding, decimal)
    table = _actions_only(arranged(table, columns, [*ignore, *timed], is_new=True), columns, duplicates=False)
    columns["episode"] = columns["episode"] or _products(table, columns, [*ignore, *timed])
    periods = rounds.read_rounds(table, columns)
    if columns["round"]:
        rounds.require_no_stray(table, columns["round"], periods.values)
        rounds.describe_rounds(columns, periods, table.groups(columns["episode"]))
    is_number = table.holds_numbers(columns["action"], flags=False) if kind is None else kind == "number"
    kinds = {name: table.holds_numbers(name) for name in sorted({*_observed(table, columns, ignore), *timed})}
    log = _log_of(table, columns, periods.values, kinds | {columns["action"]: is_number})
    _remove_leaks(log)
    if is_number:
        columns.update({"digits": row_checks.digits_of(log.moves.action), "events": _has_changes_only(log)})
    return log


def read_for(
    source: Source, columns: Columns, layout: Layout | TraitLayout, *, actions: bool, **spelling: str | None
) -> Log:
    """A later file, read as the first one was. Without `actions` its rows are to be forecast, and may lack them."""
    columns, action, kinds = columns.copy(), columns["action"], variable_kinds(layout)
    # An action is forecast without its notes, whereas a trait is inferred from them.
    notes, is_number = (layout["texts"], not layout.get("options")) if "options" in layout else ([], False)
    optional = {*notes, *columns.get("after", ()), *[action] * (not actions)}
    required = [name for name in (*names_in(columns), *kinds) if name not in optional]
    table = arranged(read_table(source, required, **spelling), columns, required, is_new=False)
    columns.setdefault("periods", rounds.NUMBER if kinds.get(columns["round"] or "") else "")
    for name in sorted({*notes} - table.columns.keys()):
        notice(f"{table.name} has no column {name}, so it counts as empty.")
    table = table.with_columns({name: [None] * len(table.rows) for name in optional - table.columns.keys()})
    table = _actions_only(table, columns, duplicates=not actions)
    log = _log_of(table, columns, rounds.read_rounds(table, columns).values, kinds | {action: is_number})
    if actions and columns["round"]:
        rounds.require_no_stray(table, columns["round"], log.moves.round)
    for name in sorted(kinds.keys() - optional) if not actions else ():
        if (is_empty := ~is_filled(log.moves.variables[name])).any():
            notice(f"{table.place(is_empty)}: {name} is empty, so the forecast rests on less.")
    return log


def report_gaps(log: Log, action: str) -> None:
    """An empty note is no gap: there was nothing to say."""
    if not log.moves.acted.all():
        notice(f"{log.table.place(~log.moves.acted)}: left out, as {action} is empty.")
    for name, column in log.moves.variables.items():
        if 0 < is_filled(column).mean() < 1 and not is_text(column):
            notice(f"{log.table.place(~is_filled(column))}: {name} is empty, which counts as unknown.")


def _actions_only(table: Table, columns: Columns, *, duplicates: bool) -> Table:
    """Without totals and, unless they may stay, `duplicates`. With no column for the round, in their order in time."""
    table, taken = row_checks.without_totals(table, columns), [*names_in(columns), *table.unobserved]
    for name in filter(None, (columns["actor"], columns["episode"], columns["round"])):
        if (is_empty := table.labels(name) == "").any():
            raise BadInput(f"{table.place(is_empty)}: {name} has no value. Fill it in, or delete the row.")
    row_checks.warn_of_lookalikes(table, columns["actor"], "actors")
    if columns["episode"]:
        row_checks.warn_of_lookalikes(table, columns["episode"], "episodes")
    if not (times := list(filter(None, [columns["round"]]))):
        clocks = rounds.clocks(table, taken)
        table, times = rounds.in_time_order(table, columns, clocks), list(clocks)
    return table if duplicates else row_checks.without_duplicates(table, columns, times)


def _products(table: Table, columns: Columns, taken: Collection[str]) -> str | None:
    """The column that tells an actor's rows of one period apart. As one series, their prices would be mixed up."""
    actor, round, rows = columns["actor"], columns["round"], len(table.rows)
    if not round or 1 + table.groups(actor, round).max() >= 0.7 * rows:
        return None
    for name in table.without([*names_in(columns), *taken]).columns:
        is_label = re.search("product|sku|item", name) or not table.holds_numbers(name)
        is_series = np.bincount(table.groups(actor, name)).mean() > 3 and table.labels(name).all()
        if is_label and is_series and 1 + table.groups(actor, round, name).max() == rows:
            notice(f"{table.name} has a row for each {name} in a period, so it is read as with --episode {name}.")
            return name
    return None


def _observed(table: Table, columns: Columns, ignore: Collection[str]) -> set[str]:
    """The columns that may explain the action. A date never comes again, so it explains nothing."""
    taken = {*names_in(columns), *ignore, *table.unobserved}
    taken |= _BOOKKEEPING if table.columns.keys() >= _MOVES_OF_A_RUN else set()
    taken |= {name for name, found in rounds.clocks(table, taken).items() if "Y" in found.spelling}
    for name in sorted(table.columns.keys() & {"action", OWN_LAST, OTHERS_LAST} - taken):
        notice(f"The column {name} is left out, as the model has an input of that name. Rename it to use it.")
        taken.add(name)
    is_counted = columns.get("periods") == rounds.NUMBER and columns["round"] not in ignore
    return {name for name in table.columns if name not in taken or (is_counted and name == columns["round"])}


def _log_of(table: Table, columns: Columns, times: Floats, kinds: Mapping[str, bool]) -> Log:
    """`kinds` has the observations and the action, and says whether each is a number."""
    action, episode, player = columns["action"], table.labels(columns["episode"]), table.labels(columns["actor"])
    found = {name: _numbers(table, columns, name) if kinds[name] else table.labels(name) for name in kinds}
    moves = Moves(episode, times, player, found.pop(action), found)
    _fill_common(moves, columns)
    options = {} if kinds[action] else table.spellings(action)
    is_by_seat = columns["actor"] == "seat" and table.columns.keys() >= {*_MOVES_OF_A_RUN, "player"}
    aliases = dict(zip(table.labels("player"), player, strict=True)) if is_by_seat else {}
    ranks = rounds.episode_ranks(table, columns["episode"])
    return Log(table, moves, table.spellings(columns["actor"]), options, ranks, aliases, columns)


def _numbers(table: Table, columns: Columns, name: str) -> Floats:
    """With gaps for placeholders. The action's are kept in the `columns`, as a later file may be too short to tell."""
    is_action, seat = name == columns["action"], table.groups(columns["episode"], columns["actor"])
    values = table.numbers(name, ", or use --kind choice" if is_action else f", or use --ignore {name}")
    marks = row_checks.placeholders(name, values, seat, is_action=is_action)
    if is_action:
        marks = columns["no_price"] = sorted({*marks, *columns.get("no_price", ())})
    if (is_mark := np.isin(values, marks)).any():
        notice(f"{table.place(is_mark)}: {values[is_mark][0]:g} counts as no {name}, as the rest lie far off.")
    return np.where(is_mark, np.nan, values)


def _fill_common(moves: Moves, columns: Columns) -> None:
    """A column that is the same for all actors in a period is taken from any of its rows."""
    period, filled = joined(codes(moves.episode), moves.round), {}
    for name, column in moves.variables.items() if columns["round"] else ():
        values = pd.Series(column).where(is_filled(column)).groupby(period)
        is_shared = values.nunique().max() == 1 and (values.count() > 1).mean() > 0.5 and not is_text(column)
        if name in columns["common"] if "common" in columns else is_shared:
            is_known = is_filled(column) | (values.transform("count") == 0)
            filled[name] = np.where(is_known, column, values.transform("first"))
    columns.setdefault("common", list(filled))
    moves.variables.update(filled)


def _remove_leaks(log: Log) -> None:
    columns, table, action = log.columns, log.table, log.columns["action"]
    settled = {*columns.get("after", ()), *columns.get("before", ()), columns["round"]}
    suspects = replace(log.moves, variables={n: c for n, c in log.moves.variables.items() if n not in settled})
    later = list(table.columns)[list(table.columns).index(action) :]
    for name, what in leaks(suspects, action, rounds=bool(columns["round"]), later=later).items():
        row = np.argmax(is_filled(log.moves.variables.pop(name)) & log.moves.acted)
        notice(
            f"{table.place([row])} and on: {name} is left out, as it is {what} the {action}. To use its earlier "
            f"values, add --after {name}. If it is known before the {action}, add --before {name}."
        )
    columns["common"] = [name for name in columns["common"] if name in log.moves.variables]


def _has_changes_only(log: Log) -> bool:
    """Whether a row is written only when an actor's number changes."""
    moves = log.moves[log.in_order()]
    changes = pd.Series(moves.action).groupby([moves.episode, moves.player]).diff().dropna()
    counts = pd.DataFrame({"round": moves.round, "player": moves.player}).groupby(moves.episode).nunique()
    return bool(log.columns["round"] and len(moves) < 0.7 * counts.prod(axis=1).sum() and changes.all())
