"""Reads a table as a log: who did what, when, and what they observed."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs import rounds, row_checks
from som_agents.logs.arranging import arranged
from som_agents.logs.cells import Cells
from som_agents.logs.leaks import leaks
from som_agents.logs.notices import notice
from som_agents.logs.numerals import Mark
from som_agents.logs.periods import NUMBER, Periods, read_periods, require_one_cycle
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Source, Table, names_in, rows_in_words
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, name_key
from som_agents.opponents.learned.history import Column, Floats, Indices, Moves, codes, is_filled
from som_agents.opponents.learned.learned import Columns
from som_agents.opponents.learned.words import is_text

Kind = Literal["number", "choice"]

_MOVES_OF_A_RUN = {"match", "round", "seat", "agent", "action", "fallback"}
# None of these is known to a rival before the move, or none is a variable of the game.
_BOOKKEEPING = {*_MOVES_OF_A_RUN - {"round"}, "player", "kind", "predictions", "game", "opponent", "model", "warmup"}
_BOOKKEEPING |= {"result", "decision", "variables"}
# Tags, entities, terminal colours, and whatever else is no letter or digit.
_DECORATION = re.compile(r"</?\w+>|&\w+;|\x1b\[[\d;]*m|[\W_]")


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


@dataclass(frozen=True)
class Needs:
    kinds: Mapping[str, bool]
    """The observations, and whether each is a number."""
    is_number: bool
    """Whether the action is."""
    optional: Collection[str] = ()
    """Columns that count as empty if the log lacks them."""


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
    timed = [*columns.get("after", ()), *columns.get("before", ())]
    table = read_table(source, [*names_in(columns), *ignore, *timed], encoding)
    table = arranged(table, columns := columns.copy(), [*ignore, *timed], is_new=True)
    cells = _actions_only(Cells(table, decimal), columns, duplicates=False)
    columns["episode"] = columns["episode"] or _products(cells, columns, [*ignore, *timed])
    periods = rounds.read_rounds(cells, columns, *_seats(cells, columns))
    names = table.columns.keys() - {columns["actor"], columns["action"], columns["episode"], *ignore, *table.unobserved}
    names -= _BOOKKEEPING if table.columns.keys() >= _MOVES_OF_A_RUN else set()
    # A date never comes again, so it explains nothing.
    names -= {columns["round"]} if periods.spelling != NUMBER else set()
    names -= {n for n, found in rounds.clocks(cells, table.columns.keys() - names).items() if "Y" in found.spelling}
    for name in sorted(names & {"action", OWN_LAST, OTHERS_LAST}):
        notice(f"The column {name} is left out, as the model has an input of that name. Rename it to use it.")
        names.remove(name)
    if columns["round"]:
        rounds.require_no_stray(cells, columns["round"], periods.values)
        rounds.describe_rounds(columns, periods, _seats(cells, columns)[0])
    elif "date_format" in columns:
        raise BadInput("--date-format is that of the periods, so name their column with --round.")
    is_number = cells.is_numeric(columns["action"], flags=False) if kind is None else kind == "number"
    kinds = {name: cells.is_numeric(name) for name in sorted({*names, *timed} - {*ignore})}
    return _described(_without_leaks(_log_of(cells, columns, periods, Needs(kinds, is_number))))


def read_for(
    source: Source, columns: Columns, needs: Needs, *, decimal: Mark | None, actions: bool, encoding: str | None = None
) -> Log:
    """A later file, read as the first one was. Without `actions` its rows are to be forecast, and may lack them."""
    optional = {*needs.optional, *columns.get("after", ()), *[columns["action"]] * (not actions)}
    required = [name for name in (*needs.kinds, columns["action"]) if name not in optional]
    table = read_table(source, [name for name in (*names_in(columns), *required) if name not in optional], encoding)
    table = arranged(table, columns := columns.copy(), required, is_new=False)
    columns.setdefault("periods", NUMBER if needs.kinds.get(columns["round"] or "") else "")
    for name in sorted({*needs.optional} - table.columns.keys()):
        notice(f"{table.name} has no column {name}, so it counts as empty.")
    table = table.with_columns({name: [None] * len(table.rows) for name in optional - table.columns.keys()})
    cells = _actions_only(Cells(table, decimal), columns, duplicates=not actions)
    log = _log_of(cells, columns, rounds.read_rounds(cells, columns, *_seats(cells, columns)), needs)
    if actions and columns["round"]:
        rounds.require_no_stray(cells, columns["round"], log.moves.round)
    for name in sorted(needs.kinds.keys() - optional) if not actions else ():
        if (is_empty := ~is_filled(log.moves.variables[name])).any():
            notice(f"{log.table.place(is_empty)}: {name} is empty, so the forecast rests on less.")
    return log


def _seats(cells: Cells, columns: Columns) -> tuple[Indices, Indices]:
    """For each row, a number for its episode, and one for its actor in that episode."""
    for name in filter(None, (columns["actor"], columns["episode"], columns["round"])):
        if (empty := np.flatnonzero(np.isnan(cells.mapped(name, dict.fromkeys(cells.distinct(name), 1))))).size:
            raise BadInput(f"{cells.table.place(empty)}: {name} has no value. Fill it in, or delete the row.")
    size = len(cells.table.rows)
    episode = pd.factorize(cells.labels(columns["episode"])[0])[0] if columns["episode"] else np.zeros(size, np.intp)
    return episode, pd.factorize(episode * size + pd.factorize(cells.labels(columns["actor"])[0])[0])[0]


def _actions_only(cells: Cells, columns: Columns, *, duplicates: bool) -> Cells:
    """Without totals and, unless they may stay, `duplicates`. With no column for the round, in their order in time."""
    cells, taken = row_checks.without_totals(cells, columns), [*names_in(columns), *cells.table.unobserved]
    if round := columns["round"]:
        times = {round: cells.coded(round)[0].astype(float)}
    else:
        cells = rounds.in_time_order(cells, rounds.clocks(cells, taken), _seats(cells, columns)[1])
        times = {name: periods.values for name, periods in rounds.clocks(cells, taken).items()}
    return cells if duplicates else row_checks.without_duplicates(cells, columns, _seats(cells, columns)[1], times)


def _products(cells: Cells, columns: Columns, taken: Collection[str]) -> str | None:
    """The column that tells an actor's rows of one period apart. As one series, their prices would be mixed up."""
    if not columns["round"]:
        return None
    turns = pd.DataFrame({"seat": _seats(cells, columns)[1], "round": cells.coded(columns["round"])[0]})
    for name in cells.table.columns if turns.duplicated().mean() > 0.3 else ():
        if name in (*names_in(columns), *taken) or (cells.is_numeric(name) and not re.search("product|sku|item", name)):
            continue
        labels = cells.labels(name)[0]
        is_series = len(turns) > 3 * len(set(zip(turns.seat, labels, strict=True))) and is_filled(labels).all()
        if is_series and not turns.assign(label=labels).duplicated().any():
            notice(f"{cells.table.name} has a row for each {name} in a period, so it is read as with --episode {name}.")
            return name
    return None


def _log_of(cells: Cells, columns: Columns, periods: Periods, needs: Needs) -> Log:
    table, seat = cells.table, _seats(cells, columns)[1]
    player, spellings = cells.labels(columns["actor"])
    episode = cells.labels(columns["episode"])[0] if columns["episode"] else np.full(len(seat), "", dtype=object)
    _warn_of_lookalikes(table, player, spellings)
    _require_one_game(cells, columns, seat, periods.values)

    def column(name: str, is_number: bool) -> Column:
        if not is_number:
            return cells.labels(name)[0]
        is_action = name == columns["action"]
        values = cells.numbers(name, ", or use --kind choice" if is_action else f", or use --ignore {name}")
        marks = row_checks.placeholders(name, values, seat, is_action=is_action)
        if is_action:
            marks = columns["no_price"] = sorted({*marks, *columns.get("no_price", ())})
        if (is_mark := np.isin(values, marks)).any():
            notice(f"{table.place(is_mark)}: {values[is_mark][0]:g} counts as no {name}, as the rest lie far off.")
        return np.where(is_mark, np.nan, values)

    variables = {name: column(name, is_number) for name, is_number in needs.kinds.items()}
    moves = Moves(episode, periods.values, player, column(columns["action"], needs.is_number), variables)
    options = {} if needs.is_number else cells.labels(columns["action"])[1]
    is_by_seat = columns["actor"] == "seat" and table.columns.keys() >= {*_MOVES_OF_A_RUN, "player"}
    aliases = dict(zip(cells.labels("player")[0], player, strict=True)) if is_by_seat else {}
    return _with_common_filled(Log(table, moves, spellings, options, _ranks(cells, columns, episode), aliases, columns))


def _with_common_filled(log: Log) -> Log:
    """A column that is the same for all actors in a period is taken from any of its rows."""
    moves, columns, filled = log.moves, log.columns, {}
    period = pd.Series(moves.round).groupby([moves.episode, moves.round]).ngroup()
    for name, column in moves.variables.items() if columns["round"] else ():
        values = pd.Series(column).where(is_filled(column)).groupby(period)
        is_shared = values.nunique().max() == 1 and (values.count() > 1).mean() > 0.5 and not is_text(column)
        if name in columns["common"] if "common" in columns else is_shared:
            is_known = is_filled(column) | (values.transform("count") == 0)
            filled[name] = np.where(is_known, column, values.transform("first"))
    columns.setdefault("common", list(filled))
    return replace(log, moves=replace(moves, variables=moves.variables | filled))


def _without_leaks(log: Log) -> Log:
    columns, table, action = log.columns, log.table, log.columns["action"]
    settled = {*columns.get("after", ()), *columns.get("before", ()), columns["round"]}
    suspects = replace(log.moves, variables={n: c for n, c in log.moves.variables.items() if n not in settled})
    later = list(table.columns)[list(table.columns).index(action) :]
    found = leaks(suspects, action, rounds=bool(columns["round"]), later=later)
    for name, what in found.items():
        row = np.argmax(is_filled(log.moves.variables[name]) & log.moves.acted)
        notice(
            f"{table.name}, row {table.rows[row]} and on: {name} is left out, as it is {what} the {action}. To use its "
            f"earlier values, add --after {name}. If it is known before the {action}, add --before {name}."
        )
    columns["common"] = [name for name in columns["common"] if name not in found]
    kept = {name: column for name, column in log.moves.variables.items() if name not in found}
    return replace(log, moves=replace(log.moves, variables=kept))


def _described(log: Log) -> Log:
    """With what the page needs to write numbers as the log does, and whether a row is only written on a change."""
    if not log.option_spellings:
        moves = log.moves[log.in_order()]
        changes = pd.Series(moves.action).groupby([moves.episode, moves.player]).diff().dropna()
        counts = pd.DataFrame({"round": moves.round, "player": moves.player}).groupby(moves.episode).nunique()
        is_sparse = bool(log.columns["round"]) and len(moves) < 0.7 * counts.prod(axis=1).sum()
        log.columns.update({"digits": row_checks.digits_of(moves.action), "events": bool(is_sparse and changes.all())})
    return log


def _warn_of_lookalikes(table: Table, player: Column, spellings: Mapping[str, str]) -> None:
    """Only the user knows whether "**Ann**" is Ann, or "A-1" is "A1"."""
    seen: dict[str, str] = {}
    for key in spellings:
        if (bare := _DECORATION.sub("", key)) and (other := seen.setdefault(bare, key)) != key:
            names = f"{spellings[key]!r} and {spellings[other]!r} count as two actors"
            return notice(f"{table.fault(np.argmax(player == key), names)}. If they are one, spell them alike.")
    return None


def _ranks(cells: Cells, columns: Columns, episode: Column) -> Floats:
    """Episodes that are numbered or dated count in that order, and others in the order of their first rows."""
    with suppress(BadInput):
        if (name := columns["episode"]) and (ranks := read_periods(cells, name)) and is_filled(ranks.values).all():
            require_one_cycle(cells, name, ranks, np.zeros(len(episode), dtype=np.intp))
            return ranks.values
    return codes(episode).astype(float)


def _require_one_game(cells: Cells, columns: Columns, seat: Indices, round: Floats) -> None:
    """A player may act twice in a round. Rounds that keep starting again, though, are games run together."""
    rows = pd.DataFrame({"seat": seat, "round": round})
    if not (again := rows.duplicated()).any():
        return
    own = rows.groupby("seat")["round"]
    is_restart = again & (own.diff() < 0) & (own.transform("min") == round)
    index = (is_restart if is_restart.any() else again).argmax()
    first = cells.table.rows[np.argmax((seat == seat[index]) & (round == round[index]))]
    cause = f"{cells.text(columns['actor'], index)} has already acted in this {columns['round']}, in row {first}"
    if is_restart.any() and again.mean() > 0.3 and not columns["episode"]:
        raise cells.table.fault(index, f"{cause}. If the log holds several games, name their column with --episode.")
    notice(f"{cells.table.fault(index, cause)}. Actions of one round are not used to predict each other.")


def report_gaps(log: Log, action: str) -> None:
    """An empty note is no gap: there was nothing to say."""
    table, gaps = log.table, {name: ~is_filled(c) for name, c in log.moves.variables.items() if not is_text(c)}
    if not log.moves.acted.all():
        notice(f"{table.place(~log.moves.acted)}: left out, as {action} is empty.")
    if where := "; ".join(f"{name} in {rows_in_words(table, gap)}" for name, gap in gaps.items() if 0 < gap.mean() < 1):
        notice(f"{table.name}: empty cells count as unknown: {where}.")
