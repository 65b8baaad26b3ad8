"""Reads a column of dates by a table of formats. Each format is tried on the whole column."""

import datetime as dt
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from zoneinfo import ZoneInfo

DAY = 86_400
WEEK_WORDS = "week|wk|ww|w|cw|kw|woche|semaine|semana|settimana|sem"

# The formats are those of `plain` texts. A date may have any of the first, even beside others in one column.
_CERTAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b")
LAYOUTS = {
    "DMY": ("%d %m %Y", "%d %m %y"),
    "MDY": ("%m %d %Y", "%m %d %y"),
    "YMD": ("%y %m %d",),
    "YM": ("%Y %m", "%y %m"),
    "MY": ("%m %Y", "%m %y"),
    "YW": ("%G %V",),
    "WY": ("%V %G",),
    "DbY": ("%d %b %y",),
    "YbD": ("%y %b %d",),
    "bDY": ("%b %d %y",),
    "bY": ("%b %y",),
    "Yb": ("%y %b",),
    "DM": ("%d %m",),
    "MD": ("%m %d",),
    "Db": ("%d %b",),
    "bD": ("%b %d",),
    "b": ("%b",),
    "winter-first Y": ("winter %Y",),
    "winter-last Y": ("winter %Y",),
}
"""The ways to read the other dates. All of a column's must fit one, and a model keeps its name."""

_MONTHS = (
    "january januar janvier enero gennaio janeiro januari janner, february februar fevrier febrero febbraio fevereiro "
    "februari, march marz maerz mrz mars marzo marco maart mrt spring, april avril abril aprile, may mai mayo maggio "
    "maio mei maj, june juni juin junio giugno junho summer, july juli juillet julio luglio julho, august aout agosto "
    "augustus, september septembre septiembre settembre setembro autumn fall, october oktober octobre octubre ottobre "
    "outubro, november novembre noviembre novembro, december dezember decembre diciembre dicembre dezembro"
)
_MONTH_OF = {
    name[:length]: dt.date(2000, number, 1).strftime("%b")
    for number, names in enumerate(_MONTHS.split(","), 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
}
_FILLER = re.compile(
    r"(mon|tue?s?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so|\w+tag|mittwoch|\w{3,6}di|dimanche"
    r"|st|nd|rd|th|er|the|of|del?|at|on|um|uhr|t|week|w|wk|c|e|wc|we|ending|starting|beginning|commencing|[年月日년월일]"
)
# Parts of a year that are counted, with the months in one. A week has none.
_PARTS = {WEEK_WORDS: 0, "quarter|qtr|quartal|q|trimestre|t": 3, "half|h|semester|s": 6, "month|m|period|p": 1}
_TIME = re.compile(
    r"(?<!\d)(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[AaPp]\.?[Mm]\b))(?!\d) ?(?:([AaPp])\.?[Mm]\b\.?)?"
    r" ?([A-Z]{1,5}\b|[A-Z]\w+/[\w/]+)? ?(?:([-+])(\d\d?):?(\d\d)?(?!\d))?(?: ?\([\w ]+\)| [A-Z]{3,4}$)?"
)
# After a whole date, a time needs no colon: "09h30", "09.30.00", "0930", or only "pm".
_LOOSE_TIME = re.compile(r"(?i)(\d{8}|\d+([-/.])\w+\2\d+)[ _t](?=.)(?:(\d\d)(?:[h.]?(\d\d))?(?:\.?(\d\d))?)? ?([ap]m)?")
_HOURS_AHEAD = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "BST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2}
_HOURS_AHEAD |= {"EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7}
_HOURS_AHEAD |= {"MDT": -6, "PST": -8, "PDT": -7}


def split_time(text: str) -> tuple[str, float, str | float]:
    """The date, the seconds into it, and the zone: its seconds ahead of UTC if they are known, or else its name."""
    text = re.sub(r"(?<=-\d\d-\d\d)(/| - | to )\d{4}-\d\d-\d\d$", "", text[:80])  # A span counts from its start.
    if loose := _LOOSE_TIME.fullmatch(text):
        text = f"{loose[1]} {loose[3] or 12}:{loose[4] or '00'}:{loose[5] or '00'} {loose[6] or ''}"
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):
        days, part = divmod(float(text.replace(",", ".")), 1)
        return str(dt.date(1899, 12, 30) + dt.timedelta(days)), round(DAY * part), ""
    if not (time := _TIME.search(text)):
        return text, 0, ""
    hour, minute, second, half, zone, sign, hours, minutes = time.groups("")
    seconds = 3600 * (int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)) + 60 * int(minute or 0)
    date, offset = f"{text[: time.start()]} {text[time.end() :]}", 3600 * int(hours or 0) + 60 * int(minutes or 0)
    ahead = int(f"{sign}1") * offset if sign else 3600 * _HOURS_AHEAD[zone] if zone in _HOURS_AHEAD else zone
    return date, seconds + float(second.replace(",", ".") or 0), ahead


def offset_at(place: str, local: float) -> float | None:
    """How far a zone such as Europe/Berlin is ahead of UTC at a local time, in seconds."""
    with suppress(LookupError, ValueError, OSError):
        moment = dt.datetime(1970, 1, 1, tzinfo=ZoneInfo(place)) + dt.timedelta(seconds=local)
        return (moment.utcoffset() or dt.timedelta()).total_seconds()
    return None


@lru_cache(maxsize=4096)
def plain(date: str) -> str:
    """A date's numbers and its month's English name, with a space between them: "Mo., 6. Mär. '23" is "6 Mar 2023"."""
    date = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", date.casefold())).strip(" ,'")
    date = re.sub(r"(?<=[a-z])\W?['’](?=\d\d$)", " 20", unicodedata.normalize("NFC", date))
    date = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)\b", r"\1 \2 \3", date)
    date = re.sub(r"^winter (\d{4})[/-]\d+$", r"dec \1", re.sub(r"^(\S+) winter$", r"winter \1", date))
    for words, months in _PARTS.items():
        part = re.search(rf"^(\d)(?:st|nd|rd|th|\.)? ?(?:{words})(?![a-z])", date)
        part = part or re.search(rf"(?<![a-z])(?:{words})[ ._-]?(\d\d?)(?!\d)", date)
        if part and (
            found := re.fullmatch(r"\W*(?:of|fy|cy|year)?\W*([12]\d{3}|\d\d?)\W*", date.replace(part[0], " "))
        ):
            year, count = int(found[1]) + 2000 * (len(found[1]) < 4), int(part[1])
            # A week 0 or 53 of another convention than ISO's still falls between its neighbours.
            first, following = (dt.date.fromisocalendar(each, 1, 1).toordinal() for each in (year, year + 1))
            monday = dt.date.fromordinal(min(max(first + 7 * (count - 1), first - 1), following - 2))
            return f"{year} {months * count} 1" if months or count > 53 else f"{monday:%Y %m %d}"
    tokens = [_MONTH_OF.get(token, token) for token in re.findall(r"[^\W\d_]+|\d+", date)]
    return " ".join(token for token in tokens if not _FILLER.fullmatch(token))


def day_of(date: str, formats: Collection[str] = _CERTAIN) -> int | None:
    """The days since 1970 of a `plain` date, by the first format that fits. Without a year, it lies in 2000."""
    for form in (form for form in formats if form.count(" ") == date.count(" ")):
        text, form = (date, form) if re.search("%[YyG]", form) else (f"{date} 2000", f"{form} %Y")
        text, form = (f"{text} 1", f"{form} %u") if "%V" in form else (text, form)
        with suppress(ValueError):
            return (dt.datetime.strptime(text, form) - dt.datetime(1970, 1, 1)).days
    return None


def is_date(text: str) -> bool:
    date = plain(split_time(text)[0])
    return (not date and ":" in text) or any(day_of(date, forms) is not None for forms in (_CERTAIN, *LAYOUTS.values()))
