"""Wide tables, which have a column for each actor or for each period, as one row an action."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.logs.cells import Cells
from som_agents.logs.dates import read_moment
from som_agents.logs.periods import TIME_WORDS
from som_agents.logs.row_checks import is_bare_summary, is_summary
from som_agents.logs.tables import Table, require_size
from som_agents.opponents.learned.format import name_key

_PUNCTUATION = " _.:/-()[]"
_OURS = r"our|ours|own|my|we|us|last|previous|prev|list|base|change|index"
# A column with one of these words in its name measures something, and is not a rival.
_MEASURE = re.compile(
    rf"\b({_OURS}|{TIME_WORDS}|cost|price|bid|offer|promo|promotion|discount|rate|demand|sale|volume|quantity|qty"
    r"|unit|stock|value|amount|margin|revenue|profit|temp|temperature|weather|rain|holiday|season|note|comment|id"
    r"|game|market|inflation|cpi|fuel|oil|tax|budget|score|result|winner|outcome|wholesale)s?\b"
)
_MOST_RATIO = 3


def columns_for(table: Table, action: str, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named as "price_Aldo", "Aldo price" or "bid3", by the rest of their names."""
    words = "[ _-]*".join(map(re.escape, action.split("_")))
    found = {}
    for key in (key for key in table.columns if key not in taken):
        parts = re.fullmatch(rf"(?i){words}(.+)|(.+?){words}", table.title(key))
        if parts and (rest := (parts[1] or parts[2]).strip(_PUNCTUATION)):
            found[rest] = key
    return {
        rest: key for rest, key in found.items() if not re.fullmatch(rf"(?i){_OURS}", rest) and not is_summary(rest)
    }


def is_measure(name: str) -> bool:
    return bool(_MEASURE.search(re.sub(r"[\W_]", " ", name.casefold())))


def likely_actors(table: Table, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named like rivals and not like measures, if their cells are alike too."""
    keys = [key for key in table.columns if key not in taken and not is_summary(key)]
    keys = [key for key in keys if not is_measure(key)]
    keys = [key for key in keys if not table.title(key).islower()] or keys
    cells = Cells(table.only(keys), None)
    numeric = [key for key in keys if cells.is_numeric(key, flags=False)]
    if len(numeric) > 1:
        try:
            sizes = [float(np.nanmean(np.abs(cells.numbers(key, "")))) for key in numeric]
        except BadInput:
            return {}
        return {table.title(key): key for key in numeric} if max(sizes) <= _MOST_RATIO * min(sizes) else {}
    options = {key: set(cells.labels(key)[1]) - {""} for key in keys}
    counts = Counter(option for found in options.values() for option in found)
    alike = [key for key in keys if any(counts[option] > 1 for option in options[key])]
    return {table.title(key): key for key in alike}


def period_columns(table: Table, action: str, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named as "bid_3", or else as "2024-01", "Week 3" or "3", by their periods."""

    def is_period(label: str) -> bool:
        counted = rf"(?i)(({TIME_WORDS}|[rpqm])[ _.#-]*)?\d+(\.\d+)?"
        return bool(re.fullmatch(counted, label) or read_moment(label))

    named = {label: key for label, key in columns_for(table, action, taken).items() if is_period(label)}
    return named or {table.title(key): key for key in table.columns if key not in taken and is_period(table.title(key))}


def lengthened(table: Table, sources: Mapping[str, str | None], label: str, action: str) -> Table:
    """A row for each cell of the `sources`, with its column's name under `label`.

    Other columns that are named after the same actors or periods, such as "promo_Aldo", go with them.
    """
    groups: dict[str, dict[str, str | None]] = {}
    marks = {name_key(name): name for name in sources}
    mark = "|".join(map(re.escape, sorted(marks, key=len, reverse=True)))
    pattern = re.compile(rf"(.+?)(?:[\W_]+|(?<=\D)(?=\d))({mark})\)?|({mark})[\W_]+(.+)")
    for key in table.columns.keys() - sources.values():
        if found := pattern.fullmatch(key):
            groups.setdefault(found[1] or found[4], {})[marks[found[2] or found[3]]] = key
    groups = {name: groups[name] for name in sorted(groups) if len(groups[name]) > 1 and name not in table.columns}
    groups[action] = dict(sources)
    used, size = {key for group in groups.values() for key in group.values()}, len(table.rows)
    shared = [key for key in table.columns if key not in used]
    require_size(table.name, size * len(sources), len(shared) + len(groups) + 1)
    columns: dict[str, Sequence[object]] = {label: list(sources) * size}
    for name, group in groups.items():
        parts = [table.columns.get(group.get(source) or "", [None] * size) for source in sources]
        columns[name] = [cell for row in zip(*parts, strict=True) for cell in row]
    long = table.only(shared).take(np.arange(size).repeat(len(sources)).tolist()).with_columns(columns)
    # A total across the row holds the very actions that are to be predicted.
    return replace(long, unobserved=frozenset(key for key in shared if is_bare_summary(key.replace(action, ""))))
