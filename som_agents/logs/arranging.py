"""Brings a table of any supported shape to one row an action, under the names that the user gave."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.dates import WEEK_WORDS, is_date
from som_agents.logs.exports import from_export
from som_agents.logs.notices import notice
from som_agents.logs.numerals import holds_numbers, numbers
from som_agents.logs.periods import TIME_WORDS
from som_agents.logs.rounds import clocks
from som_agents.logs.row_checks import LIKE_SUMMARY, SUMMARY
from som_agents.logs.tables import MOST_COLUMNS, Table, listed, names_in, some
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.learned import Columns

# A column with one of these words in its name measures something, and is not a rival.
_MEASURE = re.compile(
    rf"(^|[\W_])({TIME_WORDS}|our|own|my|we|us|last|previous|prev|list|base|change|index|cost|price|bid|offer|promo"
    r"|promotion|discount|rate|demand|sale|volume|quantity|qty|unit|stock|value|amount|margin|revenue|profit|temp"
    r"|temperature|weather|rain|holiday|season|note|comment|id|game|market|inflation|cpi|fuel|oil|tax|budget|score"
    r"|result|winner|outcome|wholesale)s?($|[\W_])"
)


def arranged(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    """`more` are other columns that must be there. For a log that `is_new`, the `columns` are completed in place."""
    table = _with_joined_round(from_export(table, columns, more, is_new=is_new), columns["round"])
    if columns["actor"] not in table.columns:
        table = _from_actor_columns(table, columns, more, is_new=is_new)
    elif not table.columns.keys() & {columns["action"], columns["round"]}:
        table = _from_period_columns(table, columns, more, is_new=is_new)
    for name in (name for name in (*names_in(columns) * is_new, *more) if name not in table.columns):
        advice = 'If each actor has a column of its own, list them, as in --actor "Aldo,Brix" --action price.'
        may_be_wide = is_new and not table.columns.keys() & {columns["actor"], columns["action"]}
        raise table.lacks(name, advice * may_be_wide)
    if len(table.columns.keys() - table.unobserved) > MOST_COLUMNS:
        raise BadInput(f"{table.name} is too large. With one row an action, a log may have {MOST_COLUMNS} columns.")
    return table


def _with_joined_round(table: Table, round: str | None) -> Table:
    """For --round year,week or --round date,time."""
    if not round or round in table.columns or not table.columns.keys() >= set(parts := listed(round)):
        return table

    def written(key: str, text: str) -> str:
        text = text.removesuffix(".0").removesuffix(" 00:00:00")
        mark = "W" if re.search(rf"(^|_)({WEEK_WORDS})($|_)", key) else "Q" * key.startswith("q")
        return (f"{text}:00" if key == "hour" else mark + text) if text.isdigit() else text

    parts.sort(key=lambda key: ("year" not in key, "month" not in key))
    rows = zip(*map(table.texts, parts), strict=True)
    joined = [" ".join(map(written, parts, row)) if all(row) else None for row in rows]
    return replace(table.with_columns({round: joined}), unobserved=frozenset(parts) - {"month", "quarter"})


def _from_actor_columns(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    actor, action, taken = columns["actor"], columns["action"], {*names_in(columns), *more, *table.unobserved}
    if action in table.columns and "actors" not in columns:
        if "," in actor:
            raise BadInput(f"{table.name} has a column {action} already. As --action, give a name that it lacks.")
        return table
    if is_new and not columns["round"] and len(found := clocks(table, taken)) == 1:
        columns["round"] = next(iter(found))
        taken |= {*found}
    patterned = _named_after(table, action, taken)
    if names := columns.get("actors") or (listed(actor) if "," in actor else []):
        known = {key: (table.title(key), key) for key in table.columns}
        known |= {name_key(name): (name, key) for name, key in patterned.items()}
        for name in (name for name in names if is_new and name not in known):
            raise table.lacks(name)
        sources = dict(known.get(name_key(name), (name, "")) for name in names)
    else:
        sources = {name: key for name, key in patterned.items() if not _MEASURE.search(name.casefold())}
        sources = sources if len(sources) > 1 else _likely_actors(table, taken)
        periods = {key: table.columns[key] for key in (columns["episode"], columns["round"]) if key in table.columns}
        if len(sources) < 2 or pd.DataFrame(periods).astype(str).duplicated().mean() > 0.4:
            return table
    if is_new:
        columns.update({"actor": "actor" if names else actor, "actors": list(sources)})
    return _lengthened(table, sources, columns["actor"], action, explain=is_new and not names)


def _from_period_columns(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    """From columns that are named as "bid_3", or else as "2024-01", "Week 3" or "3"."""
    taken, counted = {*names_in(columns), *more}, rf"(?i)(({TIME_WORDS}|[rpqm])[ _.#-]*)?\d+(\.\d+)?"
    titles = {table.title(key): key for key in table.columns if key not in taken}
    for labels in (_named_after(table, columns["action"], taken), titles):
        sources = {label: key for label, key in labels.items() if re.fullmatch(counted, label) or is_date(label)}
        if len(sources) > is_new and (is_new or columns["round"]):
            round = columns["round"] = columns["round"] or ("period" if "round" in table.columns else "round")
            return _lengthened(table, sources, round, columns["action"], explain=is_new)
    return table


def _named_after(table: Table, action: str, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named as "price_Aldo", "Aldo price" or "bid3", by the rest of their names."""
    words, keys = "[ _-]*".join(map(re.escape, action.split("_"))), table.without(taken).columns
    found = {key: re.fullmatch(rf"(?i){words}(.+)|(.+?){words}", table.title(key)) for key in keys}
    rests = {(parts[1] or parts[2]).strip(" _.:/-()[]"): key for key, parts in found.items() if parts}
    return {rest: key for rest, key in rests.items() if not LIKE_SUMMARY.fullmatch(rest.casefold())}


def _likely_actors(table: Table, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named like rivals and not like measures, if their cells are alike too."""
    keys = [key for key in table.without(taken).columns if not (LIKE_SUMMARY.fullmatch(key) or _MEASURE.search(key))]
    keys = [key for key in keys if not table.title(key).islower()] or keys
    if len(numeric := [key for key in keys if holds_numbers(table, key, flags=False)]) > 1:
        sizes = [pd.Series(numbers(table, key)).abs().mean() for key in numeric]
        return {table.title(key): key for key in numeric if max(sizes) <= 3 * min(sizes)}
    options = {key: {*table.labels(key)} - {""} for key in keys}
    return {table.title(key): key for key in keys if sum(bool(options[key] & each) for each in options.values()) > 1}


def _lengthened(table: Table, sources: Mapping[str, str], label: str, action: str, *, explain: bool) -> Table:
    """A row for each cell of the `sources`. Other columns that are named after them, as "promo_Aldo", go along."""
    groups: dict[str, dict[str, str]] = {}
    marks, size = {name_key(name): name for name in sources}, len(table.rows)
    mark = "|".join(map(re.escape, sorted(marks, key=len, reverse=True)))
    pattern = re.compile(rf"(.+?)(?:[\W_]+|(?<=\D)(?=\d))({mark})\)?|({mark})[\W_]+(.+)")
    for found in filter(None, map(pattern.fullmatch, sorted(table.columns.keys() - sources.values()))):
        groups.setdefault(found[1] or found[4], {})[marks[found[2] or found[3]]] = found[0]
    groups = {name: group for name, group in groups.items() if len(group) > 1 and name not in table.columns}
    groups[action] = dict(sources)
    used = {key for group in groups.values() for key in group.values()}
    long = table.without(used).take(np.arange(size).repeat(len(sources)))
    # A total across the row holds the very actions that are to be predicted.
    totals = {key for key in long.columns if SUMMARY.fullmatch(key.replace(action, "").strip("_"))}
    for name, group in groups.items():
        parts = [table.columns.get(group.get(source, ""), np.full(size, None)).astype(object) for source in sources]
        long = long.with_columns({name: np.column_stack(parts).ravel()})
    if explain:
        left_out = f" Left out, as known only afterwards: {some(sorted(totals))}." * bool(totals)
        notice(f"{table.name} is read as a wide table, with the {action} of {some(sources)}.{left_out}")
    return replace(long.with_columns({label: [*sources] * size}), unobserved=table.unobserved | totals)
