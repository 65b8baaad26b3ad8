"""Notices about rows that are no actions, or not in their place: totals, duplicates and rows out of order."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from som_agents.core.errors import BadInput
from som_agents.logs.cells import Cells
from som_agents.logs.notices import notice
from som_agents.logs.periods import TIME_WORDS, read_periods
from som_agents.logs.tables import rows_in_words
from som_agents.opponents.learned.history import Floats, Indices, codes, is_filled, ratio
from som_agents.opponents.learned.learned import Columns

_TOTALS = (
    r"(grand |sub[ -]?)?totals?|sum|summe|gesamt\w*|zwischensumme|(sous-)?totale?|totaal|итого|всего|[合总總小][计計]"
)
_MEANS = "average|avg|mean|mittelwert|durchschnitt|moyenne|promedio"
_TOTAL = re.compile(rf"\W*({_TOTALS})\W*")
_SURE = re.compile(rf"\W*({_TOTALS}|{_MEANS})\W*")
_LIKELY = re.compile(rf"(.+ )?\W*({_TOTALS}|{_MEANS})\W*( .+)?")
_POSSIBLE = re.compile(r"\W*(overall|market|all)\W*|all .+")
_ROW_NUMBER = re.compile(r"(.*_)?(id|uuid|index|row|line|no|nr)|#")
_MOSTLY, _FEWEST_PERIODS, _FEWEST_ROWS, _LONGEST_LABEL = 0.8, 4, 8, 50


def is_summary(label: str) -> bool:
    """Whether a label is such as "Total", "Average", "Week 3 total" or "All shops"."""
    return _is(_LIKELY, label) or _is(_POSSIBLE, label)


def is_bare_summary(label: str) -> bool:
    """Whether a label is "Total" or "Average" and no more, unlike "Total demand"."""
    return _is(_SURE, label)


def _is(pattern: re.Pattern[str], label: str) -> bool:
    return len(label) < _LONGEST_LABEL and bool(pattern.fullmatch(" ".join(label.casefold().replace("_", " ").split())))


def without_totals(cells: Cells, columns: Columns) -> Cells:
    """A rival may be called Total or Average, so an actor's rows go only if they add up, or stand apart."""
    actor, is_total = columns["actor"], np.zeros(len(cells.table.rows), dtype=bool)
    is_unnamed = np.array([not text for text in cells.texts(actor)])
    for name in filter(None, {columns["episode"], columns["round"], next(iter(cells.table.columns))} - {actor}):
        texts = cells.texts(name)
        # A search of the whole column spares most columns the test of each cell.
        if not re.search(f"{_TOTALS}|{_MEANS}", "\n".join(cells.distinct(name)).casefold()):
            continue
        if labels := {text for text in cells.distinct(name) if _is(_LIKELY, text)}:
            is_total |= np.array([text in labels for text in texts]) & (is_unnamed | (name == columns["round"]))
            is_total[-1] |= name == columns["episode"] and _is(_SURE, texts[-1]) and texts.count(texts[-1]) == 1
    if is_total.any() and not is_total.all():
        cells = _dropped(cells, np.flatnonzero(is_total), "as it holds totals")
    if len(found := _totals_among_actors(cells, columns)) in range(1, len(cells.table.rows)):
        cells = _dropped(cells, found, f"as it holds totals ({actor} is {cells.texts(actor)[found[0]][:40]!r})")
    return cells


def _totals_among_actors(cells: Cells, columns: Columns) -> Indices:
    player = cells.labels(columns["actor"])[0]
    labels = {name for name in set(player.tolist()) if not name or is_summary(name)}
    is_marked, actions = np.array([name in labels for name in player.tolist()]), np.full(len(player), np.nan)
    with suppress(BadInput):
        actions = cells.numbers(columns["action"], "") if cells.is_numeric(columns["action"], flags=False) else actions
    # The rows that a total stands for lie above it, or below, or share its period.
    changes = np.diff(is_marked, prepend=False)
    blocks = [(changes & ~is_marked).cumsum(), (changes & is_marked).cumsum()]
    if named := [cells.texts(name) for name in (columns["episode"], columns["round"]) if name]:
        blocks.append(codes(np.array(["\0".join(row) for row in zip(*named, strict=True)], dtype=object)))
        _warn_of_sums(cells, columns, np.where(is_marked, np.nan, actions), blocks[-1])
    expected = [summary for block in blocks * bool(labels) for summary in _summaries(actions, block, ~is_marked)]
    found, slack = [], 0.5001 * _precision(actions[is_marked])
    for label in sorted(labels):
        rows = np.flatnonzero(player == label)
        adds_up = any((np.abs(actions - summary)[rows] <= slack).mean() >= _MOSTLY for summary in expected)
        if (adds_up and (len(rows) > 1 or _is(_LIKELY, label))) or _stands_apart(cells, columns, label, actions):
            found += rows.tolist()
        elif _is(_SURE, label) and any(cells.texts(columns["action"])[row] for row in rows):
            notice(
                f"{cells.table.name}, {rows_in_words(cells.table, rows)}: "
                f"{cells.texts(columns['actor'])[rows[0]]!r} counts as an actor, as its rows do not add up from the "
                "others'. If they are totals, delete them."
            )
    return np.array(sorted(found), dtype=np.intp)


def _stands_apart(cells: Cells, columns: Columns, label: str, actions: Floats) -> bool:
    """Whether rows that are named like totals are also unlike the other actors' rows."""
    if not _is(_LIKELY, label):
        return False
    is_own, written = cells.labels(columns["actor"])[0] == label, cells.labels(columns["action"])[0]
    if columns["round"] and not is_filled(cells.labels(columns["round"])[0][is_own]).any():
        return True
    if np.isnan(actions[is_own]).all() or np.isnan(actions[~is_own]).all():
        return not set(written[is_own].tolist()) & set(written[~is_own].tolist()) and _is(_TOTAL, label)
    is_larger = (actions[is_own] > 1.5 * np.nanmedian(actions[~is_own])).mean() >= _MOSTLY
    is_last = is_own.sum() == 1 < len(is_own) - len(cells.distinct(columns["actor"])) and is_own[-1]
    return bool((is_larger and _is(_TOTAL, label)) or (is_last and _is(_SURE, label)))


def _summaries(actions: Floats, block: Indices, is_action: NDArray[np.bool_]) -> list[Floats]:
    """For each row, the sum and the mean of its block's actions. Where all do the same, either proves nothing."""
    rows = np.flatnonzero(is_action & ~np.isnan(actions))
    count, total, squares = (np.bincount(block[rows], actions[rows] ** power, block.max() + 1) for power in range(3))
    mean = ratio(total, count)
    is_varied = ~np.isclose(ratio(squares, count), mean**2, rtol=1e-12)
    return [np.where((count > 1) & (total != 0), total, np.nan)[block], np.where(is_varied, mean, np.nan)[block]]


def _precision(values: Floats) -> float:
    values = values[~np.isnan(values)]
    return next((10.0**-places for places in range(6) if np.allclose(values.round(places), values, 0, 1e-9)), 1e-6)


def _warn_of_sums(cells: Cells, columns: Columns, actions: Floats, period: Indices) -> None:
    """A total may have any name."""
    rows = np.flatnonzero(np.nan_to_num(actions))
    actions, period, player = actions[rows], period[rows], codes(cells.labels(columns["actor"])[0][rows])
    count = np.bincount(period)[period]
    is_sum = (count > 2) & np.isclose(2 * actions, np.bincount(period, actions)[period], rtol=1e-3)
    hits = np.bincount(player, is_sum)
    for code in np.flatnonzero((hits >= _FEWEST_PERIODS) & (hits >= 0.95 * np.bincount(player)))[:1]:
        own = rows[player == code]
        notice(
            f"{cells.table.name}, {rows_in_words(cells.table, own)}: the {columns['action']} of "
            f"{cells.texts(columns['actor'])[own[0]][:40]!r} is the sum of the others'. "
            "If these are totals, delete them."
        )


def _dropped(cells: Cells, rows: Indices, cause: str) -> Cells:
    is_one = len({cells.table.rows[row] for row in rows}) == 1
    cause = cause if is_one else cause.replace("it holds", "they hold")
    notice(f"{cells.table.name}, {rows_in_words(cells.table, rows)}: left out, {cause}.")
    return cells.without(rows.tolist())


def clocks(cells: Cells, taken: Collection[str]) -> dict[str, Floats]:
    """The other columns that may say when each row happened: dates, and numbers that are named like periods."""
    found = {}
    for name in (name for name in cells.table.columns if name not in taken):
        is_named = bool(re.fullmatch(rf"({TIME_WORDS})(_?(no|nr|num|number|id))?", name))
        if is_named or not cells.is_plain(name) or re.search("date|_at$|stamp", name):
            with suppress(BadInput):
                periods = read_periods(cells, name)
                is_dated = periods is not None and ("Y" in periods.spelling or "stamp" in name)
                if periods and (is_named or is_dated) and len(cells.distinct(name)) > 1:
                    found[name] = periods.values
    return found


def warn_of_order(cells: Cells, times: dict[str, Floats], seat: Indices) -> None:
    """With no column for the round, each actor's rows count in their order. One of the `times` should agree."""
    order = np.argsort(seat, kind="stable")
    steps = {name: np.diff(values[order]) * (np.diff(seat[order]) == 0) for name, values in times.items()}
    back = {name: np.flatnonzero(step < 0) for name, step in steps.items() if (np.nan_to_num(step) != 0).any()}
    if not back or not all(map(len, back.values())):
        return
    name = max(back, key=lambda name: abs(np.nanmean(np.sign(steps[name]))))
    place = back[name][order[1:][back[name]].argmin()]
    earlier, later = (cells.texts(name)[index][:40] for index in order[place : place + 2])
    state = "are out of order" if (steps[name] > 0).any() else "are in reverse order, newest first"
    cause = f"{name} goes back from {earlier} to {later}, so the rows {state}, and count as they stand"
    notice(f"{cells.table.fault(order[place + 1], cause)}. Add --round {name} to put them in order.")


def without_duplicates(cells: Cells, columns: Columns, seat: Indices, times: dict[str, Floats]) -> Cells:
    """Rows that repeat another are left out if each actor then acts once a period. Otherwise they may be real."""
    table, named = cells.table, (columns["actor"], columns["episode"])
    names = [name for name in table.columns if name not in named and name not in table.unobserved]
    names = [n for n in names if not _ROW_NUMBER.fullmatch(n) or len(cells.distinct(n)) < len(seat) or n in times]
    first: dict[tuple[object, ...], int] = {}
    rows = zip(seat.tolist(), *map(cells.texts, names), strict=True)
    original = np.array([first.setdefault(row, index) for index, row in enumerate(rows)])
    again, kept = (np.flatnonzero(test(original, np.arange(len(seat)))) for test in (np.less, np.equal))
    if not len(again):
        return cells
    cause = f"row {table.rows[again[0]]} repeats row {table.rows[original[again[0]]]}"
    for values in times.values():
        if len(set(zip(seat[kept].tolist(), values[kept].tolist(), strict=True))) == len(kept) > seat.max() + 1:
            return _dropped(cells, again, f"as duplicates ({cause})")
    counts = set(Counter(original.tolist()).values())
    is_doubled = len(counts) == 1 and len(kept) >= _FEWEST_ROWS
    # Equal rows happen by chance, unless a row's numbers are all but unique.
    is_unique = any(
        len(cells.distinct(name)) >= max(_FEWEST_ROWS, 0.9 * len(kept))
        and any("." in t or "," in t for t in cells.distinct(name))
        for name in names
        if cells.is_plain(name)
    )
    if is_doubled or is_unique:
        notice(
            f"{table.name}, {rows_in_words(table, again)}: these may be duplicates ({cause}), which would flatter "
            "the score. Delete them, or name the column of the period with --round."
        )
    return cells
