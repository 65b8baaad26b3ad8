import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from som_agents import LearnedModel, learn
from som_agents.cli.commands import app
from tests.support.data import DATA

COLUMNS = {"actor": "name", "action": "bid", "round": "week"}
MARKUPS = {"Anna Berg": 1.1, "Bob Stone": 1.3, "Carla Diaz": 1.5}


def tenders(weeks=12, seed=0):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame([{"week": week, "name": name} for week in range(1, weeks + 1) for name in MARKUPS])
    log["cost"] = rng.uniform(900, 1500, len(log)).round(2)
    return log.assign(bid=(log.cost * log.name.map(MARKUPS) + rng.normal(0, 15, len(log))).round(2))


@pytest.fixture(scope="module")
def model():
    return learn(tenders(), **COLUMNS)


def test_a_clean_log_gets_no_notice(model):
    assert model.report["notices"] == []


def test_an_action_that_never_changes_points_to_a_trait():
    log = tenders().assign(bid=lambda rows: rows.name.map({"Anna Berg": "hawk"}).fillna("dove"))
    assert "--trait bid" in learn(log, **COLUMNS).report["notices"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"cost": None}, "cost is empty"), ({"name": "Anna Burg"}, "is it 'Anna Berg'")],
)
def test_less_information_gives_a_notice_and_a_wider_interval(model, change, cause):
    row = {"week": 13, "name": "Anna Berg", "cost": 1000}
    usual, found = model.forecast([row]), model.forecast([row | change])
    assert usual.attrs["notices"] == []
    assert any(cause in notice and "row 0" in notice for notice in found.attrs["notices"])
    assert (found.high - found.low)[0] > (usual.high - usual.low)[0]


def test_no_gap_in_any_row_narrows_its_interval(model):
    for row in tenders(1, seed=3).assign(week=13, bid=None).to_dict("records"):
        found = [model.forecast([row | change]) for change in ({}, {"cost": None}, {"name": "Zed"})]
        usual, *others = ((each.high - each.low)[0] for each in found)
        assert min(others) > usual


def test_an_unknown_actors_interval_is_as_wide_as_the_actors_differ(model):
    found = model.forecast([{"week": 13, "name": name, "cost": 1000} for name in (*model.players, "Zed")])
    assert (found.high - found.low).iloc[-1] > np.ptp(found.forecast[:-1]) / 2


def test_a_label_that_is_fixed_for_an_actor_is_not_in_its_rule():
    log = pd.DataFrame({"cost": np.random.default_rng(0).uniform(900, 1300, 24), "name": ["Ann", "Bob"] * 12})
    log = log.assign(region=["north", "south"] * 12, bid=1.1 * log.cost + [40, -30] * 12)
    rules = learn(log, actor="name", action="bid").report["rules"]
    assert [rule["parents"] for rule in rules.values()] == [["cost"], ["cost"]]


def test_empty_rows_get_a_notice_and_sharpen_no_belief():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"who": np.arange(90) // 3, "turn": [1, 2, 3] * 30, "kind": np.arange(90) // 3 % 3})
    model = learn(log.assign(offer=rng.normal(20 * log.kind, 8)), actor="who", trait="kind", round="turn")
    found = model.forecast([{"who": "new", "turn": turn, "offer": None} for turn in (1, 2, 3)])
    assert "rows 0, 1, 2: offer is empty" in found.attrs["notices"][0]
    assert found.chance.nunique() == 1


def test_a_row_that_overlaps_the_log_keeps_the_history(model):
    row = {"week": 13, "name": "Bob Stone", "cost": 1000}
    found = model.forecast([tenders().iloc[-1].to_dict(), row])
    assert found.iloc[1][["forecast", "history"]].equals(model.forecast([row]).iloc[0][["forecast", "history"]])


def test_notices_show_under_json(model, tmp_path):
    model.save(tmp_path / "model.json")
    (tmp_path / "next.csv").write_text("week,name,cost\n13,Bob Stone,\n")
    result = CliRunner().invoke(app, ["forecast", str(tmp_path / "model.json"), str(tmp_path / "next.csv"), "--json"])
    assert "row 2: cost is empty" in json.loads(result.stdout)["notices"][0]


def test_one_row_for_each_actor_has_an_error_with_its_interval():
    test = learn(tenders(20).assign(name=range(60)), actor="name", action="bid").report["test"]
    assert test["error_interval"][0] < test["error"] < test["error_interval"][1]
    assert test["last_value_error"] is None


def test_intervals_are_on_each_rows_own_scale():
    rng = np.random.default_rng(0)
    log = tenders(60).assign(cost=np.exp(rng.uniform(np.log(20), np.log(20_000), 180)))
    model = learn(log.assign(bid=1.2 * log.cost * rng.lognormal(0, 0.05, 180)), **COLUMNS)
    found = model.forecast([{"week": 61, "name": name, "cost": 10**power} for power, name in enumerate(MARKUPS, 2)])
    assert ((found.high - found.low) / found.forecast).tolist() == pytest.approx([0.13] * 3, abs=0.05)
    assert model.report["notices"] == []


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_saved_model_forecasts_as_it_did_when_it_was_saved(version):
    expected = json.loads((DATA / "learned-forecasts.json").read_text(encoding="utf-8"))
    found = LearnedModel.load(DATA / f"learned-model-v{version}.json").forecast(expected["rows"])
    released = np.array(expected[f"v{version}"])
    # Format 1 did not roll its forecasts forward.
    assert found.forecast.to_numpy() == pytest.approx(released[:, 0], rel=0.03 if version == 1 else 0.005)
    assert found[["low", "high"]].to_numpy() == pytest.approx(released[:, 1:], rel=0.11)
