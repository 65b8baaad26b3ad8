"""Gives each row its round, as an analyst means it: one value for a period, whatever the order of the rows."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.dates import ADVICE, DAY, WEEK_WORDS
from som_agents.logs.notices import notice
from som_agents.logs.numerals import holds_numbers
from som_agents.logs.periods import LABEL, TIME_WORDS, YEAR, Periods, read_periods, require_one_cycle
from som_agents.logs.tables import Table
from som_agents.opponents.learned.history import Floats, Indices, codes
from som_agents.opponents.learned.learned import Columns

_PERIOD_NAME = re.compile(rf"({TIME_WORDS})(_?(no|nr|num|number|id))?")


def clocks(table: Table, taken: Collection[str]) -> dict[str, Periods]:
    """The other columns that may say when each row happened: dates, and numbers that are named like periods."""
    found = {}
    for name in (name for name in table.columns if name not in taken):
        is_named = _PERIOD_NAME.fullmatch(name) or "stamp" in name
        if is_named or re.search("date|_at$", name) or not holds_numbers(table, name):
            with suppress(BadInput):
                periods = read_periods(table, name)
                if periods and (is_named or "Y" in periods.spelling) and np.ptp(periods.values) > 0:
                    found[name] = periods
    return found


def in_time_order(table: Table, times: dict[str, Periods], seat: Indices) -> Table:
    """With no column for the round, rows count in their order. They are sorted if none of the `times` agrees."""
    steps = {name: pd.Series(periods.values).groupby(seat).diff() for name, periods in times.items()}
    back = {name: (step < 0).sum() / (step.abs() > 0).sum() for name, step in steps.items() if step.abs().sum()}
    if not back or not all(back.values()):
        return table
    name = max(back, key=lambda name: (bool(_PERIOD_NAME.fullmatch(name)), back[name]))
    values, fault = times[name].values, table.fault((steps[name] < 0).argmax(), f"{name} goes back")
    is_once = len(set(zip(seat, values, strict=True))) > 0.6 * len(seat) or "Y" in times[name].spelling
    # Another date, such as that of delivery, may go back in a log that is in order. So may the rounds of several games.
    if back[name] < 1 and not (_PERIOD_NAME.fullmatch(name) and is_once):
        notice(f"{fault}, and the rows count as they stand. If it says when they happened, add --round {name}.")
        return table
    require_no_stray(table, name, values)
    notice(f"{fault}, so the rows are put in its order.")
    rows = np.arange(len(seat))[:: -1 if back[name] > 0.5 else 1]
    return table.take(rows[np.argsort(values[rows], kind="stable")])


def read_rounds(table: Table, columns: Columns, episode: Indices, seat: Indices) -> Periods:
    if not (name := columns["round"]):
        return Periods(pd.Series(seat).groupby(seat).cumcount().to_numpy(float) + 1, LABEL)
    earlier = columns.get("periods", "")
    rounds = read_periods(table, name, earlier, columns.get("date_format", ""))
    if "Y" in earlier and not (rounds and "Y" in rounds.spelling):
        raise table.bad_cell(name, table.texts(name)[0], "but the log that was learned from has dates with a year.")
    if rounds is None:
        return _labelled(table, name)
    for index in np.flatnonzero(np.isnan(rounds.values)):
        raise table.fault(index, f"{name} has no value. Fill it in, or delete the row.")
    require_one_cycle(table, name, rounds, seat)
    _require_one_game(table, columns, seat, rounds.values)
    is_timed = "Y" in rounds.spelling or rounds.values.min() > 1e9
    return rounds._replace(values=_together(rounds.values, columns, episode, seat)) if is_timed else rounds


def _labelled(table: Table, name: str) -> Periods:
    """Labels count in the order of their first rows, unless they may be dates that say otherwise."""
    years = {text: re.findall(rf"(?<!\d){YEAR}", text)[:1] for text in table.distinct(name)}
    for before, text in pairwise(years):
        if [] < years[text] < years[before]:
            raise table.bad_cell(name, text, f"which is no known date, and follows a later year. {ADVICE}")
        if years[text] and sum(map(str.isdigit, text)) >= 8:
            raise table.bad_cell(name, text, f"which is no known date. {ADVICE}")
    notice(f"{table.name}: {name} holds labels, which count in the order of their first rows.")
    return Periods(codes(table.labels(name)).astype(float) + 1, LABEL)


def _together(times: Floats, columns: Columns, episode: Indices, seat: Indices) -> Floats:
    """Times that lie close together, as when prices are collected shop by shop, are one period: the earliest."""
    rows = pd.DataFrame({"time": times, "episode": episode, "seat": seat}).sort_values(["episode", "time"])
    own_gaps = rows.groupby("seat").time.diff()
    near = (columns.get("step") or own_gaps[own_gaps > 0].median()) / 5
    rows["period"] = (~(rows.groupby("episode").time.diff() < near)).cumsum()
    start, periods = rows.groupby("period").time.transform("min"), rows.period.max()
    is_brief = (rows.time - start).max() < min(near, DAY / 2) and rows.duplicated(["period", "seat"]).mean() < 0.05
    is_full = "step" in columns or 2 * len(rows) > periods * rows.groupby("episode").seat.nunique().mean()
    if not (is_brief and is_full):
        return times
    last = columns.get("last", np.inf)
    return np.asarray(start.mask((start - last).abs() < near, last).sort_index())


def _require_one_game(table: Table, columns: Columns, seat: Indices, rounds: Floats) -> None:
    """An actor may act twice in a round. Rounds that keep starting again, though, are games run together."""
    rows = pd.DataFrame({"seat": seat, "time": rounds})
    if not (again := rows.duplicated()).any():
        return
    own = rows.groupby("seat").time
    is_restart = again & (own.diff() < 0) & (own.transform("min") == rounds)
    index = (is_restart if is_restart.any() else again).argmax()
    first = table.rows[np.argmax((seat == seat[index]) & (rounds == rounds[index]))]
    cause = f"{table.texts(columns['actor'])[index][:60]} has already acted in this {columns['round']}, in row {first}"
    if is_restart.any() and again.mean() > 0.3 and not columns["episode"]:
        raise table.fault(index, f"{cause}. If the log holds several games, name their column with --episode.")
    notice(f"{table.fault(index, cause)}. Actions of one round are not used to predict each other.")


def require_no_stray(table: Table, name: str, rounds: Floats) -> None:
    """A mistyped year would make its row the latest, or the first."""
    periods, rows = np.unique(rounds, return_counts=True)
    gaps = np.diff(periods)
    for end, others in ((-1, gaps[:-1]), (0, gaps[1:])) if len(periods) > 8 else ():
        is_alone = rows[end] <= max(1, np.median(rows) / 2)
        if is_alone and gaps[end] > max(5 * others.max(), 12 * np.median(others)):
            text = table.texts(name)[np.argmax(rounds == periods[end])]
            raise table.bad_cell(name, text, "which lies far from all other rows. Correct it, or delete the row.")


def describe_rounds(columns: Columns, rounds: Periods, episode: Indices) -> None:
    """Adds what later rows are read and forecast by."""
    is_named = re.search(f"(^|_)({WEEK_WORDS}|day|month|quarter|year)($|_)", columns["round"] or "")
    is_game = re.search("game|match|episode|session|group|trial", columns["episode"] or "")
    is_calendar = "Y" in rounds.spelling or bool(is_named and not is_game)
    columns.update({"periods": rounds.spelling, "last": float(rounds.values.max()), "calendar": is_calendar})
    periods = pd.DataFrame({"episode": episode, "time": rounds.values}).drop_duplicates().sort_values("time")
    gaps = periods.groupby("episode").time.diff().dropna()
    if (usual := gaps[(gaps / gaps.median() - 1).abs() < 0.15]).size > 0.6 * len(gaps):
        columns["step"] = float(usual.mean())
