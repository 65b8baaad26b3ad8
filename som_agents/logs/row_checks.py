"""Leaves out what is no action: totals, duplicates, and placeholders for "no price"."""

import re

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.cells import Cells
from som_agents.logs.notices import notice
from som_agents.opponents.learned.history import Column, Floats, Indices
from som_agents.opponents.learned.learned import Columns

_TOTALS = (
    r"(grand |sub[ -]?)?totals?|sum|(zwischen)?summe|gesamt\w*|(sous-)?totale?|totaal|итого|всего|[合总總小][计計]"
)
SUMMARY = re.compile(rf"\W*({_TOTALS}|average|avg|mean|mittelwert|durchschnitt|moyenne|promedio)\W*")
"""A label that is "Total" or "Average" and no more."""
LIKE_SUMMARY = re.compile(rf"(.{{1,40}}[ _])?{SUMMARY.pattern}([ _].+)?|overall|market|all([ _].+)?")

_ROW_NUMBER = re.compile(r"(.*_)?(id|uuid|index|row|line|no|nr)|#")
_PRICE = re.compile("price|preis|prix|precio|prezzo|prijs|fare|tariff")
_PLACEHOLDERS = (0, -1, -9, -99, -999, -9999)


def without_totals(cells: Cells, columns: Columns) -> Cells:
    """A rival may be called Total or Average, so an actor's rows go only if they add up, or stand apart."""
    player, size = cells.labels(columns["actor"])[0], len(cells.table.rows)
    is_total = np.zeros(size, dtype=bool)
    for name in filter(
        None, {columns["episode"], columns["round"], next(iter(cells.table.columns))} - {columns["actor"]}
    ):
        labels = [text for text in cells.distinct(name) if LIKE_SUMMARY.fullmatch(text.casefold())]
        is_marked = cells.mapped(name, dict.fromkeys(labels, 1)) == 1
        is_total |= is_marked & ((player == "") | (name == columns["round"]))
    try:
        actions = pd.Series(cells.numbers(columns["action"]))
    except BadInput:
        actions = pd.Series(np.full(size, np.nan))
    labels = [label for label in set(player) if not label or LIKE_SUMMARY.fullmatch(label)]
    is_marked = pd.Series(np.isin(player, labels) | is_total)
    # The rows that a total stands for lie above it, or below, or share its period.
    period = [cells.coded(name)[0] for name in (columns["episode"], columns["round"]) if name]
    blocks = [is_marked.shift(fill_value=False).cumsum(), is_marked.cumsum(), *[period] * bool(period)]
    for label in labels:
        own, slack = player == label, 0.501 * 10.0 ** -digits_of(actions[player == label].to_numpy())
        for others in (actions.mask(is_marked).groupby(block) for block in blocks):
            total, mean = others.transform("sum"), others.transform("mean").where(others.transform("std") > 0)
            adds_up = ((actions - total).abs() <= slack) | ((actions - mean).abs() <= slack)
            is_total |= own & ((adds_up & (others.transform("count") > 1))[own].mean() >= 0.8)
        is_last = own.sum() == 1 and own[-1] and size > len(set(player)) + 1
        is_undated = columns["round"] and (cells.labels(columns["round"])[0][own] == "").all()
        is_total |= own & bool(SUMMARY.fullmatch(label) and (is_last or is_undated))
    if period:  # A total may have any name.
        others = actions.where(actions > 0).mask(is_marked).groupby(period)
        is_sum = pd.Series(np.isclose(2 * actions, others.transform("sum"), 1e-3) & (others.transform("count") > 2))
        is_total |= (is_sum.groupby(player).transform("mean") > 0.95) & (is_sum.groupby(player).transform("size") > 3)
    return cells if is_total.all() else _without(cells, np.asarray(is_total), "totals")


def without_duplicates(cells: Cells, columns: Columns, seat: Indices, times: dict[str, Floats]) -> Cells:
    """Equal rows may be real. They go if each actor then acts once a period, or if chance does not explain them."""
    names = [n for n in cells.table.columns if n not in (columns["actor"], columns["episode"], *cells.table.unobserved)]
    names = [n for n in names if not _ROW_NUMBER.fullmatch(n) or len(cells.distinct(n)) < len(seat) or n in times]
    equal = pd.Series(np.arange(len(seat))).groupby([seat, *(cells.coded(name)[0] for name in names)])
    copy, copies, original = equal.cumcount().to_numpy(), equal.size().to_numpy(), equal.transform("first")
    if not copy.any():
        return cells
    kept, times_over = np.flatnonzero(copy == 0), int(np.gcd.reduce(copies))
    is_once = any(len(set(zip(seat[kept], time[kept], strict=True))) == len(kept) for time in times.values())
    is_unique = any(
        len(cells.distinct(name)) >= max(8, 0.9 * len(kept))
        and any(re.search(r"\d[.,]\d*[1-9]", t) for t in cells.distinct(name))
        for name in names
        if name != columns["action"] and cells.is_numeric(name)
    )
    again = np.flatnonzero(copy)
    is_pasted = len(again) >= 8 and (np.diff(original[again]) == 1).all()
    if (is_once and len(kept) > seat.max() + 1) or ((is_unique or is_pasted) and copies.max() == 2):
        is_copy = copy > 0
    else:
        is_copy = (copy % times_over > 0) & (times_over <= 3 and len(kept) >= max(8, 3 * (seat.max() + 1)))
    rows, first = cells.table.rows, is_copy.argmax()
    return _without(cells, is_copy, f"duplicates (row {rows[first]} repeats row {rows[original[first]]})")


def _without(cells: Cells, where: Column, what: str) -> Cells:
    if where.any():
        notice(f"{cells.table.place(where)}: left out as {what}.")
    return cells.take(np.flatnonzero(~where)) if where.any() else cells


def placeholders(name: str, values: Floats, seat: Indices, *, is_action: bool) -> list[float]:
    """Such as 0 or -1 among values that never come near them. Where the rest do, as bids may, they are values."""
    is_price, is_mark = bool(_PRICE.search(name)), np.isin(values, _PLACEHOLDERS)
    real = pd.Series(values).mask(is_mark)
    if not is_mark.any() or not real.min() > 0 or not (is_price or (is_action and real.nunique() > 10)):
        return []
    is_far = (real / real.groupby(seat).transform("median")).min() > (0.25 if is_price else 0.5)
    return [mark for mark in np.unique(values[is_mark]).tolist() if is_far or (mark < 0 and real.nunique() > 10)]


def digits_of(values: Floats) -> int:
    """How many decimals nearly all of these were written with, up to four."""
    values = values[~np.isnan(values)]
    return next((n for n in range(4) if (np.abs(values.round(n) - values) > 1e-9).sum() <= len(values) // 100), 4)
