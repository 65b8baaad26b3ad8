"""Puts a column of periods in order: numbers, dates, times, or labels such as "Week 3". What is in doubt is refused."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from som_agents.logs.dates import ADVICE, DAY, WEEK_WORDS, is_date, read_dates
from som_agents.logs.numerals import holds_numbers, numbers
from som_agents.logs.tables import Table
from som_agents.opponents.learned.history import Floats, Indices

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
    if holds_numbers(table, name, flags=False):
        return Periods(values := numbers(table, name), NUMBER, _cycle(name, values))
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


def require_one_cycle(table: Table, name: str, periods: Periods, seat: Indices) -> None:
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
