"""Puts a column of periods in order: numbers, dates, times, or labels such as "Week 3". What is in doubt is refused."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from som_agents.logs.cells import Cells
from som_agents.logs.dates import AMERICAN_ZONES, EPOCH, WEEK_WORDS, Day, Moment, read_moment
from som_agents.logs.notices import notice
from som_agents.opponents.learned.history import Floats, Indices

NUMBER, LABEL, AS_RELEASED = "number", "label", "day first"
TIME_WORDS = (
    f"{WEEK_WORDS}|round|period|turn|step|trial|date|datum|fecha|time|timestamp|datetime|day|month|quarter|year|hour"
    "|runde|periode|tag|monat|jahr|mois|mes|t"
)

_DAY = 86_400
_CYCLES = {WEEK_WORDS: 52, "month|monat|mois|mes|m|p": 12, "quarter|qtr|q": 4, "hour": 24, "day|tag": 31}
_BARE_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_YEAR = r"(?:19|20)\d\d"
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9}
_WINTERS = {"Y winter-first": 1, "Y winter-last": 12}
_SHARE_EVEN = 0.7
_ISO = "Write it as 2024-12-31, 2024-12 or 2024-W52."


class Periods(NamedTuple):
    values: Floats
    """For each row, a number that is higher in later periods. For a date, the seconds since 1970."""
    spelling: str
    """`NUMBER`, `LABEL`, or the dates' layouts, such as "MDY". A model reads later files in the same way."""
    cycle: float = 0
    """For periods that come round again, such as weeks without a year: after how long."""


def read_periods(cells: Cells, name: str, spelling: str = "") -> Periods | None:
    """None for labels that hold no order. `spelling` is that of an earlier file."""
    texts = cells.distinct(name)
    spelled = {text: text for text in texts}
    if all(map(_BARE_NUMBER.fullmatch, texts)):
        spelled = _as_dates(cells, name, spelling)
    # "Set" and "gen" are also short for September and January, in Italian.
    is_count = "b" not in spelling.replace(LABEL, "") and all(re.fullmatch(r"(?i)(set|gen)\W*\d+", t) for t in texts)
    if spelling == NUMBER or is_count:
        spelled = {}
    if dates := _dates(cells, name, spelled, spelling):
        return None if dates.spelling == "b" and _runs_into_january(dates.values) else dates
    if spelling != AS_RELEASED and (seasons := _seasons(cells, name, spelling)):
        return seasons
    if cells.is_numeric(name, flags=False):
        values = cells.numbers(name, "")
        return Periods(values, NUMBER, _cycle(name, values))
    return _counted(cells, name)


def _runs_into_january(months: Floats) -> bool:
    """Whether the rows go month by month past a year's end, as from April to March, and so give the order."""
    steps = np.diff(list(dict.fromkeys(months.tolist()))) / _DAY
    return bool((steps < 0).any() and (steps % 366 <= 31).all())


def _as_dates(cells: Cells, name: str, spelling: str) -> dict[str, str]:
    """Numbers that are dates, such as 2023.10, 31012024 or a spreadsheet's 45294, as dates are written."""
    texts = {text: text.replace(",", ".").removesuffix(".0") for text in cells.distinct(name)}
    numbers, is_named = texts.values(), bool(re.search("date|datum|day|month", name))

    def all_are(pattern: str) -> bool:
        return bool(texts) and all(map(re.compile(pattern).fullmatch, numbers))

    if all_are(r"\d{5}(\.\d+)?") and ("Y" in spelling or all(25_000 < float(n) < 60_000 for n in numbers)):
        return texts
    if all_are(rf"{_YEAR}\.\d\d?"):
        return _years_and_parts(cells, name, texts)
    if all_are(r"\d\d?\.(19|20?)\d{0,2}") and any(re.search(rf"\.{_YEAR}", n) for n in numbers):
        return {text: "{}/{:0<4}".format(*number.split(".")) for text, number in texts.items()}
    if all_are(r"\d\d?\.\d\d?"):
        # 06.11 and 09.23 are dates, and 6.5 is not.
        dates = {text: "{}.{:0<2}.".format(*number.split(".")) for text, number in texts.items()}
        is_monthly = len(texts) > 5 and all_are(r"(\d|1[0-2])\.(1[5-9]|[23]\d?)") and not all_are(r".*\..")
        is_likely = is_monthly or re.search("date|datum|month", name) or any(re.match("0[1-9]", n) for n in numbers)
        if (is_likely or re.search("[YD]", spelling)) and all(map(read_moment, dates.values())):
            return dates
    for text in (t for t, n in texts.items() if re.fullmatch(r"\d+\.[1-9]0", n) and t[:-1] in texts):
        raise cells.fault(name, text, f"but another row has {text[:-1]!r}. Number the periods 1, 2, 3.")
    for digits, pattern in (
        (8, rf"({_YEAR})(\d\d)(\d\d)"),
        (8, rf"(\d\d)(\d\d)({_YEAR})"),
        (6, rf"({_YEAR})(\d\d)" if "Y" in spelling or is_named else ""),
        (6, rf"(0\d|1[0-2])({_YEAR})"),
        (6, r"(\d\d)(\d\d)(\d\d)" if is_named else ""),
    ):
        if pattern and all_are(rf"\d{{{digits - 1},{digits}}}"):
            found = {text: re.fullmatch(pattern, number.zfill(digits)) for text, number in texts.items()}
            dates = {text: "-".join(parts.groups()) for text, parts in found.items() if parts}
            if len(dates) == len(texts) and all(map(read_moment, dates.values())):
                return dates
    return {}


def _years_and_parts(cells: Cells, name: str, texts: Mapping[str, str]) -> dict[str, str]:
    """2023.1 may be January, October without its zero, or a tenth of the year."""
    parts = {number[5:] for number in texts.values()}
    if any(part.startswith("0") for part in parts):
        texts = {text: number.ljust(7, "0") for text, number in texts.items()}
    elif parts <= {"25", "5", "50", "75"} and parts & {"25", "75"}:
        return {}
    elif "1" in parts and "10" not in parts and parts & {"11", "12"}:
        text = next(text for text, number in texts.items() if number[5:] == "1")
        raise cells.fault(name, text, f"which may be the first period of its year or the tenth. {_ISO}")
    dates = {text: number.replace(".", "-") for text, number in texts.items()}
    return dates if all(map(read_moment, dates.values())) else {}


def _dates(cells: Cells, name: str, spelled: Mapping[str, str], spelling: str) -> Periods | None:
    if not any(map(read_moment, list(spelled.values())[:100])):
        return None
    moments = {text: moment for text, date in spelled.items() if (moment := read_moment(date))}
    if 2 * len(moments) <= len(spelled):
        return None
    for text in (text for text in spelled if text not in moments):
        raise cells.fault(name, text, "which is not a date or a time, as the others are.")
    examples = {moment.day: text for text, moment in reversed(moments.items())}
    layouts, days = _reading(cells, name, dict(reversed(examples.items())), spelling)
    offsets = _offsets(cells, name, moments)
    values = {text: _DAY * days[m.day] + m.seconds - offsets.get(m.zone, m.offset or 0) for text, m in moments.items()}
    cycle = 0 if "Y" in layouts else 366 * _DAY if layouts else _DAY * (max(values.values()) <= _DAY)
    return Periods(cells.mapped(name, values), layouts or "time", cycle)


def _reading(cells: Cells, name: str, examples: Mapping[Day, str], spelling: str) -> tuple[str, dict[Day, int]]:
    """The one way to read all the dates, or any of several that give the same order."""
    fitting: dict[tuple[str, ...], list[str]] = {}
    for day, text in examples.items():
        valid = [layout for layout, days in zip(day.layouts, day.readings, strict=True) if days is not None]
        fitting[day.layouts] = [layout for layout in fitting.get(day.layouts, valid) if layout in valid]
        if not fitting[day.layouts]:
            raise cells.fault(name, text, f"but earlier rows have the day and the month another way round. {_ISO}")
    is_dotted = all("." in text.split()[0] for day, text in examples.items() if "MDY" in day.layouts)
    for shape, layouts in fitting.items():
        if len(shape) > 1 and (known := [layout for layout in layouts if layout in spelling.split()]):
            fitting[shape] = known[:1]
        elif shape[0] in layouts and any("W" in layout for layout in shape):
            is_weekly = re.search(rf"(^|_)({WEEK_WORDS})($|_)", name)
            fitting[shape] = [shape[1] if is_weekly else shape[0]]
        elif is_dotted and "DMY" in layouts:
            fitting[shape] = [layout for layout in layouts if layout != "MDY"]
    readings = {}
    for chosen in product(*fitting.values()):
        if len({("Y" in layout, not layout) for layout in chosen}) == 1:
            layout_of = dict(zip(fitting, chosen, strict=True))
            # Only a layout that was in question says anything about the next file.
            label = [layout for shape, layout in layout_of.items() if len(shape) > 1] or [
                "Y" if "Y" in chosen[0] else chosen[0]
            ]
            readings[" ".join(label)] = {d: d.readings[d.layouts.index(layout_of[d.layouts])] or 0 for d in examples}
    if not all(day.has_century for day in examples):
        # Among whole dates, "01 Jan" is no month of 2001.
        is_mixed = len({len(shape[0]) for shape in fitting}) > 1
        readings = _plausible(readings) or ({} if is_mixed else readings)
    if not readings:
        text = min(examples.values(), key=len)
        raise cells.fault(name, text, f"which lacks the year or the date that other rows have. {_ISO}")
    if _orders(readings.values()) > 1:
        even = {layouts: days for layouts, days in readings.items() if _is_even(days.values())}
        if _orders(even.values()) != 1:
            text = next((t for day, t in examples.items() if len({r[day] for r in readings.values()}) > 1), "")
            is_swap = all("D" in layouts and "YMD" not in layouts for layouts in readings)
            doubt = "the day or the month may come first" if is_swap else "a number may be the year or the day"
            raise cells.fault(name, text, f"where {doubt}. {_ISO}")
        readings = even
    if spelling == AS_RELEASED or len(examples) == 1:
        return next(iter(readings.items()))
    # Days that are taken for months would overtake the dates of a later file. Months taken for days would not.
    return min(readings.items(), key=lambda reading: (_span(reading[1].values()), "Y" not in reading[0]))


def _plausible(readings: dict[str, dict[Day, int]]) -> dict[str, dict[Day, int]]:
    """Days that are taken for years scatter the dates over decades."""
    years = {layouts: _span(days.values()) / 365 for layouts, days in readings.items()}
    least = min((span for layouts, span in years.items() if "Y" in layouts), default=0)
    return {
        layouts: days
        for layouts, days in readings.items()
        if years[layouts] < 5 or (years[layouts] < 4 * least and len(days) > 2 * years[layouts])
    }


def _span(days: Iterable[int]) -> int:
    return int(np.ptp(list(days)))


def _orders(readings: Iterable[Mapping[Any, int]]) -> int:
    return len({tuple(np.unique(list(days.values()), return_inverse=True)[1].tolist()) for days in readings})


def _is_even(days: Iterable[int]) -> bool:
    """Whether most dates follow at one step, of days or of whole months."""
    dates = [dt.date.fromordinal(EPOCH + day) for day in sorted(set(days))]
    is_monthly = len({date.day for date in dates}) == 1
    steps = Counter(np.diff([12 * d.year + d.month if is_monthly else d.toordinal() for d in dates]).tolist())
    return len(dates) > 2 and max(steps.values()) >= _SHARE_EVEN * steps.total()


def _offsets(cells: Cells, name: str, moments: Mapping[str, Moment]) -> dict[str, float]:
    """For the zones that their names do not settle. One zone for all rows does not matter to the order."""
    zones = {moment.zone for moment in moments.values()}
    settled = {"cst": -6 * 3600.0} if zones & AMERICAN_ZONES.keys() else {}
    if len(zones) > 1 and (zones - {"", "utc", "z"} or any(moment.offset for moment in moments.values())):
        for text in (text for text, moment in moments.items() if moment.offset is None and moment.zone not in settled):
            raise cells.fault(name, text, "whose time zone is not certain, and other rows differ. Write it as +02:00.")
    return settled


def _seasons(cells: Cells, name: str, spelling: str) -> Periods | None:
    """Such as "Spring 2023". A winter may begin its year or end it, so the rows must say which."""
    found = {}
    for text in cells.distinct(name):
        season, years = re.sub(r"[\W\d_]", "", text.casefold()), re.findall(_YEAR, text)
        if not years or season not in (*_SEASONS, "winter"):
            return None
        # "Winter 2023/24" ends its first year.
        found[text] = int(years[0]), _SEASONS.get(season, 12 if len(re.findall(r"\d+", text)) > 1 else 0)
    readings = {
        label: {text: dt.date(year, month or winter, 1).toordinal() - EPOCH for text, (year, month) in found.items()}
        for label, winter in _WINTERS.items()
        if label == spelling or spelling not in _WINTERS
    }
    if _orders(readings.values()) > 1:
        steps = {label: np.sign(np.diff(list(days.values()))) for label, days in readings.items()}
        readings = {label: days for label, days in readings.items() if not np.ptp(steps[label])}
    if _orders(readings.values()) != 1:
        text = next(text for text, (_, month) in found.items() if not month)
        raise cells.fault(name, text, "which may begin its year or end it. Write it as Winter 2023/24.")
    label, days = next(iter(readings.items()))
    return Periods(cells.mapped(name, {text: _DAY * day for text, day in days.items()}), label)


def require_rising_years(cells: Cells, name: str) -> None:
    """Labels count in the order of their first rows, unless the years in them show that this is wrong."""
    years = {text: re.findall(rf"(?<!\d){_YEAR}(?!\d)", text) for text in cells.distinct(name)}
    for earlier, text in pairwise(years) if all(years.values()) else ():
        if years[text][0] < years[earlier][0]:
            raise cells.fault(name, text, f"which is no known form of date, and follows a later year. {_ISO}")


def _counted(cells: Cells, name: str) -> Periods | None:
    texts = cells.distinct(name)
    found = [re.fullmatch(r"(\D*?)(\d{1,15})(?:st|nd|rd|th)?(\D*)", text.casefold()) for text in texts]
    words = {(parts[1].strip(" _.#-"), parts[3].strip()) for parts in found if parts}
    if not all(found) or len(words) != 1:
        return None
    counts = {text: float(parts[2]) for text, parts in zip(texts, found, strict=True) if parts}
    ((before, after),), numbers = words, list(counts.values())
    is_countdown = re.match(r"(?i)[td] ?-", texts[0]) and numbers[0] > numbers[-1]
    if is_countdown or re.search(r"\b(ago|before|left|to go|remaining|minus)\b", f"{before} {after}"):
        raise cells.fault(name, texts[0], "which may count down. Write periods that count up, such as -3, -2, -1.")
    values = cells.mapped(name, counts)
    return Periods(values, LABEL, _cycle(before or after, values))


def _cycle(name: str, values: Floats) -> int:
    """Periods come round again only if they reach the end of a year or a day, and none lies beyond it."""
    known = values[~np.isnan(values)]
    for words, length in _CYCLES.items():
        if len(known) and re.search(rf"(^|[\W_])({words})(no|nr|num|number)?($|[\W_])", name):
            return length if known.min() >= 0 and 0.75 * length <= known.max() <= length + 1 else 0
    return 0


def require_one_cycle(cells: Cells, name: str, periods: Periods, episode: Indices, seat: Indices) -> None:
    """Refuses periods that pass into another year, or times into another day, without saying so."""
    if not periods.cycle:
        return
    values, order = periods.values, np.argsort(seat, kind="stable")
    steps = np.diff(values[order]) * (np.diff(seat[order]) == 0)
    steps *= 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    # Rows that are in order but for a jump back by most of a cycle have wrapped. Shuffled rows say nothing.
    is_wrapped = 0 < (steps < 0).sum() <= (steps > 0).sum() and (steps[steps < 0] < -periods.cycle / 2).all()
    suspects = [int(order[1:][np.argmax(steps < 0)])] if is_wrapped else [*_firsts_after_the_turn(periods, episode)]
    for index in suspects[:1]:
        whole = {24: "day", _DAY: "day", 31: "month"}.get(int(periods.cycle), "year")
        fault = cells.table.fault(
            index,
            f"{name} is {cells.texts(name)[index][:60]!r}, which may lie in another {whole} than the rows around it. "
            f"Write the {whole} too, or name its column: as in --round {whole},{name}, or with --episode.",
        )
        # Among many episodes whose rows are in order, a few have only early and late periods by chance.
        if (steps < 0).any() or 2 * len(suspects) >= len(set(episode.tolist())):
            raise fault
        notice(str(fault))


def _firsts_after_the_turn(periods: Periods, episode: Indices) -> Iterator[int]:
    """In any order of rows, weeks 50, 51, 52, 1 and 2 lie closer together across the turn of the year."""
    rows: dict[int, dict[float, int]] = {}
    for index, (number, value) in enumerate(zip(episode.tolist(), periods.values.tolist(), strict=True)):
        rows.setdefault(number, {}).setdefault(value, index)
    for first_rows in (first_rows for first_rows in rows.values() if len(first_rows) > 1):
        values = sorted(first_rows)
        gaps: Sequence[float] = sorted(later - earlier for earlier, later in pairwise(values))
        across = values[0] + periods.cycle - values[-1]
        usual = gaps[(len(gaps) - 1) // 2] if len(gaps) > 1 else periods.cycle / 52
        if across <= 4 * usual and gaps[-1] > max(2.5 * across, periods.cycle / 4, 3 * usual):
            yield first_rows[values[0]]
