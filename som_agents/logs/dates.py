"""Reads a column of dates by a table of formats, each of which is tried on the whole column."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import product
from zoneinfo import ZoneInfo

import numpy as np

from som_agents.logs.tables import Table
from som_agents.opponents.learned.history import Floats

Days = dict[str, int]
"""By each `_plain` date, the days since 1970."""

DAY = 86_400
WEEK_WORDS = "week|wk|ww|w|cw|kw|woche|semaine|semana|settimana|sem"
ADVICE = "Write it as 2024-12-31, 2024-12 or 2024-W52, or give its --date-format."

_EPOCH = dt.datetime(1970, 1, 1)
# The formats are those of `_plain` dates. These may stand beside any others in a column.
_CERTAIN = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b"]
# The other dates of a column must all fit one layout, whose name a model keeps.
_CODES = {"D": ["%d"], "M": ["%m"], "b": ["%b"], "Y": ["%Y", "%y"]}
_LAYOUTS = {
    layout: [" ".join(codes) for codes in product(*(_CODES[letter] for letter in layout))]
    for layout in ("DMY", "MDY", "YMD", "YM", "MY", "DbY", "YbD", "bDY", "bY", "Yb", "DM", "MD", "Db", "bD", "b")
}
_LAYOUTS |= {"YW": ["%G %V"], "WY": ["%V %G"], "winter-first Y": ["winter %Y"], "winter-last Y": ["winter %Y"]}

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


def is_date(text: str) -> bool:
    date = _plain(_split_time(text)[0])
    return any(_days([date], formats) for formats in _LAYOUTS.values()) if date else ":" in text


def read_dates(table: Table, name: str, spelled: Mapping[str, str], earlier: str, form: str) -> tuple[Floats, str]:
    """Each row's seconds since 1970, and the layout. `spelled` has each text of the column as a date is written."""
    parts, values = {text: _split_time(date) for text, date in spelled.items()}, {}
    examples = {_plain(date): text for text, (date, _, _) in parts.items()}
    layout, days = ("time", {"": 0}) if [*examples] == [""] else _reading(table, name, examples, earlier, form)
    zones = {zone for _, _, zone in parts.values()}
    for text, (date, seconds, zone) in parts.items():
        local = DAY * days[_plain(date)] + seconds
        # One zone for all rows does not matter to the order.
        if (ahead := _ahead(zone, local)) is None and len(zones) > 1 and zones != {"", 0}:
            raise table.bad_cell(name, text, "whose time zone is not certain, and others differ. Write it as +02:00.")
        values[text] = local - (ahead or 0)
    return table.mapped(name, values), layout


def _split_time(text: str) -> tuple[str, float, str | int]:
    """The date, the seconds into it, and the zone: its seconds ahead of UTC if they are known, or else its name."""
    text = re.sub(r"(?<=-\d\d-\d\d)(/| - | to )\d{4}-\d\d-\d\d$", "", text[:80])  # A span counts from its start.
    if loose := _LOOSE_TIME.fullmatch(text):
        text = f"{loose[1]} {loose[3] or 12}:{loose[4] or '00'}:{loose[5] or '00'} {loose[6] or ''}"
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):  # A spreadsheet's count of days.
        days, part = divmod(float(text.replace(",", ".")), 1)
        return str(dt.date(1899, 12, 30) + dt.timedelta(days)), round(DAY * part), ""
    if not (time := _TIME.search(text)):
        return text, 0, ""
    hour, minute, second, half, zone, sign, hours, minutes = time.groups("")
    seconds = 3600 * (int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)) + 60 * int(minute or 0)
    offset = int(f"{sign}1") * (3600 * int(hours or 0) + 60 * int(minutes or 0))
    ahead = offset if sign else 3600 * _HOURS_AHEAD[zone] if zone in _HOURS_AHEAD else zone
    return text.replace(time[0], " "), seconds + float(second.replace(",", ".") or 0), ahead


def _ahead(zone: str | int, local: float) -> float | None:
    """How far a zone such as Europe/Berlin is ahead of UTC at a local time, in seconds."""
    with suppress(LookupError, ValueError, OSError):
        if isinstance(zone, str) and "/" in zone:
            return local - (_EPOCH + dt.timedelta(seconds=local)).replace(tzinfo=ZoneInfo(zone)).timestamp()
    return None if isinstance(zone, str) else zone


@lru_cache(maxsize=4096)
def _plain(date: str) -> str:
    """A date's numbers and its month's English name, with a space between them: "Mo., 6. Mär. '23" is "6 Mar 2023"."""
    date = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", date.casefold())).strip(" ,'")
    date = re.sub(r"(?<=[a-z])\W?['’](?=\d\d$)", " 20", unicodedata.normalize("NFC", date))
    date = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)\b", r"\1 \2 \3", date)
    date = re.sub(r"^winter (\d{4})[/-]\d+$", r"dec \1", re.sub(r"^(\S+) winter$", r"winter \1", date))
    for words, months in _PARTS.items():
        part = re.search(rf"^(\d)(?:st|nd|rd|th|\.)? ?(?:{words})(?![a-z])", date)
        part = part or re.search(rf"(?<![a-z])(?:{words})[ ._-]?(\d\d?)(?!\d)", date)
        if part and (rest := re.fullmatch(r"\W*(?:of|fy|cy|year)?\W*([12]\d{3}|\d\d?)\W*", date.replace(part[0], " "))):
            year, count = int(rest[1]) + 2000 * (len(rest[1]) < 4), int(part[1])
            # A week 0 or 53 of another convention than ISO's still falls between its neighbours.
            first, following = (dt.date.fromisocalendar(each, 1, 1).toordinal() for each in (year, year + 1))
            monday = dt.date.fromordinal(min(max(first + 7 * (count - 1), first - 1), following - 2))
            return f"{year} {months * count} 1" if months or count > 53 else f"{monday:%Y %m %d}"
    tokens = [_MONTH_OF.get(token, token) for token in re.findall(r"[^\W\d_]+|\d+", date)]
    return " ".join(token for token in tokens if not _FILLER.fullmatch(token))


def _days(dates: Iterable[str], formats: Iterable[str]) -> Days:
    """Those dates that fit one of the formats. A date without a year lies in 2000, and a week on its Monday."""
    found: Days = {}
    for form, date in product(formats, dates):
        value, code = (" 1", " %u") if "%V" in form else ("", "") if "%y" in form.lower() else (" 2000", " %Y")
        if form.count(" ") == date.count(" "):
            with suppress(ValueError):
                found[date] = (dt.datetime.strptime(date + value, form + code) - _EPOCH).days
    return found


def _reading(table: Table, name: str, examples: dict[str, str], earlier: str, form: str) -> tuple[str, Days]:
    """The one layout that fits all dates, or any of several that give the same order. Each date has an example."""
    certain, fitting = _days(examples, _CERTAIN), dict[str, Days]()
    if not (rest := [date for date in examples if date not in certain]):
        return "Y", certain
    given = " ".join(re.findall("%[YymdbGV]", form.replace("%B", "%b")))
    for layout, formats in _LAYOUTS.items():
        if (given in formats or not form) and ("Y" in layout or not certain):
            days = _days(rest, [given] if form else formats)
            fitting[layout] = certain | {date: day + 335 * ("last" in layout) for date, day in days.items()}
    if not (readings := {layout: days for layout, days in fitting.items() if len(days) == len(examples)}):
        best = max(fitting.values(), key=len, default=certain)
        text = next(text for date, text in examples.items() if date not in best)
        cause = "but the other rows write their dates in another way" if is_date(text) else "which is not a date"
        raise table.bad_cell(name, text, f"which is not of the form {form}." if form else f"{cause}. {ADVICE}")
    readings = _likeliest(readings, name, examples, earlier)
    if len({tuple(sorted(days, key=days.__getitem__)) for days in readings.values()}) > 1:
        date = next(date for date in rest if len({days[date] for days in readings.values()}) > 1)
        if "winter" in date:
            raise table.bad_cell(name, examples[date], "which may begin its year or end it. Write Winter 2023/24.")
        ways = " or ".join(_in_words(date, examples[date], layout) for layout in readings)
        raise table.bad_cell(name, examples[date], f"which may be {ways}, and these give two orders. Say which it is.")
    # Days that are taken for months would overtake the dates of a later file. Months taken for days would not.
    return min(readings.items(), key=lambda each: ("Y" not in each[0], np.ptp([*each[1].values()])))


def _likeliest(readings: dict[str, Days], name: str, examples: dict[str, str], earlier: str) -> dict[str, Days]:
    """Each sign in turn rules out the readings that lack it, unless all do."""
    years = {layout: np.ptp([*days.values()]) / 365 for layout, days in readings.items()}
    least = min((span for layout, span in years.items() if "Y" in layout), default=0)
    signs: list[Callable[[str, list[int]], bool]] = [
        lambda layout, _: set(layout.split()) <= set(earlier.split()),
        lambda layout, _: ("W" in layout) == bool(re.search(rf"(^|_)({WEEK_WORDS})($|_)", name)),
        lambda layout, _: "MD" not in layout[:2] or not all("." in text.split()[0] for text in examples.values()),
        # Days that are taken for years scatter the dates over decades.
        lambda layout, days: years[layout] < max(5, min(4 * least, len(days) / 2)),
        lambda _, days: _is_even(days),
        lambda layout, days: "winter" in layout and sorted(days) in (days, days[::-1]),
    ]
    for sign in signs:
        kept = {layout: days for layout, days in readings.items() if sign(layout, [days[date] for date in examples])}
        readings = kept or readings
    return readings


def _is_even(days: list[int]) -> bool:
    """Whether most dates follow at one step, of days or of whole months."""
    dates = np.unique(days).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    steps = np.diff(months if len(set(dates - months)) == 1 else dates)
    return len(dates) > 2 and np.unique(steps, return_counts=True)[1].max() >= 0.7 * len(steps)


def _in_words(date: str, text: str, layout: str) -> str:
    """Such as: 1 Feb 2024 (--date-format "%d/%m/%Y")."""
    form = next(form for form in _LAYOUTS[layout] if _days([date], [form]))
    day = _EPOCH + dt.timedelta(_days([date], [form])[date])
    words = day.strftime("%d " * ("D" in layout) + "%b" + " %Y" * ("Y" in layout)).lstrip("0")
    mark = (re.findall(r"(?<=\w)\W(?=\w)", text) or [""])[0]
    return f'{words} (--date-format "{form.replace(" ", mark)}")'
