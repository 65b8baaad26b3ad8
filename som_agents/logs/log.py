"""Reads a table as a log: who did what, when, and what they observed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.graphs.som.knowledge import ACTION
from som_agents.logs import row_checks
from som_agents.logs.arranging import arranged, names_in
from som_agents.logs.cells import Cells
from som_agents.logs.notices import notice
from som_agents.logs.numerals import Mark
from som_agents.logs.periods import (
    AS_RELEASED,
    LABEL,
    NUMBER,
    Periods,
    read_periods,
    require_one_cycle,
    require_rising_years,
)
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Source, Table, rows_in_words
from som_agents.opponents.learned.equation import variable_kinds
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout, name_key
from som_agents.opponents.learned.history import Column, Floats, Indices, Moves, codes, is_filled
from som_agents.opponents.learned.learned import Columns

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
    """Columns of text that count as empty if the log lacks them."""


def read_log(
    source: Source, columns: Columns, *, kind: Kind | None, ignore: Collection[str], decimal: Mark | None
) -> Log:
    """A log to learn from. Every column that has no other part is an observation."""
    cells, columns = _cells(source, columns, ignore, decimal, is_new=True)
    names = cells.table.columns.keys() - {columns["actor"], columns["action"], columns["episode"], *ignore}
    names -= cells.table.unobserved
    if cells.table.columns.keys() >= _MOVES_OF_A_RUN:
        names -= _BOOKKEEPING
    for name in sorted(names & {ACTION, OWN_LAST, OTHERS_LAST}):
        notice(f"The column {name} is left out, as the model has a node of that name. Rename it to use it.")
        names.remove(name)
    rounds = _rounds(cells, columns)
    if rounds and rounds.spelling != NUMBER:
        names.discard(columns["round"])
    kinds = {name: cells.is_numeric(name) for name in sorted(names)}
    is_number = cells.is_numeric(columns["action"], flags=False) if kind is None else kind == "number"
    if rounds:
        columns["periods"] = rounds.spelling
    return _log_of(cells, columns, rounds, kinds, is_number)


def read_like(source: Source, columns: Columns, layout: Layout, *, decimal: Mark | None, actions: bool) -> Log:
    """A log with the columns that an equation reads. Without `actions`, that column may be missing or empty."""
    needs = Needs(variable_kinds(layout), not layout["options"], optional=layout.get("texts", ()))
    return read_for(source, columns, needs, decimal=decimal, actions=actions)


def read_for(source: Source, columns: Columns, needs: Needs, *, decimal: Mark | None, actions: bool) -> Log:
    """A log with the observations that a model needs."""
    required = [name for name in needs.kinds if name not in needs.optional]
    if "periods" not in columns:
        columns = {**columns, "periods": NUMBER if needs.kinds.get(columns["round"] or "") else AS_RELEASED}
    cells, columns = _cells(source, columns, required, decimal, actions=actions)
    present = {name: kind for name, kind in needs.kinds.items() if name in cells.table.columns}
    log = _log_of(cells, columns, _rounds(cells, columns), present, needs.is_number)
    absent = {name: np.full(len(log.moves), "", dtype=object) for name in needs.kinds if name not in present}
    return replace(log, moves=replace(log.moves, variables=log.moves.variables | absent))


def _cells(
    source: Source,
    columns: Columns,
    more: Collection[str],
    decimal: Mark | None,
    *,
    is_new: bool = False,
    actions: bool = True,
) -> tuple[Cells, Columns]:
    """One row for each action. Without `actions` the rows are to be forecast, so each is kept."""
    named = [name for name in (*names_in(columns), *more) if actions or name != columns["action"]]
    table, columns = arranged(read_table(source, named), columns, more, is_new=is_new, actions=actions)
    kept = [name for name in table.columns if name not in table.unobserved or name in (*names_in(columns), *more)]
    if columns["action"] not in table.columns:
        table, kept = table.with_columns({columns["action"]: [None] * len(table.rows)}), [*kept, columns["action"]]
    cells = row_checks.without_totals(Cells(table.only(kept), decimal), columns)
    seat = _seats(cells, columns)[1]
    if round := columns["round"]:
        times = {round: codes(np.array(cells.texts(round), dtype=object)).astype(float)}
    else:
        times = row_checks.clocks(cells, names_in(columns))
        row_checks.warn_of_order(cells, times, seat)
    return row_checks.without_duplicates(cells, columns, seat, times) if actions else cells, columns


def _seats(cells: Cells, columns: Columns) -> tuple[Indices, Indices]:
    """For each row, a number for its episode, and one for its actor in that episode."""
    size = len(cells.table.rows)
    episode = codes(cells.labels(columns["episode"])[0]) if columns["episode"] else np.zeros(size, dtype=np.intp)
    return episode, codes(episode * size + codes(cells.labels(columns["actor"])[0]))


def _log_of(cells: Cells, columns: Columns, rounds: Periods | None, kinds: Mapping[str, bool], is_number: bool) -> Log:
    size = len(cells.table.rows)
    player, spellings = cells.labels(columns["actor"])
    episode = cells.labels(columns["episode"])[0] if columns["episode"] else np.full(size, "", dtype=object)
    _require_filled(cells.table, columns["actor"], player)
    _warn_of_lookalikes(cells.table, player, spellings)
    if columns["episode"]:
        _require_filled(cells.table, columns["episode"], episode)
    seat = _seats(cells, columns)[1]
    round = rounds.values if rounds else _turns(seat)
    options: dict[str, str] = {}
    if is_number:
        action = cells.numbers(columns["action"], ", or use --kind choice")
    else:
        action, options = cells.labels(columns["action"])
    variables = {
        name: cells.numbers(name, f", or use --ignore {name}") if numeric else cells.labels(name)[0]
        for name, numeric in kinds.items()
    }
    _check_repeats(cells.table, columns, seat, round, [spellings[name] for name in player])
    aliases = {}
    if columns["actor"] == "seat" and cells.table.columns.keys() >= {*_MOVES_OF_A_RUN, "player"}:
        aliases = dict(zip(cells.labels("player")[0], player, strict=True))
    rank = _ranks(cells, columns["episode"], episode)
    moves = Moves(episode, round, player, action, variables)
    return Log(cells.table, moves, spellings, options, rank, aliases, columns)


def _warn_of_lookalikes(table: Table, player: Column, spellings: Mapping[str, str]) -> None:
    """Only the user knows whether "**Ann**" is Ann, or "A-1" is "A1"."""
    seen: dict[str, str] = {}
    for key in spellings:
        if (bare := _DECORATION.sub("", key)) and (other := seen.setdefault(bare, key)) != key:
            names = f"{spellings[key]!r} and {spellings[other]!r} count as two actors"
            notice(f"{table.fault(int(np.argmax(player == key)), names)}. If they are one, spell them alike.")
            return


def _require_filled(table: Table, name: str, column: Column) -> None:
    if len(empty := np.flatnonzero(~is_filled(column))):
        more = f", as in {len(empty) - 1:,} more rows" * (len(empty) > 1)
        raise table.fault(empty[0], f"{name} has no value{more}. Fill it in, or delete the row.")


def _rounds(cells: Cells, columns: Columns) -> Periods | None:
    if not (name := columns["round"]):
        return None
    earlier = columns.get("periods", "")
    _require_filled(cells.table, name, cells.mapped(name, dict.fromkeys(cells.distinct(name), 1)))
    rounds = read_periods(cells, name, earlier)
    if "Y" in earlier and not (rounds and "Y" in rounds.spelling):
        raise cells.fault(name, cells.texts(name)[0], "but the log that was learned from has dates with a year.")
    if rounds is None:
        require_rising_years(cells, name)
        cause = f"{name} holds neither numbers nor dates, so its values count in the order of their first rows"
        notice(f"{cells.table.fault(0, cause)}.")
        return Periods((codes(cells.labels(name)[0]) + 1).astype(float), LABEL)
    _require_filled(cells.table, name, rounds.values)
    require_one_cycle(cells, name, rounds, *_seats(cells, columns))
    return rounds


def _turns(seat: Indices) -> Floats:
    """With no column for the round, each player's actions are counted in the order of the rows."""
    order, turns = np.argsort(seat, kind="stable"), np.zeros(len(seat))
    turns[order] = np.arange(len(seat)) - np.searchsorted(seat[order], seat[order]) + 1
    return turns


def _ranks(cells: Cells, name: str | None, episode: Column) -> Floats:
    """Episodes that are numbered or dated count in that order, and others in the order of their first rows."""
    try:
        ranks = read_periods(cells, name) if name else None
        if name and ranks:
            require_one_cycle(cells, name, ranks, *[np.zeros(len(episode), dtype=np.intp)] * 2)
    except BadInput as error:
        notice(f"{str(error).rpartition('. ')[0] or error}. Episodes count in the order of their first rows.")
        ranks = None
    return ranks.values if ranks and is_filled(ranks.values).all() else codes(episode).astype(float)


def _check_repeats(table: Table, columns: Columns, seat: Indices, round: Floats, players: Sequence[str]) -> None:
    """A player may act twice in a round. Rounds that keep starting again, though, are games run together."""
    order = np.lexsort((round, seat))
    again = (np.diff(seat[order]) == 0) & (np.diff(round[order]) == 0)
    if not again.any():
        return
    second, first = min(zip(order[1:][again].tolist(), order[:-1][again].tolist(), strict=True))
    cause = f"{players[second]} has already acted in this {columns['round']}, in row {table.rows[first]}"
    between = np.flatnonzero(seat == seat[first])
    restarts = (round[between[(between > first) & (between < second)]] > round[first]).any()
    if restarts and not columns["episode"]:
        raise table.fault(second, f"{cause}. If the log holds several games, name their column with --episode.")
    notice(f"{table.fault(second, cause)}. Actions of one round are not used to predict each other.")


def report_gaps(log: Log, action: str) -> None:
    if not log.moves.acted.all():
        notice(f"{log.table.name}, {_empty_rows(log, log.moves.action)}: left out, as {action} is empty.")
    gappy = {name: column for name, column in log.moves.variables.items() if 0 < is_filled(column).mean() < 1}
    if gaps := "; ".join(f"{name} in {_empty_rows(log, column)}" for name, column in gappy.items()):
        notice(f"{log.table.name}: empty cells count as unknown: {gaps}.")


def _empty_rows(log: Log, column: Column) -> str:
    return rows_in_words(log.table, np.flatnonzero(~is_filled(column)))


def columns_named(actor: str | Sequence[str], action: str, episode: str | None, round: str | None) -> Columns:
    """In a wide table, the `actor` may be several columns."""
    actor = ",".join(map(str, actor)) + "," * (len(actor) == 1) if isinstance(actor, list | tuple) else actor
    keys = [None if name is None else name_key(name) for name in (actor, action, episode, round)]
    given = [key for key in keys if key is not None]
    if "" in given or len(set(given)) < len(given):
        raise BadInput(
            "The actor, the action, the episode and the round each need a column of their own. For a table with a "
            'column for each actor, list them and name what they hold, as in --actor "Aldo,Brix" --action price.'
        )
    return Columns(actor=name_key(actor), action=name_key(action), episode=keys[2], round=keys[3])
