"""Puts a column of periods in order: numbers, dates, times, or labels such as "Week 3". What is in doubt is refused."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from som_agents.logs.cells import Cells
from som_agents.logs.dates import DAY, LAYOUTS, WEEK_WORDS, day_of, is_date, offset_at, plain, split_time
from som_agents.opponents.learned.history import Floats, Indices

Days = dict[str, int]

NUMBER, LABEL = "number", "label"
TIME_WORDS = (
    f"{WEEK_WORDS}|round|period|turn|step|trial|date|datum|fecha|time|timestamp|datetime|day|month|quarter|year|hour"
    "|runde|periode|tag|monat|jahr|mois|mes|t"
)

_CYCLES = {WEEK_WORDS: 52, "month|monat|mois|mes|m|p": 12, "quarter|qtr|q": 4, "hour": 24, "day|tag": 31}
_YEAR = r"(?:19|20)\d\d"
_ISO = "Write it as 2024-12-31, 2024-12 or 2024-W52."
# Numbers that are dates: their pattern, and how they are rewritten. The last need a column that is named for dates.
_NUMBERED_DATES: dict[str, Callable[[re.Match[str]], str]] = {
    rf"[2-5]\d{{4}}(\.\d+)?|{_YEAR}\d{{4}}": lambda found: found[0],
    rf"(\d?\d)(\d\d)({_YEAR})|(0?\d|1[0-2])({_YEAR})": lambda found: "-".join(filter(None, found.groups())),
    r"(\d\d?)\.((?:19|20)\d\d?)": lambda found: f"{found[1]}-{found[2]:0<4}",
    rf"({_YEAR})\.(\d\d?)": lambda found: f"{found[1]}-{found[2]}",
    rf"({_YEAR})(\d\d)|(\d?\d)(\d\d)(\d\d)": lambda found: "-".join(filter(None, found.groups())),
    r"(\d\d?)\.(\d\d?)": lambda found: f"{found[1]}.{found[2]:0<2}.",
}


class Periods(NamedTuple):
    values: Floats
    """For each row, a number that is higher in later periods. For a date, the seconds since 1970."""
    spelling: str
    """`NUMBER`, `LABEL`, or the dates' layout, such as "MDY". A model reads later files in the same way."""
    cycle: float = 0
    """For periods that come round again, such as weeks without a year: after how long."""


def read_periods(cells: Cells, name: str, earlier: str = "", date_format: str | None = None) -> Periods | None:
    """None for labels that hold no order. `earlier` is the spelling of the log that was learned from."""
    texts = cells.distinct(name)
    if date_format and re.search("%[YyG]", date_format):
        with suppress(ValueError, re.error):
            times = pd.to_datetime(texts, format=date_format, utc=True) - pd.Timestamp(0, tz="UTC")
            return Periods(cells.mapped(name, dict(zip(texts, times.total_seconds(), strict=True))), "Y")
    spelled = {} if earlier == NUMBER else _as_dates(cells, name, "Y" in earlier or bool(date_format))
    if date_format or 2 * sum(map(is_date, list(spelled.values())[:20])) > min(20, len(texts)):
        found = _dates(cells, name, spelled or {text: text for text in texts}, earlier, date_format)
        # Months that run one by one past December, as from April to March, give their own order.
        steps = np.diff(pd.unique(found.values)) / DAY
        return None if found.spelling == "b" and (steps < 0).any() and (steps % 366 <= 31).all() else found
    if cells.is_numeric(name, flags=False):
        return Periods(values := cells.numbers(name), NUMBER, _cycle(name, values))
    counts = {t: parts for t in texts if (parts := re.fullmatch(r"(\D*)(\d{1,15})(?:st|nd|rd|th)?(\D*)", t.casefold()))}
    words = {f"{parts[1].strip(' _.#-')} {parts[3].strip()}" for parts in counts.values()}
    if len(counts) < len(texts) or len(words) != 1:
        return None
    if re.search(r"\b(ago|before|left|to go|remaining|minus)\b|^[td] ?-", texts[0].casefold()):
        raise cells.fault(name, texts[0], "which may count down. Write periods that count up, such as -3, -2, -1.")
    values = cells.mapped(name, {text: float(parts[2]) for text, parts in counts.items()})
    return Periods(values, LABEL, _cycle(words.pop(), values))


def _as_dates(cells: Cells, name: str, is_dated: bool) -> dict[str, str]:
    """Each text as a date is written. Numbers such as 2023.10, 31012024 or a spreadsheet's 45294 are dates too."""
    texts = cells.distinct(name)
    if all(re.fullmatch(rf"{_YEAR}[/-](\d\d)+", t) and (int(t[5:]) - int(t[:4])) % 100 == 1 for t in texts):
        return {text: f"Jan {text[:4]}" for text in texts}
    if not all(re.fullmatch(r"[-+]?\d*[.,]?\d+", text) for text in texts):
        # "Set" and "gen" are counted, though they are also short for two months in Italian.
        return {} if all(re.fullmatch(r"(?i)(set|gen)\W*\d+", t) for t in texts) else {text: text for text in texts}
    numbers = {text: text.replace(",", ".").removesuffix(".0") for text in texts}
    parts = {number.partition(".")[2] for number in numbers.values()}
    if is_padded := any(part.startswith("0") for part in parts):  # A spreadsheet cuts the zero off 2023.10.
        numbers = {text: re.sub(rf"^{_YEAR}\.\d$", r"\g<0>0", number) for text, number in numbers.items()}
    for text, number in numbers.items() if parts - {""} else ():
        if re.fullmatch(r"\d\d?\.[1-9]0", text) and text[:-1] in numbers:
            raise cells.fault(name, text, f"but another row has {text[:-1]!r}. Number the periods 1, 2, 3.")
        if re.fullmatch(rf"{_YEAR}\.1", number) and "10" not in parts and parts & {"11", "12"}:
            raise cells.fault(name, text, f"which may be the first period of its year or the tenth. {_ISO}")
    is_dated = is_dated or is_padded or bool(re.search("date|datum|month", name))
    for pattern, rewritten in list(_NUMBERED_DATES.items())[: None if is_dated else -2]:
        dates = {text: rewritten(found) for text in texts if (found := re.fullmatch(pattern, numbers[text]))}
        if len(dates) == len(texts) and all(map(is_date, dates.values())):
            return dates
    return {}


def _dates(cells: Cells, name: str, spelled: Mapping[str, str], earlier: str, date_format: str | None) -> Periods:
    split = {text: split_time(date) for text, date in spelled.items()}
    examples: dict[str, str] = {}
    for text, (date, _, _) in split.items():
        examples.setdefault(plain(date), text)
    layout, days = ("time", {"": 0}) if [*examples] == [""] else _days(cells, name, examples, earlier, date_format)
    values, zones = {}, {zone for _, _, zone in split.values()}
    for text, (date, seconds, zone) in split.items():
        local = DAY * days[plain(date)] + seconds
        ahead = offset_at(zone, local) if isinstance(zone, str) and "/" in zone else zone
        # One zone for all rows does not matter to the order.
        if not isinstance(ahead, int | float) and len(zones) > 1 and zones != {"", 0}:
            raise cells.fault(name, text, "whose time zone is not certain, and other rows differ. Write it as +02:00.")
        values[text] = local - (ahead if isinstance(ahead, int | float) else 0)
    return Periods(cells.mapped(name, values), layout, 0 if "Y" in layout else DAY if layout == "time" else 366 * DAY)


def _days(cells: Cells, name: str, examples: dict[str, str], earlier: str, form: str | None) -> tuple[str, Days]:
    """The one layout that fits all the `plain` dates, or any of several that give the same order."""
    certain = {date: day for date in examples if (day := day_of(date)) is not None}
    if not (rest := [date for date in examples if date not in certain]):
        return "Y", certain
    given = " ".join(re.findall("%[YymdbGV]", (form or "").replace("%B", "%b")))
    layouts = {layout: (given,) if form else forms for layout, forms in LAYOUTS.items() if not form or given in forms}
    found: dict[str, Days] = {layout: {} for layout in layouts if "Y" in layout or not certain}
    for layout, days in found.items():
        for date in rest:
            if (day := day_of(date, layouts[layout])) is None:
                break
            days[date] = day + 335 * ("last" in layout)
    if not (readings := {layout: certain | days for layout, days in found.items() if len(days) == len(rest)}):
        text = examples[rest[max(map(len, found.values()), default=0)]]
        cause = "but the other rows write their dates in another way" if is_date(text) else "which is not a date"
        raise cells.fault(name, text, f"which is not of the form {form}." if form else f"{cause}. {_ISO}")
    readings = _likeliest(readings, name, examples, earlier)
    if _orders(readings.values()) > 1:
        text = examples[next(date for date in rest if len({days[date] for days in readings.values()}) > 1)]
        if "winter" in text.casefold():
            raise cells.fault(name, text, "which may begin its year or end it. Write it as Winter 2023/24.")
        ways = " or ".join(_in_words(text, layout) for layout in readings)
        raise cells.fault(name, text, f"which may be {ways}, and these give two orders. Say which it is.")
    # Days that are taken for months would overtake the dates of a later file. Months taken for days would not.
    return min(readings.items(), key=lambda each: ("Y" not in each[0], np.ptp([*each[1].values()])))


def _likeliest(readings: dict[str, Days], name: str, examples: dict[str, str], earlier: str) -> dict[str, Days]:
    """Each sign in turn rules out the readings that lack it, unless all do."""
    years = {layout: np.ptp([*days.values()]) / 365 for layout, days in readings.items()}
    least = min((span for layout, span in years.items() if "Y" in layout), default=0)
    signs: list[Callable[[str, Days], Any]] = [
        lambda layout, _: set(layout.split()) <= set(earlier.split()),
        lambda layout, _: ("W" in layout) == bool(re.search(rf"(^|_)({WEEK_WORDS})($|_)", name)),
        lambda layout, _: "MD" not in layout[:2] or not all("." in text.split()[0] for text in examples.values()),
        # Days that are taken for years scatter the dates over decades.
        lambda layout, days: years[layout] < 5 or years[layout] < min(4 * least, len(days) / 2),
        lambda _, days: _is_even(days.values()),
        lambda layout, days: (
            "winter" in layout and not np.ptp(np.sign(np.diff([days[d] for d in examples]) if len(days) > 1 else 0))
        ),
    ]
    for sign in signs:
        readings = {layout: days for layout, days in readings.items() if sign(layout, days)} or readings
    return readings


def _in_words(text: str, layout: str) -> str:
    """Such as: 1 Feb 2024 (--date-format "%d/%m/%Y")."""
    written = split_time(text)[0].strip()
    form, day = next((f, day) for f in LAYOUTS[layout] if (day := day_of(plain(written), [f])) is not None)
    mark = (re.findall(r"(?<=\w)\W(?=\w)", written) or [""])[0]
    date = pd.Timestamp(day, unit="D").strftime("%d " * ("D" in layout) + "%b" + " %Y" * ("Y" in layout))
    return f'{date.lstrip("0")} (--date-format "{form.replace(" ", mark)}")'


def _orders(readings: Iterable[Days]) -> int:
    return len({tuple(sorted(days, key=days.__getitem__)) for days in readings})


def _is_even(days: Iterable[int]) -> bool:
    """Whether most dates follow at one step, of days or of whole months."""
    dates = np.unique(list(days)).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    steps = np.diff(months if len(set(dates - months)) == 1 else dates)
    return len(dates) > 2 and np.unique(steps, return_counts=True)[1].max() >= 0.7 * len(steps)


def _cycle(name: str, values: Floats) -> int:
    """Periods come round again only if they reach the end of a year or a day, and none lies beyond it."""
    known = values[~np.isnan(values)]
    for words, length in _CYCLES.items():
        if len(known) and re.search(rf"(^|[\W_])({words})(no|nr|num|number)?($|[\W_])", name):
            return length if known.min() >= 0 and 0.75 * length <= known.max() <= length + 1 else 0
    return 0


def require_one_cycle(cells: Cells, name: str, periods: Periods, seat: Indices) -> None:
    """Refuses periods that pass into another year, or times into another day, without saying so."""
    if not periods.cycle:
        return
    values, order = periods.values, np.argsort(seat, kind="stable")
    steps = np.diff(values[order]) * (np.diff(seat[order]) == 0)
    steps *= 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    # Rows that are in order but for a jump back by most of a cycle have wrapped. Shuffled rows say nothing.
    is_wrapped = 0 < (steps < 0).sum() <= (steps > 0).sum() and (steps[steps < 0] < -periods.cycle / 2).all()
    if is_wrapped or all(
        _spans_the_turn(v, periods.cycle) for v in (values, values[seat == np.bincount(seat).argmax()])
    ):
        index = order[1:][np.argmax(steps < 0)] if is_wrapped else values.argmin()
        whole = {24: "day", DAY: "day", 31: "month"}.get(int(periods.cycle), "year")
        raise cells.table.fault(
            index,
            f"{name} is {cells.text(name, index)!r}, which may lie in another {whole} than the rows around it. "
            f"Write the {whole} too, or name its column: as in --round {whole},{name}, or with --episode.",
        )


def _spans_the_turn(values: Floats, cycle: float) -> bool:
    """In any order of rows, weeks 50, 51, 52, 1 and 2 lie closer together across the turn of the year."""
    gaps, across = np.sort(np.diff(np.unique(values))), cycle - np.ptp(values)
    usual = gaps[(len(gaps) - 1) // 2] if len(gaps) > 1 else cycle / 52
    return bool(across <= 4 * usual and gaps.max(initial=0) > max(2.5 * across, cycle / 3, 3 * usual))
