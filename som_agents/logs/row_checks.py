"""Leaves out what is no action: totals, duplicates, and placeholders for "no price". Points out mistyped names."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.notices import notice
from som_agents.logs.tables import Table
from som_agents.opponents.learned.history import Column, Floats, Indices, codes, label_key
from som_agents.opponents.learned.learned import Columns

SUMMARY = re.compile(
    r"\W*((grand |sub[ -]?)?totals?|sum|(zwischen)?summe|gesamt\w*|(sous-)?totale?|totaal|итого|всего|[合总總小][计計]"
    r"|average|avg|mean|mittelwert|durchschnitt|moyenne|promedio)\W*"
)
LIKE_SUMMARY = re.compile(rf"(.{{1,40}}[ _])?{SUMMARY.pattern}([ _].+)?|overall|market|all([ _].+)?")

_ROW_NUMBER = re.compile(r"(.*_)?(id|uuid|index|row|line|no|nr)|#")
_FRACTION = re.compile(r"\d[.,]\d*[1-9]")
_PRICE = re.compile("price|preis|prix|precio|prezzo|prijs|fare|tariff")
_PLACEHOLDERS = (0, -1, -9, -99, -999, -9999)
# Tags, entities, terminal colours, and whatever else is no letter or digit, unless it parts two numbers.
_DECORATION = re.compile(r"</?\w+>|&\w+;|\x1b\[[\d;]*m|(?<!\d)[\W_]|[\W_](?!\d)")


def without_totals(table: Table, columns: Columns) -> Table:
    """A rival may be called Total or Average, so an actor's rows go only if they add up, or stand apart."""
    actor, period = table.labels(columns["actor"]), [name for name in (columns["episode"], columns["round"]) if name]
    is_total = np.zeros(len(actor), dtype=bool)
    for name in {*period, next(iter(table.columns))} - {columns["actor"]}:
        labels = {text: 1 for text in table.distinct(name) if LIKE_SUMMARY.fullmatch(text.casefold())}
        is_total |= (table.mapped(name, labels) == 1) & ((actor == "") | (name == columns["round"]))
    for label in filter(SUMMARY.fullmatch, set(actor)):
        own = actor == label
        is_last = own.sum() == 1 and own[-1] and len(actor) > len(set(actor)) + 1
        is_total |= own & bool(is_last or (columns["round"] and not table.labels(columns["round"])[own].any()))
    with suppress(BadInput):  # Choices do not add up.
        is_total |= _adding_up(pd.Series(table.numbers(columns["action"])), actor, is_total, map(table.labels, period))
    return table if is_total.all() else _without(table, is_total, "totals")


def _adding_up(actions: pd.Series, actor: Column, is_total: Column, period: Iterable[Column]) -> Column:
    """The rows of actors whose action is the sum of the others' or, if they are named so, their mean."""
    named = [label for label in set(actor) if not label or LIKE_SUMMARY.fullmatch(label)]
    is_named, found, keys = pd.Series(np.isin(actor, named) | is_total), np.zeros_like(is_total), list(period)
    # The rows that a total stands for lie above it, or below, or share its period.
    for label, block in product(named, [is_named.shift(fill_value=False).cumsum(), is_named.cumsum(), keys or actor]):
        own, others = actor == label, actions.mask(is_named).groupby(block)
        slack = 0.501 * 10.0 ** -digits_of(actions[own].to_numpy())
        total, mean = others.transform("sum"), others.transform("mean").where(others.transform("std") > 0)
        adds_up = ((actions - total).abs() <= slack) | ((actions - mean).abs() <= slack)
        found |= own & ((adds_up & (others.transform("count") > 1))[own].mean() >= 0.8)
    others = actions.where(actions > 0).mask(is_named).groupby(keys or actions.index)
    is_sum = (np.isclose(2 * actions, others.transform("sum"), 1e-3) & (others.transform("count") > 2)).groupby(actor)
    return np.asarray(found | (is_sum.transform("mean") > 0.95) & (is_sum.transform("size") > 3))


def without_duplicates(table: Table, columns: Columns, times: list[str]) -> Table:
    """Equal rows may be real. They go if each actor then acts once a period, or if chance does not explain them."""
    seat = table.groups(columns["episode"], columns["actor"])
    names = table.columns.keys() - {columns["actor"], columns["episode"], *table.unobserved}
    names -= {n for n in names - {*times} if _ROW_NUMBER.fullmatch(n) and len(table.distinct(n)) == len(seat)}
    equal = pd.Series(np.arange(len(seat))).groupby([seat, *(codes(np.array(table.texts(n), object)) for n in names)])
    copy, original = equal.cumcount().to_numpy(), equal.transform("first").to_numpy()
    if not copy.any():
        return table
    kept, seats = np.flatnonzero(copy == 0), seat.max() + 1
    is_once = any(len({*zip(seat[kept], table.labels(n)[kept], strict=True)}) == len(kept) > seats for n in times)
    measures = (table.distinct(name) for name in names - {columns["action"]} if table.holds_numbers(name))
    is_unique = any(len(texts) >= max(8, 0.9 * len(kept)) and any(map(_FRACTION.search, texts)) for texts in measures)
    is_pasted = (copy > 0).sum() >= 8 and (np.diff(original[copy > 0]) == 1).all()
    if is_once or ((is_unique or is_pasted) and copy.max() == 1):
        is_copy = copy > 0
    else:  # The whole log may be there two or three times.
        times_over = np.gcd.reduce(equal.size().to_numpy())
        is_copy = (copy % times_over > 0) & (times_over <= 3 and len(kept) >= max(8, 3 * seats))
    rows, first = table.rows, is_copy.argmax()
    return _without(table, is_copy, f"duplicates (row {rows[first]} repeats row {rows[original[first]]})")


def _without(table: Table, where: Column, what: str) -> Table:
    if not where.any():
        return table
    notice(f"{table.place(where)}: left out as {what}.")
    return table.take(np.flatnonzero(~where))


def warn_of_lookalikes(table: Table, name: str, part: str) -> None:
    """Only the user knows whether "**Ann**" is Ann, or "A-1" is "A1"."""
    seen: dict[str, str] = {}
    for text in table.distinct(name):
        other = seen.setdefault(bare := _DECORATION.sub("", label_key(text)), text)
        if bare and label_key(other) != label_key(text):
            fault = table.fault(table.texts(name).index(text), f"{text!r} and {other!r} count as two {part}")
            return notice(f"{fault}. If they are one, spell them alike.")
    return None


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
