import datetime as dt
import random
import re

import numpy as np
import pandas as pd
import pytest

from som_agents import BadInput, learn
from som_agents.logs.log import columns_named, read_for, read_log
from tests.support.logs import layout_of

MONTHS = [dt.datetime(2022 + month // 12, month % 12 + 1, 1) for month in range(8, 28)]
WEEKS = [dt.datetime(2023, 10, 2) + dt.timedelta(weeks=week) for week in range(24)]
GERMAN = ["Jan", "Feb", "Mär", "Apr", "Mai", "Jun", "Jul", "Aug", "Sep", "Okt", "Nov", "Dez"]
FRENCH = ["janv.", "févr.", "mars", "avr.", "mai", "juin", "juil.", "août", "sept.", "oct.", "nov.", "déc."]


def log_of(periods, name="when"):
    rows = [{name: period, "shop": "North", "price": index} for index, period in enumerate(periods)]
    return read_log(rows, columns_named("shop", "price", None, name), kind=None, ignore=(), decimal=None)


def rounds(periods, name="when"):
    return log_of(periods, name).moves.round.tolist()


def written(form, dates):
    return [form(date) if callable(form) else date.strftime(form) for date in dates]


def seconds(dates):
    return [(date - dt.datetime(1970, 1, 1)).total_seconds() for date in dates]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m", "%b-%y", "%b %y", "%b%y", "%b '%y", "%y-%b", "%B %Y", "%m/%y", "%m.%y", "%y/%m", "%m/%Y", "%Y/%m"),
        *("%Y.%m", "%m.%Y", "%m%Y", "%YM%m", "%Y年%m月", "%Y-%b", "P%m %Y"),
        lambda date: f"{date.year}.{date.month}",
        lambda date: float(f"{date:%Y.%m}"),
        lambda date: float(f"{date:%m.%Y}"),
        lambda date: f"{GERMAN[date.month - 1]} {date:%y}",
        lambda date: f"{FRENCH[date.month - 1]}-{date:%y}",
    ],
)
def test_months_are_the_same_in_any_spelling_and_any_order_of_rows(form):
    shuffled = random.Random(0).sample(MONTHS, len(MONTHS))
    for dates in (MONTHS, MONTHS[::-1], shuffled):
        assert rounds(written(form, dates), "month") == seconds(dates)


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d", "%d-%b-%y", "%b %d, %Y", "%A, %d %B %Y"),
        *("%Y%m%d", "%d%m%Y", "%m%d%Y", "%d%b%Y", "%G-W%V", "%GW%V", "Week %V, %G", "KW %V/%G", "W%V-%g", "%G-%V"),
        *("w/c %d %b %Y", "%Y年%m月%d日", "%m/%d/%Y 12:00:00 AM", "%d/%b/%Y:00:00:00 +0000", "%Y/%m/%d"),
        "%a %b %d %Y 02:00:00 GMT+0200 (Eastern European Standard Time)",
        "%a %b %d 01:00:00 CET %Y",
        lambda date: (date - dt.datetime(1899, 12, 30)).days,
        lambda date: (date - dt.datetime(1899, 12, 30)).days if date.day % 2 else f"{date:%Y-%m-%d}",
        lambda date: f"{date:%Y-%m-%d}/{date + dt.timedelta(6):%Y-%m-%d}",
        lambda date: date.date(),
    ],
)
def test_weeks_are_the_same_in_any_spelling(form):
    assert rounds(written(form, WEEKS)) == seconds(WEEKS)


@pytest.mark.parametrize(
    "periods",
    [
        ("Q4 2023", "2024Q1", "2Q24", "FY24 Q3", "Q4'24"),
        ("H2 2023", "H1 2024"),
        ("Spring 2023", "Fall 2023", "Winter 2023/24", "2024 Summer"),
        ("Fall 2023", "Winter 2024", "Spring 2024"),
        ("Fall 2023", "Winter 2023", "Spring 2024"),
        ("2024-01-16 AM", "2024-01-16 PM", "2024-01-17 AM"),
        ("2024-01-16 09h30", "16.01.2024 10.15", "2024/01/16 11", "20240116_113000", "16-Jan-2024 01.30.00 PM"),
        ("1998/99", "1999/00", "2000/01"),
        (2023.25, 2023.5, 2023.75, 2024),
        ("2023.9", "2023.10", "2023.52", "2024.1"),
        ("2023-W52", "2023 week 53", "2024 week 0", "2024-W01"),
        ("1st", "2nd", "3rd", "10th"),
        ("Week 2", "Week 10", "Week 60"),
        ("Gen 1", "Gen 49", "Gen 50", "Gen 100"),
        ("Nov-69", "Dec-69", "Jan-70"),
        ("Year 1 Q4", "Year 2 Q1"),
        ("January", "February", "March", "April"),
        ("06 Mar", "15 Mar", "02 Apr", "30 Jun"),
        ("28.02", "01.03", "09.10", "10.10"),
        ("9:30", "11 am", "1:15 PM", "14:00"),
        ("15/01/24", "02/02/24", "27/02/24", "03/05/24"),
        ("2024-01-01 12:00 GMT+0200", "2024-01-01 11:00 GMT+0000", "2024-01-01 10:00 UTC-2"),
        ("2023-11-05 01:30 EDT", "2023-11-05 01:10 EST", "2023-11-05 00:30 CST", "2023-11-04 23:00 PST"),
        ("2024-07-01 12:00 Europe/Berlin", "2024-07-01 07:00 America/New_York"),
        ("2024-01-01 09:00 IST", "2024-01-01 10:00 IST"),
    ],
)
def test_periods_are_put_in_order(periods):
    for step in (1, -1):
        found = rounds(periods[::step])[::step]
        assert found == sorted(set(found))


@pytest.mark.parametrize(
    ("periods", "message"),
    [
        (written("Week %V", WEEKS), "row 13: week is 'Week 01', which may lie in another year"),
        (sorted(written("Week %V", WEEKS)), "row 0: week is 'Week 01', which may lie in another year"),
        (written("W%V", WEEKS[::-1]), "may lie in another year"),
        ([*range(27, 53), *range(1, 27)], "row 26: week is '1', which may lie in another year"),
        (written("%d %b", WEEKS), "row 13: week is '01 Jan', which may lie in another year"),
        (written("%b %d", WEEKS), "may lie in another year"),
        (written("%m/%d", WEEKS), "may lie in another year"),
        (written("%d.%m", WEEKS), "may lie in another year"),
        (written("%B", MONTHS[11::-1]), "which may lie in another year"),
        (("P11", "P12", "P01", "P02"), "may lie in another year"),
        (("Day 29", "Day 30", "Day 1", "Day 2"), "may lie in another month"),
        (("Q3", "Q4", "Q1", "Q2"), "may lie in another year"),
        (("22:00", "23:00", "00:00", "01:00"), "may lie in another day"),
        ([float(f"{date.year}.{date.month}") for date in MONTHS], "the first period of its year or the tenth"),
        (("1.1", "1.2", "1.10"), "row 2: week is '1.10', but another row has '1.1'"),
        (("13/01/2024", "01/14/2024"), "row 1: week is '01/14/2024', but the other rows"),
        (("Dec-23", "Jan-24"), 'Dec 2023 (--date-format "%b-%y") or 23 Dec (--date-format "%b-%d")'),
        (("30 Dec 2023", "31 Dec 2023", "1 January"), "row 2: week is '1 January', but the other rows"),
        (("2024-01-01 09:00 IST", "2024-01-01 09:00 UTC"), "whose time zone is not certain"),
        (("2024-01-01 09:00", "2024-01-01 09:00+02:00"), "whose time zone is not certain"),
        (("2024-01-01", "2024-01-02", "2024-02-30"), "row 2: week is '2024-02-30', which is not a date"),
        (("Winter 2023", "Spring 2023"), "may begin its year or end it"),
        (("2024 wave A", "2023 wave B"), "follows a later year"),
        (("16 sierpnia 2024, 11:30", "16 lipca 2024, 09:30"), "which is no known date. Write it as"),
        (("Q3", "Q4", "Q1"), "may lie in another year"),
        (("3 weeks ago", "2 weeks ago"), "may count down"),
        (("T-3", "T-2", "T-1"), "may count down"),
    ],
)
def test_an_order_that_is_in_doubt_is_refused(periods, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        rounds(periods, "week")


def test_labels_with_a_year_and_months_in_a_row_count_in_their_order(caplog):
    assert rounds(["2023 wave B", "2023 wave A", "2024 wave A"]) == [1, 2, 3]
    assert rounds(written("%B", MONTHS[:12])) == [*range(1, 13)]
    assert "in the order of their first rows" in caplog.text


def test_one_sparse_episode_among_many_does_not_refuse_the_log():
    days = {"a": (1, 2, 30), "b": (3, 9, 20), "c": (5, 14, 22)}
    rows = [{"game": game, "day": day, "shop": "A", "price": day} for game in days for day in days[game]]
    log = read_log(rows, columns_named("shop", "price", "game", "day"), kind=None, ignore=(), decimal=None)
    assert log.moves.round.tolist() == [row["day"] for row in rows]


def test_the_year_may_have_a_column_of_its_own():
    rows = [{"Week": int(f"{d:%V}"), "Year": int(f"{d:%G}"), "shop": "A", "price": 1} for d in WEEKS]
    log = read_log(rows, columns_named("shop", "price", None, "Week, Year"), kind=None, ignore=(), decimal=None)
    assert log.moves.round.tolist() == seconds(WEEKS)


@pytest.mark.parametrize(
    ("form", "later", "meant"),
    [
        ("%m/%d/%Y", "04/01/2024", "2024-04-01"),
        ("%d/%m/%Y", "01/04/2024", "2024-04-01"),
        ("%Y-%m-%d", 45383, "2024-04-01"),
        ("%y-%b", "25-Jan", "2025-01-01"),
    ],
)
def test_a_later_file_is_read_as_the_first_one_was(form, later, meant):
    columns = log_of(written(form, WEEKS if "%d" in form else MONTHS)).columns
    log = read_for([{"when": later, "shop": "North"}], columns, layout_of(), actions=False)
    assert log.moves.round.tolist() == seconds([dt.datetime.fromisoformat(meant)])


def test_a_forecast_is_the_same_from_a_spreadsheets_months():
    def forecast(form):
        log = pd.DataFrame({"month": written(form, MONTHS), "shop": "North", "price": range(100, 160, 3)})
        model = learn(log, actor="shop", action="price", round="month")
        with pytest.raises(BadInput, match="has dates with a year"):
            model.forecast([{"month": "Week 3", "shop": "North"}])
        found = model.forecast([{"month": dt.date(2024, 5, 1).strftime(form), "shop": "North"}])
        return found[["forecast", "low", "high", "history"]].to_dict("records")

    assert forecast("%b-%y") == forecast("%Y-%m")
    assert forecast("%b-%y")[0]["forecast"] == 160


def dated(periods, **options):
    rows = [{"when": period, "shop": "North", "price": index} for index, period in enumerate(periods)]
    columns = columns_named("shop", "price", None, "when", **options)
    return read_log(rows, columns, kind=None, ignore=(), decimal=None)


def test_two_orders_are_both_named_and_a_format_settles_them():
    periods = ("01/02/2024", "02/01/2024 14:00")
    with pytest.raises(BadInput, match=r'row 0.*1 Feb 2024 \(--date-format "%d/%m/%Y"\) or 2 Jan 2024 .*"%m/%d/%Y"'):
        dated(periods)
    assert np.diff(dated(periods, date_format="%d/%m/%Y").moves.round) < 0
    assert np.diff(dated(periods, date_format="%m/%d/%Y").moves.round) > 0
    assert dated(["day 032 of 2024"], date_format="day %j of %Y").moves.round == seconds([dt.datetime(2024, 2, 1)])
    with pytest.raises(BadInput, match="row 1: when is '13/13/2024', which is not of the form %d/%m/%Y"):
        dated(["01/02/2024", "13/13/2024"], date_format="%d/%m/%Y")


def test_weeks_may_pass_new_year_between_episodes():
    rows = [{"week": int(f"{d:%V}"), "year": f"{d:%G}", "shop": "A", "price": 1} for d in WEEKS]
    assert len(read_log(rows, columns_named("shop", "price", "year", "week"), kind=None, ignore=(), decimal=None).moves)


@pytest.mark.parametrize("typo", ["2042-01-01", "2014-01-01"])
def test_a_row_dated_far_from_the_others_is_refused(typo):
    with pytest.raises(BadInput, match=f"row 24: when is '{typo}', which lies far from all other rows"):
        dated([*WEEKS, typo])
    assert len(dated([*WEEKS, *(week + dt.timedelta(weeks=300) for week in WEEKS[:3])]).moves) == 27


def test_times_seconds_apart_are_one_period():
    rng = random.Random(0)
    start = dt.datetime(2024, 1, 1, 23, 59, 30)
    rows = [
        {"time": str(start + dt.timedelta(day, rng.randrange(60))), "shop": shop, "price": rng.random()}
        for day in range(20)
        for shop in "ABC"
    ]
    log = read_log(rows[:-3], columns_named("shop", "price", None, "time"), kind=None, ignore=(), decimal=None)
    assert len(set(log.moves.round)) == 19
    assert log.columns["step"] == pytest.approx(86_400, abs=10)
    assert len(set(read_for(rows[-3:], log.columns, layout_of(), actions=False).moves.round)) == 1


def test_turns_taken_at_any_time_stay_apart():
    times = np.random.default_rng(0).exponential(3600, 90).cumsum().round()
    rows = [{"time": pd.Timestamp(1.7e9 + t, unit="s"), "shop": "ABC"[n % 3], "price": n} for n, t in enumerate(times)]
    log = read_log(rows, columns_named("shop", "price", None, "time"), kind=None, ignore=(), decimal=None)
    assert log.moves.round.tolist() == (1.7e9 + times).tolist()
