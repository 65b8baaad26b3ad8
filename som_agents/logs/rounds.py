"""Gives each row its round, as an analyst means it: one value for a period, whatever the order of the rows.

Periods are numbers, dates, times, or labels such as "Week 3". An order that is in doubt is refused.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.dates import ADVICE, DAY, WEEK_WORDS, is_date, read_dates
from som_agents.logs.notices import notice
from som_agents.logs.tables import Table
from som_agents.opponents.learned.history import Floats, Indices
from som_agents.opponents.learned.learned import Columns

NUMBER, LABEL = "number", "label"
TIME_WORDS = (
    f"{WEEK_WORDS}|round|period|turn|step|trial|date|datum|fecha|time|timestamp|datetime|day|month|quarter|year|hour"
    "|runde|periode|tag|monat|jahr|mois|mes|t"
)
YEAR = r"(?:19|20)\d\d"

_CYCLES = {WEEK_WORDS: 52, "month|monat|mois|mes|m|p": 12, "quarter|qtr|q": 4, "hour": 24, "day|tag": 31}
# Numbers that are dates: their pattern, and how they are rewritten. The last two need a column that is named for dates.
_NUMBERED_DATES: dict[str, Callable[[re.Match[str]], str]] = {
    rf"[2-5]\d{{4}}(\.\d+)?|{YEAR}\d{{4}}": lambda found: found[0],
    rf"(\d?\d)(\d\d)({YEAR})|(0?\d|1[0-2])({YEAR})": lambda found: "-".join(filter(None, found.groups())),
    r"(\d\d?)\.((?:19|20)\d\d?)": lambda found: f"{found[1]}-{found[2]:0<4}",
    rf"({YEAR})\.(\d\d?)": lambda found: f"{found[1]}-{found[2]}",
    rf"({YEAR})(\d\d)|(\d?\d)(\d\d)(\d\d)": lambda found: "-".join(filter(None, found.groups())),
    r"(\d\d?)\.(\d\d?)": lambda found: f"{found[1]}.{found[2]:0<2}.",
}

_PERIOD_NAME = re.compile(rf"({TIME_WORDS})(_?(no|nr|num|number|id))?")


class Periods(NamedTuple):
    values: Floats
    """For each row, a number that is higher in later periods. For a date, the seconds since 1970."""
    spelling: str
    """`NUMBER`, `LABEL`, or the dates' layout, such as "MDY". A model reads later files in the same way."""
    cycle: float = 0
    """For periods that come round again, such as weeks without a year: after how long."""


def read_periods(table: Table, name: str, earlier: str = "", date_format: str = "") -> Periods | None:
    """None for labels that hold no order. `earlier` is the spelling of the log that was learned from."""
    texts = table.distinct(name)
    if re.search("%[YyG]", date_format):
        with suppress(ValueError, re.error):
            times = pd.to_datetime(texts, format=date_format, utc=True) - pd.Timestamp(0, tz="UTC")
            return Periods(table.mapped(name, dict(zip(texts, times.total_seconds(), strict=True))), "Y")
    spelled = {} if earlier == NUMBER else _as_dates(table, name, "Y" in earlier or bool(date_format))
    if date_format or 2 * sum(map(is_date, list(spelled.values())[:20])) > min(20, len(texts)):
        values, layout = read_dates(table, name, spelled or {text: text for text in texts}, earlier, date_format)
        # Months that run one by one past December, as from April to March, give their own order.
        steps = np.diff(pd.unique(values)) / DAY
        if layout == "b" and (steps < 0).any() and (steps % 366 <= 31).all():
            return None
        return Periods(values, layout, 0 if "Y" in layout else DAY if layout == "time" else 366 * DAY)
    if table.holds_numbers(name, flags=False):
        return Periods(values := table.numbers(name), NUMBER, _cycle(name, values))
    counts = {t: parts for t in texts if (parts := re.fullmatch(r"(\D*)(\d{1,15})(?:st|nd|rd|th)?(\D*)", t.casefold()))}
    words = {f"{parts[1].strip(' _.#-')} {parts[3].strip()}" for parts in counts.values()}
    if len(counts) < len(texts) or len(words) != 1:
        return None
    if re.search(r"\b(ago|before|left|to go|remaining|minus)\b|^[td] ?-", texts[0].casefold()):
        raise table.bad_cell(name, texts[0], "which may count down. Write periods that count up, such as -3, -2, -1.")
    values = table.mapped(name, {text: float(parts[2]) for text, parts in counts.items()})
    return Periods(values, LABEL, _cycle(words.pop(), values))


def _as_dates(table: Table, name: str, is_dated: bool) -> dict[str, str]:
    """Each text as a date is written. Numbers such as 2023.10, 31012024 or a spreadsheet's 45294 are dates too."""
    texts = table.distinct(name)
    if all(re.fullmatch(rf"{YEAR}[/-](\d\d)+", t) and (int(t[5:]) - int(t[:4])) % 100 == 1 for t in texts):
        return {text: f"Jan {text[:4]}" for text in texts}
    if not all(re.fullmatch(r"[-+]?\d*[.,]?\d+", text) for text in texts):
        # "Set" and "gen" are counted, though they are also short for two months in Italian.
        return {} if all(re.fullmatch(r"(?i)(set|gen)\W*\d+", t) for t in texts) else {text: text for text in texts}
    plain = {text: text.replace(",", ".").removesuffix(".0") for text in texts}
    fractions = {number.partition(".")[2] for number in plain.values()}
    if is_padded := any(part.startswith("0") for part in fractions):  # A spreadsheet cuts the zero off 2023.10.
        plain = {text: re.sub(rf"^{YEAR}\.\d$", r"\g<0>0", number) for text, number in plain.items()}
    for text, number in plain.items():
        if re.fullmatch(r"\d\d?\.[1-9]0", text) and text[:-1] in plain:
            raise table.bad_cell(name, text, f"but another row has {text[:-1]!r}. Number the periods 1, 2, 3.")
        if re.fullmatch(rf"{YEAR}\.1", number) and "10" not in fractions and fractions & {"11", "12"}:
            raise table.bad_cell(name, text, f"which may be the first period of its year or the tenth. {ADVICE}")
    is_dated = is_dated or is_padded or bool(re.search("date|datum|month", name))
    for pattern, rewritten in list(_NUMBERED_DATES.items())[: None if is_dated else -2]:
        dates = {text: rewritten(found) for text in texts if (found := re.fullmatch(pattern, plain[text]))}
        if len(dates) == len(texts) and all(map(is_date, dates.values())):
            return dates
    return {}


def _cycle(name: str, values: Floats) -> int:
    """Periods come round again only if they reach the end of a year or a day, and none lies beyond it."""
    known = values[~np.isnan(values)]
    for words, length in _CYCLES.items():
        if len(known) and re.search(rf"(^|[\W_])({words})(no|nr|num|number)?($|[\W_])", name):
            return length if known.min() >= 0 and 0.75 * length <= known.max() <= length + 1 else 0
    return 0


def _require_one_cycle(table: Table, name: str, periods: Periods, seat: Indices) -> None:
    """Refuses periods that pass into another year, or times into another day, without saying so."""
    if not (cycle := periods.cycle):
        return
    values, steps = periods.values, pd.Series(periods.values).groupby(seat).diff()
    steps *= 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    # Rows that are in order but for a jump back by most of a cycle have wrapped. Shuffled rows say nothing.
    is_wrapped = (steps < 0).any() and (steps[steps < 0] < -cycle / 2).all()
    if is_wrapped or all(_spans_the_turn(each, cycle) for each in (values, values[seat == np.bincount(seat).argmax()])):
        index = (steps < 0).argmax() if is_wrapped else values.argmin()
        whole = {24: "day", DAY: "day", 31: "month"}.get(int(cycle), "year")
        raise table.fault(
            index,
            f"{name} is {table.texts(name)[index]!r}, which may lie in another {whole} than the rows around it. "
            f"Write the {whole} too, or name its column: as in --round {whole},{name}, or with --episode.",
        )


def _spans_the_turn(values: Floats, cycle: float) -> bool:
    """In any order of rows, weeks 50, 51, 52, 1 and 2 lie closer together across the turn of the year."""
    gaps, across = np.sort(np.diff(np.unique(values))), cycle - np.ptp(values)
    usual = gaps[(len(gaps) - 1) // 2] if len(gaps) > 1 else cycle / 52
    return bool(across <= 4 * usual and gaps.max(initial=0) > max(2.5 * across, cycle / 3, 3 * usual))


def clocks(table: Table, taken: Collection[str]) -> dict[str, Periods]:
    """The other columns that may say when each row happened: dates, and numbers that are named like periods."""
    found = {}
    for name in (name for name in table.columns if name not in taken):
        is_named = _PERIOD_NAME.fullmatch(name) or "stamp" in name
        if is_named or re.search("date|_at$", name) or not table.holds_numbers(name):
            with suppress(BadInput):
                periods = read_periods(table, name)
                if periods and (is_named or "Y" in periods.spelling) and np.ptp(periods.values) > 0:
                    found[name] = periods
    return found


def in_time_order(table: Table, columns: Columns, times: dict[str, Periods]) -> Table:
    """With no column for the round, rows count in their order. They are sorted if none of the `times` agrees."""
    seat = table.groups(columns["episode"], columns["actor"])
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


def read_rounds(table: Table, columns: Columns) -> Periods:
    episode, seat = table.groups(columns["episode"]), table.groups(columns["episode"], columns["actor"])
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
    _require_one_cycle(table, name, rounds, seat)
    _require_one_game(table, columns, seat, rounds.values)
    is_timed = "Y" in rounds.spelling or rounds.values.min() > 1e9
    return rounds._replace(values=_together(rounds.values, columns, episode, seat)) if is_timed else rounds


def episode_ranks(table: Table, name: str | None) -> Floats:
    """Episodes that are numbered or dated count in that order, and others in the order of their first rows."""
    with suppress(BadInput):
        if name and (ranks := read_periods(table, name)) and not np.isnan(ranks.values).any():
            _require_one_cycle(table, name, ranks, np.zeros(len(table.rows), dtype=np.intp))
            return ranks.values
    return table.groups(name).astype(float)


def _labelled(table: Table, name: str) -> Periods:
    """Labels count in the order of their first rows, unless they may be dates that say otherwise."""
    years = {text: re.findall(rf"(?<!\d){YEAR}", text)[:1] for text in table.distinct(name)}
    for before, text in pairwise(years):
        if [] < years[text] < years[before]:
            raise table.bad_cell(name, text, f"which is no known date, and follows a later year. {ADVICE}")
        if years[text] and sum(map(str.isdigit, text)) >= 8:
            raise table.bad_cell(name, text, f"which is no known date. {ADVICE}")
    notice(f"{table.name}: {name} holds labels, which count in the order of their first rows.")
    return Periods(table.groups(name).astype(float) + 1, LABEL)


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
