"""Lists every way to read one written date, such as "09/23" or "Mon 6 Nov 2023 14:00 EST". It chooses none."""

import datetime as dt
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

EPOCH = dt.date(1970, 1, 1).toordinal()
WEEK_WORDS = "week|wk|ww|w|cw|kw|woche|semaine|semana|settimana|sem"

_MONTHS = (
    "january januar janvier enero gennaio janeiro januari janner",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTH_OF = {
    name[:length]: number
    for number, names in enumerate(_MONTHS, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
_FILLER = re.compile(
    r"(mon|tue?s?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so|\w+tag|mittwoch|\w{3,6}di|dimanche"
    r"|st|nd|rd|th|er|the|of|del?|at|on|um|uhr|t|week|w|wk|c|e|wc|we|ending|starting|beginning|commencing"
    r"|year|y|month|day|[年月日년월일]"
)
# Parts of a year that are counted, with the months in one. A week has none.
_PARTS = {WEEK_WORDS: 0, "quarter|qtr|quartal|q|trimestre|t": 3, "half|h|semester|s": 6, "month|m|period|p": 1}
_TIME = re.compile(
    r"(?<!\d)(\d{1,3})(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))(?!\d) ?(?:([ap])\.?m\b\.?)?"
    r" ?([a-z]+(?:/[a-z_]+)*)? ?(?:([-+])(\d\d?):?(\d\d)?(?!\d))?(?: ?\([a-z ]+\)| [a-z]{3,4}$(?<=[tc]))?"
)
# After a whole date, a time needs no colon: "09h30", "09.30.00", "0930", or only "pm".
_LOOSE_TIME = re.compile(
    r"(\d{8}|\d{1,4}([-/._])\w{1,9}\2\d{1,4}|\d\d? [a-z]{3,9} \d{4}),?[ _t](?=.)"
    r"(?:(\d\d|\d(?!\d))(?:[h.:_-]?(\d\d)(?:[m.:_-]?(\d\d)(?:[.:](\d+))?)?)?[hms]?)? ?([ap]m)?"
)
_HOURS_AHEAD = {"z": 0, "utc": 0, "ut": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "mez": 1, "cest": 2}
_HOURS_AHEAD |= {"mesz": 2, "eet": 2, "eest": 3, "msk": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10}
_HOURS_AHEAD |= {"aedt": 11, "nzst": 12, "nzdt": 13}
AMERICAN_ZONES = {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "akst": -9, "akdt": -8}
_SERIAL_DAYS, _SERIAL_OF_EPOCH = range(20_000, 80_000), 25_569
_LEAP_YEAR = 2000
_LONGEST = 80


class Day(NamedTuple):
    layouts: tuple[str, ...]
    """What its fields may stand for, as "DMY". A "b" is a month's name, and a "W" a week."""
    readings: tuple[int | None, ...]
    """Under each layout, the days since 1970, or None if there is no such date. Without a year, it lies in 2000."""
    has_century: bool = True


class Moment(NamedTuple):
    day: Day
    seconds: float = 0
    zone: str = ""
    """As it is written, in lower case."""
    offset: float | None = None
    """The zone's seconds ahead of UTC, if its name says."""


def read_moment(text: str) -> Moment | None:
    if len(text) > _LONGEST:
        return None
    if re.match(r"\d{4}-(\d\d-\d\d|W)|\d{8}T", text):
        with suppress(ValueError):
            # A span such as 2024-01-01/2024-01-07 counts from its start.
            at = dt.datetime.fromisoformat(re.sub(r"(/| - | to )\d{4}-\d\d-\d\d$", "", text))
            seconds = 3600 * at.hour + 60 * at.minute + at.second + at.microsecond / 1e6
            day, offset = Day(("YMD",), (at.toordinal() - EPOCH,)), at.utcoffset()
            return Moment(day, seconds) if offset is None else Moment(day, seconds, "utc", offset.total_seconds())
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        whole, part = divmod(float(text.replace(",", ".")), 1)
        day = Day(("YMD",), (int(whole) - _SERIAL_OF_EPOCH,))
        return Moment(day, round(86_400 * part, 3)) if int(whole) in _SERIAL_DAYS else None
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split()).removeprefix("'")
    if loose := _LOOSE_TIME.fullmatch(text):
        date, _, hour, minute, second, fraction, half = loose.groups("")
        text = f"{date} {hour or 12}:{minute or '00'}:{second or '00'}.{fraction or 0} {half}".strip()
    if time := _TIME.search(text):
        return _with_time(text, time)
    found = _day(text)
    return found and Moment(found)


def _with_time(text: str, time: re.Match[str]) -> Moment | None:
    hour, zone, rest = int(time[1]), time[5] or "", f"{text[: time.start()]} {text[time.end() :]}".strip()
    if zone in _MONTH_OF or _FILLER.fullmatch(zone):
        zone, rest = "", f"{text[: time.start()]} {text[time.start(5) :]}"
    hour = hour % 12 + 12 * (time[4] == "p") if time[4] else hour
    day = _day(rest) if rest else Day(("",), (0,))
    if day is None or (rest and hour > 24):
        return None
    seconds = 3600 * hour + 60 * int(time[2] or 0) + float((time[3] or "0").replace(",", "."))
    if time[6] and (zone or not time[5]):
        return Moment(day, seconds, "utc", int(f"{time[6]}1") * (3600 * int(time[7]) + 60 * int(time[8] or 0)))
    if "/" in zone and zone in _places() and len(day.readings) == 1 and day.readings[0] is not None:
        local = dt.datetime(1970, 1, 1, tzinfo=ZoneInfo(_places()[zone])) + dt.timedelta(day.readings[0], seconds)
        return Moment(day, seconds, zone, (local.utcoffset() or dt.timedelta()).total_seconds())
    hours = _HOURS_AHEAD.get(zone, AMERICAN_ZONES.get(zone))
    return Moment(day, seconds, zone, None if hours is None else 3600 * hours)


@lru_cache(maxsize=1)
def _places() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


@lru_cache(maxsize=4096)
def _day(text: str) -> Day | None:
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    text = unicodedata.normalize("NFC", text).strip(" ,")
    if part := _part_of_a_year(text):
        return part
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    words, numbers = re.findall(r"[^\W\d_]+", text), re.findall(r"\d+", text)
    months = [_MONTH_OF[word] for word in words if word in _MONTH_OF]
    if any(word not in _MONTH_OF and not _FILLER.fullmatch(word) for word in words) or len(months) > 1:
        return None
    fields = "".join(
        "b" if token in _MONTH_OF else "Y" if len(token) == 4 else "n" if len(token) < 3 else "?"
        for token in re.findall(r"[^\W\d_]+|\d+", text)
        if token.isdecimal() or token in _MONTH_OF
    )
    layouts = _layouts(fields, text)
    values = [int(numbers.pop(0)) if field != "b" else months[0] for field in fields] if layouts else []
    readings = tuple(_days(dict(zip(layout.replace("b", "M"), values, strict=True))) for layout in layouts)
    return Day(layouts, readings, "Y" in fields) if any(day is not None for day in readings) else None


def _layouts(fields: str, text: str) -> tuple[str, ...]:
    if fields in ("bn", "nb") and re.search(r"['’]\d|\d(st|nd|rd|th|er)\b", text):
        return (fields.replace("n", "Y" if re.search(r"['’]\d", text) else "D"),)
    if fields in ("nn", "nnn") and re.search(r"\d\W*[a-z]+\W*\d", text):
        return ()  # Such as "Week 1, day 2".
    if fields == "nn" and "月" in text:
        return ("YM",) if "年" in text else ("MD",)
    return {
        "Ynn": ("YMD",),
        "nnY": ("DMY", "MDY"),
        "nnn": ("DMY", "MDY", "YMD"),
        "Yn": ("YM", "YW", "YN"),
        "nY": ("MY", "WY"),
        "nn": ("MY", "DM", "MD", "YM"),
        "YY": ("YN",),
        "bn": ("bY", "bD"),
        "nb": ("Db", "Yb"),
        "nbn": ("DbY", "YbD"),
        "bnn": ("bDY",),
        **{fields: (fields.replace("n", "D"),) for fields in ("b", "bY", "Yb", "bnY", "nbY", "Ybn")},
    }.get(fields, ())


def _part_of_a_year(text: str) -> Day | None:
    """Such as "Week 5, 2023", "FY24 Q1", "1Q24" or "2023M01"."""
    if len(re.findall(r"\d+", text)) != 2:
        return None
    for words, months in _PARTS.items():
        before = rf"(?<![^\W\d_])(?:{words})[ ._-]?(\d\d?)(?!\d)"
        after = rf"^(\d)(?:st|nd|rd|th|\.)? ?(?:{words})(?![^\W\d_])"
        if found := re.search(after, text) or re.search(before, text):
            year = re.fullmatch(
                r"[\W_]*(?:of )?(?:fy|cy|year|yr|y)?[\W_]*(\d{4}|\d\d?)[\W_]*", text.replace(found[0], " ")
            )
            count = int(found[1])
            day = year and _days({"Y": int(year[1])} | ({"M": months * count} if months else {"W": count}))
            return None if day is None else Day(("YMD",), (day,))
    return None


def _days(fields: dict[str, int]) -> int | None:
    """An "N" is the next year, as in 2023/24."""
    year = fields.get("Y", _LEAP_YEAR)
    year += 0 if year > 99 else 1900 if year > 49 else 2000
    if (fields.get("N", year + 1) - year - 1) % 100 or fields.get("W", 1) > 53 or not 1000 < year < 3000:
        return None
    if "W" in fields:
        # A week 0 or 53 of another convention than ISO's still falls between its neighbours.
        first, following = (dt.date.fromisocalendar(y, 1, 1).toordinal() - EPOCH for y in (year, year + 1))
        return min(max(first + 7 * (fields["W"] - 1), first - 1), following - 2)
    try:
        return dt.date(year, fields.get("M", 1), fields.get("D", 1)).toordinal() - EPOCH
    except ValueError:
        return None
