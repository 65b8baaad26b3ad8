"""Logs that would give a wrong or flattering number, and honest ones that look like them."""

import re

import numpy as np
import pandas as pd
import pytest

from som_agents import BadInput
from som_agents.logs.evaluation import require_unseen
from som_agents.logs.log import columns_named, read_for, read_log
from som_agents.logs.notices import collecting
from tests.support.logs import layout_of

RANDOM = np.random.default_rng(0)
BIDS = pd.DataFrame({"week": np.arange(60) // 3 + 1, "name": ["Ann", "Bob", "Cy"] * 20})
BIDS["cost"] = RANDOM.uniform(900, 1500, 60).round(2)
BIDS["bid"] = (BIDS.cost * np.tile([1.1, 1.3, 1.5], 20) + RANDOM.normal(0, 15, 60)).round(2)
REPLIES = BIDS.assign(bid=RANDOM.choice(["accept", "counter", "reject"], 60))
STICKY = BIDS.assign(bid=BIDS.bid.where((BIDS.week % 7 == 1) | (BIDS.week == 4)).groupby(BIDS.name).ffill())


def read(rows, action="bid", **options):
    with collecting() as notices:
        columns = columns_named("name", action, None, "week", **options)
        return read_log(rows, columns, kind=None, ignore=(), decimal=None), notices


def first(rows, **column):
    return pd.concat([pd.DataFrame(column, rows.index), rows], axis=1)


@pytest.mark.parametrize(
    "rows",
    [
        first(BIDS, extra=BIDS.bid),
        first(BIDS, extra=BIDS.bid.round(-1)),
        first(BIDS, extra=BIDS.bid // 100 * 100),
        first(BIDS, extra=BIDS.bid.where(BIDS.index % 3 == 0, 0)),
        first(BIDS, extra="They offered us " + BIDS.bid.astype(str)),
        first(BIDS, extra=BIDS.groupby("week").bid.transform("min")),
        first(BIDS, extra=BIDS.groupby("week").bid.transform("mean").round(2)),
        first(BIDS, extra=BIDS.groupby("week").bid.transform("sum") - BIDS.bid),
        first(STICKY, extra=STICKY.bid.round(-1)),
        first(REPLIES, extra=REPLIES.bid.str[0].str.upper()),
        BIDS.assign(extra=(1.19 * BIDS.bid).round(2)),
        BIDS.assign(extra=np.log(BIDS.bid).round(3)),
        BIDS.assign(extra=BIDS.groupby("name").bid.diff().round(2)),
        BIDS.assign(extra=(100 * BIDS.groupby("name").bid.pct_change()).round(1)),
        BIDS.assign(extra=BIDS.groupby("name").bid.shift(-1)),
        BIDS.assign(extra=BIDS.bid - BIDS.cost),
        BIDS.assign(extra=(BIDS.bid / BIDS.cost).round(3)),
        REPLIES.assign(extra=REPLIES.bid.map({"accept": 1, "counter": 2, "reject": 3})),
    ],
    ids=range(18),
)
def test_a_leak_is_left_out_unless_the_user_says_when_it_is_known(rows):
    log, (notice,) = read(rows)
    assert list(log.moves.variables) == ["cost", "week"]
    assert re.search(r"row [03] and on: extra is left out.* --after extra", notice)
    for when in ("after", "before"):
        log, notices = read(rows, **{when: ["Extra"]})
        assert ("extra" in log.moves.variables, log.columns[when], notices) == (True, ["extra"], [])


@pytest.mark.parametrize(
    "rows",
    [
        STICKY.assign(extra=STICKY.groupby("name").bid.shift()),
        STICKY.assign(extra=STICKY.week.map(STICKY.groupby("week").bid.mean().shift())),
        REPLIES.assign(extra=REPLIES.groupby("name").bid.shift()),
        first(BIDS, extra=BIDS.bid / 2),
        first(BIDS.assign(bid=BIDS.bid.round(-1)), extra=BIDS.bid),
        first(REPLIES, extra=REPLIES.bid.map({"accept": "low", "counter": "mid", "reject": "high"})),
        BIDS.assign(extra=(BIDS.bid * RANDOM.uniform(1, 1.05, 60)).round(2)),
        BIDS.assign(our_bid=BIDS.bid),
    ],
    ids=["lag", "lagged mean", "lagged choice", "exact rule", "rounded bids", "signal", "close", "matching"],
)
def test_a_cause_or_a_lag_is_no_leak(rows):
    log, notices = read(rows)
    assert (len(log.moves.variables), notices) == (3, [])


def test_a_column_that_is_known_afterwards_may_be_missing_from_rows_to_forecast():
    columns = read(BIDS, after="cost")[0].columns
    new = read_for([{"week": 21, "name": "Ann"}], columns, layout_of("cost"), actions=False)
    assert np.isnan(new.moves.variables["cost"]).all()


@pytest.mark.parametrize("mark", [0, -1, -999])
@pytest.mark.parametrize("action", ["bid", "price"])
def test_a_placeholder_is_a_gap_here_and_in_later_files(mark, action):
    rows = BIDS.assign(bid=BIDS.bid.mask(BIDS.index % 20 == 7, mark)).rename(columns={"bid": action})
    log, notices = read(rows, action)
    assert np.flatnonzero(~log.moves.acted).tolist() == [7, 27, 47]
    assert f"rows 7, 27, 47: {mark} counts as no {action}" in notices[0]
    assert not read_for(rows[7:8], log.columns, layout_of(), actions=False).moves.acted.any()


@pytest.mark.parametrize("values", [range(21), (0, 10, 20), (-1, 0, 1), range(-5, 30), (0, 1)])
def test_zero_and_minus_one_are_actions_where_others_come_near_them(values):
    assert read(BIDS.assign(bid=np.resize(values, 60)))[0].moves.acted.all()


def test_a_column_common_to_all_actors_is_taken_from_any_row():
    ours = BIDS.groupby("week").cost.transform("first")
    log, _ = read(BIDS.assign(ours=ours.where(BIDS.index % 7 > 0)))
    assert (log.columns["common"], log.moves.variables["ours"].tolist()) == (["ours", "week"], ours.tolist())


def test_products_are_not_mixed_up_when_no_episode_is_named():
    both = pd.concat([BIDS.assign(size="small"), BIDS.assign(size="large", bid=3 * BIDS.bid)]).sort_values("week")
    log, (notice,) = read(both)
    assert (log.columns["episode"], set(log.moves.episode)) == ("size", {"small", "large"})
    assert "as with --episode size" in notice


def test_a_log_of_changes_is_told_from_one_of_periods():
    changes = STICKY[STICKY.groupby("name").bid.diff() != 0].assign(week=lambda rows: rows.week + rows.index % 3 / 4)
    assert [read(rows)[0].columns["events"] for rows in (changes, STICKY, BIDS)] == [True, False, False]


def test_a_test_log_that_was_learned_from_is_refused():
    require_unseen(read(BIDS[:30])[0], read(BIDS[30:])[0])
    with pytest.raises(BadInput, match=r"rows 0, 1, 2 and 9 more: also in .* so not unseen"):
        require_unseen(read(BIDS[:30])[0], read(BIDS[18:])[0])
