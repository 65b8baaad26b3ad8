"""Wide tables, the exports of other tools, workbooks, and rows that are no actions."""

import io
import re
import struct
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from som_agents import BadInput, LearnedModel, learn
from som_agents.logs.log import columns_named, read_log
from som_agents.logs.notices import collecting

SHOPS = ["Aldo", "Brix", "Cora"]
RANDOM = np.random.default_rng(0)
LONG = pd.DataFrame(
    {
        "week": pd.date_range("2024-01-01", periods=12, freq="7D").strftime("%Y-%m-%d").repeat(3),
        "shop": SHOPS * 12,
        "our_price": RANDOM.uniform(9, 11, 12).round(2).repeat(3),
        "price": RANDOM.uniform(8, 12, 36).round(2),
    }
)
WIDE = LONG.pivot(index=["week", "our_price"], columns="shop", values="price").reset_index()


def read(source, actor="shop", action="price", round="week", episode=None, ignore=()):
    with collecting() as notices:
        log = read_log(source, columns_named(actor, action, episode, round), kind=None, ignore=ignore, decimal=None)
    return log, " ".join(notices)


def actions(log):
    rows = log.in_order()
    return list(zip(log.moves.player[rows].tolist(), log.moves.action[rows].tolist(), strict=True))


def saved(folder, text, name="log.csv"):
    (folder / name).write_text(text)
    return folder / name


EXPECTED = list(zip(LONG["shop"].str.lower(), LONG["price"], strict=True))


@pytest.mark.parametrize(
    ("header", "named"),
    [
        ("{}", {}),
        ("{}", {"round": None}),
        ("{}", {"actor": "Aldo, Brix, Cora"}),
        ("{}", {"actor": SHOPS}),
        ("price_{}", {}),
        ("{} Price", {"actor": "Aldo,Brix,Cora"}),
        ("Price ({})", {}),
    ],
)
def test_a_column_for_each_actor(header, named):
    log, _ = read(WIDE.rename(columns={shop: header.format(shop) for shop in SHOPS})[::-1], **named)
    assert actions(log) == EXPECTED
    assert list(log.spellings.values()) == SHOPS
    assert list(log.moves.variables) == ["our_price"]


def test_observations_go_with_their_actor_and_a_total_is_left_out():
    table = WIDE.assign(promo_Aldo=1, promo_Brix=0, Total=WIDE[SHOPS].sum(axis=1))
    log, notices = read(table)
    assert list(log.moves.variables) == ["our_price", "promo"]
    np.testing.assert_equal(log.moves.variables["promo"][:3], [1, 0, np.nan])
    assert "with the price of Aldo, Brix, Cora" in notices
    assert "known only afterwards: total" in notices


def test_actors_that_cannot_be_told_from_measures_must_be_listed():
    with pytest.raises(BadInput, match="list them, as in --actor"):
        read(WIDE.assign(Footfall=5000))
    assert actions(read(WIDE.assign(Footfall=5000), SHOPS)[0]) == EXPECTED
    with pytest.raises(BadInput, match="Did you mean 'shop'"):
        read(LONG, "shops", "prices")


@pytest.mark.parametrize("header", [lambda n, week: week, lambda n, _: f"Week {n}", lambda n, _: f"price{n}"])
def test_a_column_for_each_period(header):
    table = LONG.pivot(index="shop", columns="week", values="price")
    table.columns = [header(number, week) for number, week in enumerate(table.columns, 1)]
    for round in ("week", None):
        assert actions(read(table[table.columns[::-1]], round=round)[0]) == EXPECTED


def test_a_model_from_a_wide_table_forecasts_rows_of_either_shape(tmp_path):
    learn(WIDE, actor=SHOPS, action="price", round="week").save(tmp_path / "model.json")
    model, future = LearnedModel.load(tmp_path / "model.json"), {"week": "2024-03-25", "our_price": 10}
    rows = [future | {"shop": shop} for shop in SHOPS]
    expected = learn(LONG, actor="shop", action="price", round="week").forecast(rows)["forecast"].tolist()
    for rows in ([future], [future | dict.fromkeys(SHOPS)], [future | {"actor": shop} for shop in SHOPS]):
        found = model.forecast(rows)
        assert (found["actor"].tolist(), found["forecast"].tolist()) == (SHOPS, expected)


def otree(rounds=3, regroup=False):
    rows = []
    for number in range(8):
        row = {"participant.code": f"p{number}", "participant.payoff": 9, "session.code": f"s{number // 4}"}
        for round in range(1, rounds + 1):
            group = (number + round * regroup) % 4 // 2 + 1
            fields = {"player.take": 10 * number + round, "player.stock": round, "player.payoff": 1, "player.role": ""}
            fields |= {"group.id_in_subsession": group, "group.total_take": 5, "subsession.round_number": round}
            row |= {f"commons.{round}.{name}": value for name, value in fields.items()}
        rows.append(row | {"survey.1.player.age": 30, "survey.1.player.stock": 0})
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "named",
    [
        ("participant.code", "take", None, None),
        ("participant", "player.take", "round_number", "group"),
        ("player", "commons.1.player.take", "round", "group.id_in_subsession"),
        ("participant.code", "commons.take", "commons.1.subsession.round_number", None),
    ],
)
def test_otrees_export_of_all_apps(named):
    log, notices = read(otree(rounds=20), *named)
    assert sorted(actions(log)) == [(f"p{n}", 10 * n + round) for n in range(8) for round in range(1, 21)]
    assert log.moves.round.tolist() == [*range(1, 21)] * 8
    assert len(set(log.moves.episode)) == 4
    assert log.moves.variables.keys() == {"player.stock", log.columns["round"]}
    assert "afterwards: player.payoff, group.total_take" in notices


def test_otrees_strangers_share_their_session():
    assert set(read(otree(regroup=True), "participant", "take", None)[0].moves.episode) == {"s0", "s1"}


def test_an_otree_field_of_two_apps_needs_its_app():
    with pytest.raises(BadInput, match=r"give one of: commons\.stock, survey\.stock"):
        read(otree(), "participant", "stock", None)


def test_an_export_is_learned_from_and_forecast():
    model = learn(otree(rounds=6), actor="participant.code", action="take")
    found = model.forecast(otree(rounds=6))
    assert model.report["rows"] == len(found) == 48
    assert found["history"].tolist() == [*range(6)] * 8


def test_ztrees_sessions_and_treatments(tmp_path):
    lines = []
    for session, treatment, field in (("A", 1, "Gift"), ("A", 2, "Gift"), ("A", 3, "Age"), ("B", 1, "Gift")):
        for period in (1, 2):
            tables = [["globals", "Period", "NumPeriods"], ["globals", period, 2]]
            tables += [["subjects", "Period", "Subject", "Group", "Profit", "TimeOKStageOK", field]]
            tables += [["subjects", period, subject, 1, 7, "-", 10 * period + subject] for subject in (1, 2)]
            lines += ["\t".join(map(str, [session, treatment, *cells])) for cells in tables]
    path = saved(tmp_path, "\n".join(lines), "session.xls")
    log, _ = read(path, "Subject", "Gift", None)
    assert log.moves.action.tolist() == [11, 12, 21, 22] * 3
    assert (len(set(log.moves.episode)), len(set(log.moves.player))) == (3, 4)
    assert (list(log.moves.variables), list(log.table.rows[:3])) == (["period"], [4, 5, 9])
    with pytest.raises(BadInput, match=r"export of z-Tree.*--actor subject and --action profit or gift or age"):
        read(path, "Subject", "Offer", None)


def test_axelrods_own_export(tmp_path):
    text = "Interaction index,Player index,Repetition,Player name,Opponent name,Actions,Score\n"
    path = saved(tmp_path, text + "0,0,0,Tit,Bad,CDD,2\n0,1,0,Bad,Tit,DDD,7\n1,0,0,Tit,Tit,CC,6\n1,0,0,Tit,Tit,CC,6\n")
    log, _ = read(path, "Player name", "Actions", None)
    assert actions(log)[:4] == [("bad", "d"), ("tit", "c"), ("bad", "d"), ("tit", "d")]
    assert actions(log)[6:] == [("tit", "c"), ("tit (twin)", "c")] * 2
    assert list(log.moves.variables) == ["turn"]
    with pytest.raises(BadInput, match="leave out --round"):
        read(path, "Player name", "Actions", "Repetition")


def with_totals(label, how, **cells):
    weeks = (
        pd.concat([rows, rows[:1].assign(shop=label, price=how(rows["price"]), **cells)])
        for _, rows in LONG.groupby("week")
    )
    return pd.concat(weeks, ignore_index=True)


@pytest.mark.parametrize("round", ["week", None])
@pytest.mark.parametrize(
    "table",
    [
        with_totals("Total", sum),
        with_totals("TOTAL:", lambda prices: prices.mean().round(2)),
        with_totals("Average", np.mean),
        with_totals("Weekly subtotal", sum),
        with_totals("Summe", sum, week=None),
        with_totals("All shops", sum),
        with_totals(None, sum, week="Total"),
        with_totals(None, sum),
    ],
)
def test_totals_are_left_out(table, round):
    log, notices = read(table, round=round)
    assert actions(log) == EXPECTED
    assert "rows 3, 7, 11 and 9 more: left out as totals" in notices


def test_a_total_is_told_by_its_sums_and_not_by_its_name():
    assert len(read(LONG.replace("Cora", "Total"))[0].moves) == 36
    assert actions(read(with_totals("Branch", sum))[0]) == EXPECTED


@pytest.mark.parametrize("round", ["week", None])
@pytest.mark.parametrize("rows", [np.arange(36).repeat(2), [*range(36), *range(30, 36)], [0, *range(36)]])
def test_duplicates_are_left_out(rows, round):
    log, notices = read(LONG.iloc[rows].assign(id=range(len(rows))), round=round)
    assert actions(log) == EXPECTED
    assert re.search(r"as duplicates \(row (1 repeats row 0|36 repeats row 30)\)", notices)


@pytest.mark.parametrize("rows", [np.arange(36).repeat(2), [*range(36)] * 3, [*range(36), *range(24, 36)]])
def test_duplicates_are_left_out_with_no_date_too(rows):
    assert actions(read(LONG.iloc[rows][["shop", "price"]], round=None)[0]) == EXPECTED


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_are_equal_by_chance_stay(seed):
    rng = np.random.default_rng(seed)
    standing = rng.normal(10, 1, 30).round(2).repeat(rng.integers(1, 6, 30))
    for prices in (rng.choice(["up", "down"], 90), standing, rng.normal(0, 0.05, 90).cumsum().round(2)):
        log, notices = read(pd.DataFrame({"shop": "Aldo", "price": prices}), round=None)
        assert (len(log.moves), notices) == (len(prices), "")


@pytest.mark.parametrize("weeks", [LONG["week"], np.arange(36) // 3, [f"Week {n // 3 + 1}" for n in range(36)]])
def test_rows_are_put_in_order_with_no_round_named(weeks):
    table = LONG.assign(week=weeks)
    assert read(table, round=None)[1] == read(table.sort_values("shop", kind="stable"), round=None)[1] == ""
    for shuffled in (table[::-1], table.sort_values("price")):
        log, notices = read(shuffled, round=None)
        assert actions(log) == EXPECTED
        assert "week goes back, so the rows are put in its order" in notices


def test_a_mistyped_year_is_not_put_in_order():
    with pytest.raises(BadInput, match="row 4: week is '2042-01-08', which lies far"):
        read(LONG.assign(week=LONG["week"].mask(LONG.index == 4, "2042-01-08")), round=None)


def test_another_date_does_not_reorder_the_rows():
    table = LONG.drop(columns="week").assign(delivery=RANDOM.permutation(LONG["week"]))
    assert actions(read(table, round=None)[0]) == EXPECTED


def test_the_report_holds_the_notices():
    notices = learn(with_totals("Total", sum)[::-1], actor="shop", action="price").report["notices"]
    assert "left out as totals" in notices[0]
    assert "goes back" in notices[1]


def workbook(folder, change):
    book = openpyxl.Workbook()
    for row in [list(LONG), *LONG.to_numpy().tolist()]:
        book.active.append(row)
    change(book)
    book.save(folder / "log.xlsx")
    return folder / "log.xlsx"


def test_a_hidden_copy_a_stray_cell_and_merged_cells_do_no_harm(tmp_path):
    def change(book):
        copy = book.copy_worksheet(book.active)
        copy.sheet_state, copy["D2"], book.active["K900"] = "hidden", 99, "x"
        book.active.merge_cells("A2:A4")

    assert actions(read(workbook(tmp_path, change))[0]) == EXPECTED
    with pytest.raises(BadInput, match="has a log on the sheets"):
        read(workbook(tmp_path, lambda book: book.copy_worksheet(book.active)))


def test_a_small_workbook_that_would_take_gigabytes_is_refused(tmp_path):
    with pytest.raises(BadInput, match="row 1,048,576 and column XFD"):
        read(workbook(tmp_path, lambda book: book.active.cell(1_048_576, 16_384, "x")))
    cell = '<table:table-cell table:number-columns-repeated="900" office:value-type="float" office:value="1"/>'
    row = f'<table:table-row table:number-rows-repeated="900000">{cell}</table:table-row>'
    for parts, message in [
        ({"content.xml": f"<table:table>{row}</table:table>"}, "row 900,000 and column AHP"),
        (
            {"xl/sharedStrings.xml": "<si>" + "a" * 30_000, "xl/worksheets/s.xml": '<c t="s"><v>0</v></c>' * 9000},
            "bytes of text",
        ),
        ({"s.xml": " " * 40_000_000}, "unpacks to more than"),
    ]:
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in parts.items():
                archive.writestr(name, content)
        (tmp_path / "log").write_bytes(data.getvalue())
        with pytest.raises(BadInput, match=message):
            read(tmp_path / "log")


def test_a_date_far_out_of_range_names_its_cell(tmp_path):
    def change(book):
        book.active["A5"], book.active["A5"].number_format = -1e20, "yyyy-mm-dd"

    with pytest.raises(BadInput, match="cell A5 holds a date far out of range"):
        read(workbook(tmp_path, change))


def binary_workbook(path, rows):
    def record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(148, bytes(16)) + record(145)
    for number, row in rows.items():
        sheet += record(0, struct.pack("<I", number) + bytes(13))
        for column, value in enumerate(row):
            kind, body = (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
            sheet += record(kind, struct.pack("<II", column, 0) + body)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "xl/workbook.bin", record(156, bytes(8) + text("r1") + text("Log")) + record(144) + record(132)
        )
        link = '<Relationships><Relationship Id="r1" Target="worksheets/sheet1.bin"/></Relationships>'
        archive.writestr("xl/_rels/workbook.bin.rels", link)
        archive.writestr("xl/worksheets/sheet1.bin", sheet + record(146))
    return path


def test_a_binary_workbook_is_measured_and_read(tmp_path):
    rows = dict(enumerate([list(LONG), *LONG.to_numpy().tolist()]))
    assert actions(read(binary_workbook(tmp_path / "log.xlsb", rows))[0]) == EXPECTED
    with pytest.raises(BadInput, match="row 1,000,000 and column K"):
        read(binary_workbook(tmp_path / "log.xlsb", rows | {999_999: [1] * 11}))


def test_a_small_wide_table_that_would_take_gigabytes_is_refused():
    with pytest.raises(BadInput, match="too large"):
        read([{"Interaction index": 0, "Player name": "A", "Actions": "C" * 600_000}], "player", "action", None)


@pytest.mark.parametrize("name", ["all-in", "Total"])
def test_an_actor_that_is_named_like_a_total_is_learned_and_forecast(name):
    log = LONG.replace("Cora", name).assign(price=np.arange(36) // 3)
    model = learn(log, actor="shop", action="price", round="week")
    assert model.report["rows"] == 36
    assert len(model.forecast(log[-3:].assign(week="2024-03-25", price=None))) == 3
    assert len(read(log.assign(price=RANDOM.choice(["up", "down"], 36)))[0].moves) == 36


def test_other_prices_are_no_actors():
    log, _ = read(WIDE.assign(oil_price=10, wholesale_price=9))
    assert actions(log) == EXPECTED
