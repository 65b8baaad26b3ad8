"""Brings a table of any supported shape to one row an action, under the names that the user gave."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from som_agents.core.errors import BadInput
from som_agents.logs import wide
from som_agents.logs.cells import Cells
from som_agents.logs.dates import WEEK_WORDS
from som_agents.logs.exports import Export, export_in
from som_agents.logs.notices import notice
from som_agents.logs.row_checks import clocks
from som_agents.logs.tables import Table, is_blank, listed, require_size
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.learned import Columns

_PARTS: tuple[Literal["actor", "action", "episode", "round"], ...] = ("actor", "action", "episode", "round")
_NAMES_SHOWN = 8


def names_in(columns: Columns) -> list[str]:
    return [name for part in _PARTS if (name := columns[part])]


def arranged(
    table: Table, columns: Columns, more: Collection[str], *, is_new: bool, actions: bool
) -> tuple[Table, Columns]:
    """`more` are other columns that must be there. For a log that `is_new`, the `columns` are completed.

    A later file is read as the first one was. Without `actions`, it may lack that column.
    """
    columns, named = columns.copy(), [*names_in(columns), *more]
    if (is_new or "export" in columns) and (export := export_in(table, columns["action"], named)):
        table = _from_export(export, columns, more, is_new=is_new)
    else:
        table = _with_joined_round(table, columns["round"])
        if columns["actor"] not in table.columns:
            table = _from_actor_columns(table, columns, more, is_new=is_new)
        elif columns["action"] not in table.columns and columns["round"] not in table.columns:
            table = _from_period_columns(table, columns, more, is_new=is_new)
    for name in (*names_in(columns), *more):
        if name not in table.columns and (actions or name != columns["action"]):
            raise table.lacks(name, _advice(table, columns, name) if is_new else "")
    require_size(table.name, len(table.rows), len(table.columns.keys() - table.unobserved))
    return table, columns


def _from_export(export: Export, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    table, actions = export.table, [key.removeprefix("player.") for key in export.actions]
    usual_round = "round" if "." in export.round else export.round
    if is_new:
        columns.update({"round": columns["round"] or usual_round, "episode": columns["episode"] or export.episode})
        # The user may have copied the name of one round's column, and means them all.
        columns.update({"action": re.sub(r"\.\d+\.", ".", columns["action"]), "export": export.tool})
    meant = {name: export.column(name) for name in (*names_in(columns), *more)}
    wrong = [name for name, key in meant.items() if key is None]
    is_misused = export.tool == "Axelrod" and (meant[columns["round"] or ""], meant[columns["action"]]) != (
        "turn",
        "actions",
    )
    if is_new and (wrong or is_misused):
        raise BadInput(
            f"{table.name} is an export of {export.tool}"
            + (f", and has no column {wrong[0]!r}" if wrong else "")
            + f". Give --actor {export.actor} and --action {' or '.join(actions)}, and leave out --round and --episode."
        )
    aliases = {name: key for name, key in meant.items() if key and key != name}
    table = table.with_columns({name: table.columns[key] for name, key in aliases.items()})
    table = replace(table, unobserved=table.unobserved - {columns["round"] or ""} | {*aliases.values()})
    if is_new:
        told = {*meant, *meant.values()}
        _explain(export, table, columns, meant[columns["episode"] or ""], told)
    return table


def _explain(export: Export, table: Table, columns: Columns, episode: str | None, told: Collection[str | None]) -> None:
    fields = [key for key in export.actions if key not in told]
    observed, later = ([key for key in fields if (key in table.unobserved) == is_out] for is_out in (False, True))
    each = "interaction" if episode == "interaction_index" else episode
    notice(
        f"{table.name} is read as an export of {export.tool}: an action for each {export.actor} in each "
        f"{columns['round']}, and an episode for each {each}."
        + f" Left out, as known only afterwards: {_some(later)}." * bool(later)
        + f" Observations, unless you --ignore them: {_some(observed)}." * bool(observed)
    )
    if episode == "group" != export.episode:
        notice(f"{table.name}: the groups change between rounds, so --episode group splits each actor's history.")


def _with_joined_round(table: Table, round: str | None) -> Table:
    """For --round year,week or --round date,time."""
    if not round or round in table.columns or not table.columns.keys() >= set(parts := listed(round)):
        return table

    def written(key: str, cell: Any) -> str:
        text = str(cell).strip().removesuffix(".0").removesuffix(" 00:00:00")
        if not text.isdigit():
            return text
        mark = "W" if re.search(rf"(^|_)({WEEK_WORDS})($|_)", key) else "Q" if key.startswith("q") else ""
        return f"{text}:00" if key == "hour" else mark + text

    order = sorted(parts, key=lambda key: next((i for i, w in enumerate(("year", "month")) if w in key), 2))
    rows = zip(*(table.columns[key] for key in order), strict=True)
    joined = [None if any(map(is_blank, row)) else " ".join(map(written, order, row)) for row in rows]
    return replace(table.with_columns({round: joined}), unobserved=frozenset(parts) - {"month", "quarter"})


def _from_actor_columns(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    actor, action = columns["actor"], columns["action"]
    if action in table.columns and "actors" not in columns:
        if "," in actor and table.columns.keys() >= set(listed(actor)):
            raise BadInput(
                f"{table.name} has a column {action} already. As --action, give what the actors do a new name."
            )
        return table
    taken = {*filter(None, (columns["episode"], columns["round"])), *more, *table.unobserved}
    plain = {key: (table.title(key), key) for key in table.columns}
    patterned = wide.columns_for(table, action, taken)
    known = plain | {name_key(name): (name, key) for name, key in patterned.items()}
    names = columns.get("actors") or next((listed(name) for name in (actor, action) if "," in name), [])
    if is_new and not columns["round"] and len(found := clocks(Cells(table, None), taken - table.unobserved)) == 1:
        columns["round"] = next(iter(found))
        taken.add(next(iter(found)))
    sources: Mapping[str, str | None]
    if names:
        for name in (name for name in names if is_new and name not in known):
            raise table.lacks(name)
        sources = dict(known.get(name_key(name), (name, None)) for name in names)
    elif _has_a_row_a_period(table, columns):
        sources = {name: key for name, key in patterned.items() if not wide.is_measure(name)}
        sources = sources if len(sources) > 1 else wide.likely_actors(table, taken)
    else:
        sources = {}
    if len(sources) < 2 and not names:
        return table
    if is_new:
        columns.update({"actor": "actor" if "," in actor else actor, "action": "action" if "," in action else action})
        columns["actors"] = list(sources)
    long = wide.lengthened(table, sources, columns["actor"], columns["action"])
    others = set(wide.likely_actors(table, taken).values()).intersection(long.columns) if is_new else ()
    if is_new and (not names or others or long.unobserved):
        observed = [key for key in long.columns if key not in (*names_in(columns), *long.unobserved, *taken)]
        notice(
            f"{table.name} is read as a wide table, with the {columns['action']} of {_some(sources)}."
            + f" Observations: {_some(observed)}." * bool(observed)
            + f" Left out, as known only afterwards: {_some(sorted(long.unobserved))}." * bool(long.unobserved)
            + f' To choose the actors, list their columns: --actor "{",".join(list(sources)[:2])}".' * (not names)
        )
    return replace(long, unobserved=long.unobserved | table.unobserved)


def _has_a_row_a_period(table: Table, columns: Columns) -> bool:
    """Most periods of a long table have several rows. A few repeats are duplicates."""
    if columns["round"] not in table.columns:
        return True
    keys = [map(str, table.columns[name]) for name in (columns["episode"], columns["round"]) if name in table.columns]
    return len(set(zip(*keys, strict=True))) > 0.6 * len(table.rows)


def _from_period_columns(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    sources = wide.period_columns(table, columns["action"], {*names_in(columns), *more})
    if len(sources) < 1 + is_new or not (is_new or columns["round"]):
        return table
    round = columns["round"] = columns["round"] or next(n for n in ("round", "period", "#") if n not in table.columns)
    long = wide.lengthened(table, sources, round, columns["action"])
    if is_new:
        notice(
            f"{table.name} is read as a wide table, with the {columns['action']} of each {round}: {_some(sources)}."
            + f" Left out, as known only afterwards: {_some(sorted(long.unobserved))}." * bool(long.unobserved)
        )
    return long


def _advice(table: Table, columns: Columns, missing: str) -> str:
    actors = table.columns.get(columns["actor"], ())
    if (
        missing not in (columns["actor"], columns["action"])
        or "export" in columns
        or any(re.search("[a-z]", str(a)) for a in actors[:1])
    ):
        return ""
    cells = Cells(table.only(list(table.columns)[:_NAMES_SHOWN]), None)
    numeric = [key for key in cells.table.columns if key not in (columns["round"], columns["episode"])]
    numeric = [table.title(key) for key in numeric if cells.is_numeric(key, flags=False)]
    if len(numeric) < 2 or not _has_a_row_a_period(table, columns):
        return ""
    return f'If each actor has a column of its own, list them, as in --actor "{",".join(numeric[:2])}" --action price.'


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - _NAMES_SHOWN
    return ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
