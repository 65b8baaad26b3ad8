import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from som_agents import BadInput, learn
from som_agents.logs import tables
from som_agents.logs.log import columns_named, read_log
from som_agents.logs.numerals import read_numeral
from tests.support.logs import COLUMNS, auction_log

CLEAN = "game,round,player,dry_days,bid\n1,1,Zoë,0,1200.5\n1,1,Bo,1,40\n1,2,Zoë,2,-3.25\n1,2,Bo,0,2000\n"
HEADER, *LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace("1200.5", "1.200,50 €").replace("-3.25", "-3,25 €").replace("2000", "2.000 €")
FRAME = pd.DataFrame([line.split(",") for line in LINES], columns=HEADER.split(",")).astype(
    {"game": int, "round": int, "dry_days": int, "bid": float}
)


def read(source, decimal=None, encoding=None, **columns):
    named = columns_named(**COLUMNS | columns)
    return read_log(source, named, kind=None, ignore=(), decimal=decimal, encoding=encoding).moves


def saved(folder, content):
    (path := folder / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(moves):
    assert moves.action.tolist() == [1200.5, 40, -3.25, 2000]
    assert moves.player.tolist() == ["zoë", "bo", "zoë", "bo"]
    assert moves.episode.tolist() == ["1"] * 4
    assert {name: column.tolist() for name, column in moves.variables.items()} == {
        "dry_days": [0, 1, 2, 0],
        "round": [1, 1, 2, 2],
    }


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        GERMAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        f'"Bids, by game"\nExported;today\n\n{CLEAN}',
        f"sep=;\n{GERMAN};;;;\n",
        CLEAN.replace(HEADER, "GAME, Round ,Player,Dry Days,BID").replace("2,Bo", "2, BO "),
        CLEAN.replace("1200.5", '"$1,200.50"').replace("-3.25", "($3.25)").replace("2000", '"2,000"'),
        "\n".join([HEADER, *LINES[:2], "", "  ", HEADER, *LINES[2:], "Total,,,3,3237.25"]),
        CLEAN.replace("\n1,2", "\n1.0,2.0"),
        FRAME.to_csv(),
        FRAME.to_json(orient="records", lines=True),
        FRAME.astype(str).to_json(orient="records", indent=1),
        f"```json\n{FRAME.to_json(orient='records')}\n```",
    ],
    ids=range(16),
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, content):
    assert_clean(read(saved(tmp_path, content)))


def test_workbooks_frames_and_dicts_read_the_same(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Notes": ["see the next sheet"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Bids", startrow=2, startcol=1, index=False)
    for source in (path, FRAME, FRAME.set_index(["game", "round"]), FRAME.convert_dtypes(), FRAME.to_dict("records")):
        assert_clean(read(source))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",40", ",about 40"), "row 3: bid is 'about 40', which is not a number"),
        (CLEAN.replace(",40", ",1e99"), "row 3: bid is '1e99', which is beyond"),
        (CLEAN.replace("-3.25", "-3,25"), "row 4: it has 6 cells, and the header has 5"),
        (CLEAN.replace(",Bo,1", ",,1"), "row 3: player has no value"),
        (CLEAN.replace("1,2,Bo", "#REF!,2,Bo"), "row 5: game has no value"),
        (CLEAN.replace(",Bo,1", ',"Bo,1'), "row 3: a cell is too long, or its quotes do not pair up"),
        (CLEAN.replace(",40", ",$40").replace("2000", "€2000"), "row 5: bid is '€2000', but another row has '$40'"),
        (CLEAN.replace("2000", "2k"), "row 5: bid is '2k', but another row has '1200.5'"),
        (CLEAN.replace("bid", "bids"), "Unknown column 'bid'. Did you mean 'bids'?"),
        (CLEAN.replace("dry_days", "Bid"), "row 1: two columns are named 'bid'"),
        ('{"game": 1}\n{"game": 2', "row 2: this is not JSON"),
        (HEADER, "has no rows below its header"),
        ("", "is empty"),
        (b"PK\x03\x04 cut short", "is damaged"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "is not a text file"),
    ],
    ids=range(15),
)
def test_a_fault_is_named_with_its_row(tmp_path, content, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(saved(tmp_path, content))


def test_a_number_with_two_readings_needs_the_decimal_mark(tmp_path):
    path = saved(tmp_path, "game;round;player;bid\n1;1;A;1.234\n1;2;A;7\n")
    with pytest.raises(BadInput, match=r"row 2: bid is '1.234', which may be 1.234 or 1234"):
        read(path)
    assert (read(path, ".").action[0], read(path, ",").action[0]) == (1.234, 1234)
    assert read(saved(tmp_path, "game;round;player;cost;bid\n1;1;A;0,5;1.234\n")).action[0] == 1234


@given(
    st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(["{}", "{} €", "USD {}"])
)
def test_an_amount_survives_every_way_of_writing_it(cents, marks, form):
    text = form.format(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert set(read_numeral(text).values.values()) == {cents / 100}


def test_empty_cells_are_named_and_the_rest_is_used(tmp_path, caplog):
    log = auction_log(4).astype({"balance": float})
    log.loc[3, "bid"] = log.loc[5, "balance"] = np.nan
    assert learn(saved(tmp_path, log.to_csv(index=False)), **COLUMNS).report["rows"] == len(log) - 1
    assert "row 5: left out, as bid is empty" in caplog.text
    assert "row 7: balance is empty" in caplog.text


@pytest.mark.parametrize("name", ["<b>Bo</b>&nbsp;", "**Bo**", "\x1b[32mBo\x1b[0m", "Bo."])
def test_an_actor_in_markup_is_pointed_out(tmp_path, caplog, name):
    read(saved(tmp_path, CLEAN))
    assert not caplog.text
    read(saved(tmp_path, CLEAN.replace("1,2,Bo", f"1,2,{name}")))
    assert f"row 5: {name!r} and 'Bo' count as two actors" in caplog.text


def test_a_mistyped_episode_is_pointed_out(caplog):
    read(FRAME.assign(game=["1-11", "1-11", "11-1", "11-1"]))
    assert not caplog.text
    read(FRAME.assign(game=["Diesel"] * 3 + ["Diesel."]))
    assert "row 3: 'Diesel.' and 'Diesel' count as two episodes" in caplog.text


def test_games_run_together_are_noticed():
    with pytest.raises(BadInput, match=r"row 8: Ann has already acted in this round, in row 0.*--episode"):
        read(auction_log(), episode=None)


def test_a_log_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", 3)
    with pytest.raises(BadInput, match="may have 3 rows"):
        read(saved(tmp_path, CLEAN))


@settings(max_examples=40)
@given(
    st.lists(st.text('1,.;"\n -e$%(x/:', max_size=6) | st.floats() | st.none() | st.booleans(), min_size=8, max_size=8)
)
def test_any_cells_are_read_or_refused(tmp_path_factory, cells):
    rows = [dict(zip(("round", "player", "seen", "bid"), cells[at : at + 4], strict=True)) for at in (0, 4)]
    as_csv = "\n".join(",".join(map(str, row)) for row in (rows[0], *(row.values() for row in rows)))
    for content in ("\n".join(map(json.dumps, rows)), as_csv):
        try:
            moves = read(saved(tmp_path_factory.getbasetemp(), content), episode=None)
        except BadInput:
            continue
        assert np.isfinite(moves.round).all()


@pytest.mark.parametrize(("name", "encoding"), [("Dvořák", "cp1250"), ("Yıldız", "cp1254"), ("Bērziņš", "cp1257")])  # noqa: RUF001
def test_a_name_in_an_old_encoding_is_never_garbled(tmp_path, name, encoding):
    path = saved(tmp_path, CLEAN.replace("Zoë", name).encode(encoding))
    assert read(path, encoding=encoding).player[0] == name.casefold()
    try:
        assert read(path).player[0] == name.casefold()
    except BadInput as error:
        assert "--encoding" in str(error)


def test_parquet_stata_and_r_files_read_the_same(tmp_path):
    pytest.importorskip("pyarrow")
    rdata = pytest.importorskip("rdata")
    frame = FRAME.astype({"player": "category"})
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_stata(tmp_path / "log.dta", write_index=False, version=118)
    rdata.write_rds(tmp_path / "log.rds", frame)
    rdata.write_rda(tmp_path / "log.RData", {"notes": pd.DataFrame({"text": [1]}), "bids": frame})
    for path in sorted(tmp_path.iterdir()):
        assert_clean(read(path))
        path.write_bytes(path.read_bytes()[:60])
        with pytest.raises(BadInput, match="is damaged"):
            read(path)
