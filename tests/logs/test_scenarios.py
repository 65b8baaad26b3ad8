import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from som_agents import BadInput, LearnedModel, learn
from som_agents.cli.commands import app
from tests.support.data import DATA
from tests.support.logs import market, true_reaction

COLUMNS = {"actor": "shop", "action": "price", "round": "week"}
LAGS = {"Quick": [0.8], "Slow": [0, 0, 0.5], "Gradual": [0.3, 0.3], "Deaf": []}


@pytest.fixture(scope="module")
def log():
    return market(LAGS, weeks=80).assign(tax=0.2)


@pytest.fixture(scope="module")
def model(log):
    return learn(log, **COLUMNS)


def test_each_shop_reacts_by_its_own_slopes_and_lags(log, model):
    cut, found = -0.1 * log.our_price.iloc[-1], model.scenario({"Our Price": "-10%"}, periods=5)
    for shop, slopes in LAGS.items():
        assert found.actors[shop].change == pytest.approx(cut * true_reaction(slopes, 5), abs=0.07)
        assert found.actors[shop].verdict == ("reacts" if slopes else "does not react")
    table = found.to_frame()
    assert (table.scenario - table.baseline).tolist() == pytest.approx(table.change.tolist(), abs=1e-6)
    assert ((table.change_low < table.change) & (table.low < table.scenario) & (table.scenario < table.high)).all()


def test_the_report_gives_each_rule_with_its_effects_and_its_error(model):
    rule = model.report["rules"]["Slow"]
    assert set(rule["parents"]) == {"our_price", "cost", "promo"}
    effects = {(each["column"], each["periods_back"]): each["effect"] for each in rule["inputs"]}
    assert (effects["our_price", 3], effects["promo", 0]) == pytest.approx((0.5, -1.4), abs=0.08)
    assert rule["rows"] == 16 and rule["error"] < 0.13 and rule["model_error"] < 0.13
    assert "third_last_our_price" in model.to_networkx("slow")


def test_a_what_if_is_the_rules_own_value_and_flags_what_was_never_seen(model):
    usual, found = (model.explain(player="Quick", set={"cost": cost}) for cost in (6, 16))
    slope = next(each["effect"] for each in model.report["rules"]["Quick"]["inputs"] if each["column"] == "cost")
    assert found.action - usual.action == pytest.approx(10 * slope, rel=1e-3)
    assert (list(usual.outside), list(found.outside)) == ([], ["cost"])


def test_future_rows_roll_forward_and_widen(log, model):
    last = log.iloc[-1]
    rows = [{"week": week, "shop": "Slow", "our_price": 9, "cost": last.cost, "promo": False} for week in range(81, 86)]
    found = model.forecast(rows)
    assert found.forecast[4] == pytest.approx(6.5 + 0.5 * last.cost, abs=0.1)
    widths = (found.high - found.low).round(2)
    assert widths.is_monotonic_increasing and widths[4] > widths[2] > widths[0]


def test_a_reaction_after_the_last_period_is_not_called_none(model):
    found = model.scenario({"our_price": "-10%"}, periods=2).actors
    assert [found[shop].verdict for shop in ("Quick", "Slow", "Deaf")] == ["reacts", "reacts later", "does not react"]
    assert found["Slow"].change == [0, 0]


def test_a_setting_that_would_mislead_is_refused(model):
    for value in ("+2", "-2"):
        with pytest.raises(BadInput, match="could be a change or a value"):
            model.scenario({"our_price": value})
    with pytest.raises(BadInput, match="tax never varied"):
        model.explain(set={"Tax": 0.3})


def test_a_gap_widens_the_later_row_whose_rule_reads_it():
    ours, noise = np.random.default_rng(0).normal([[50], [0]], [[4], [0.1]], (2, 31))
    log = pd.DataFrame({"week": range(30), "shop": "A", "our_price": ours[1:], "price": 0.8 * ours[:-1] + noise[1:]})
    rows = [{"week": 30, "shop": "A", "our_price": None}, {"week": 31, "shop": "A", "our_price": 50}]
    found = learn(log, **COLUMNS).forecast(rows)
    assert (found.high - found.low)[1] / 2 == pytest.approx(0.8 * log.our_price.diff().abs().quantile(0.8), rel=0.5)


def test_a_miss_that_carries_over_widens_as_a_random_walk_does():
    steps = np.random.default_rng(0).normal(1, 1, (150, 2))
    log = pd.DataFrame({"week": np.arange(300) // 2, "shop": ["A", "B"] * 150, "price": 50 + steps.cumsum(0).ravel()})
    found = learn(log, **COLUMNS).forecast([{"week": week, "shop": "A"} for week in range(150, 154)])
    widths = (found.high - found.low).to_numpy()
    assert widths[3] / widths[0] == pytest.approx(2, abs=0.4)
    assert found.forecast[3] - found.forecast[0] > 1.5


def test_a_reaction_passes_from_one_actor_to_the_next():
    rng = np.random.default_rng(1)
    us = 10 + rng.normal(0, 1, 62)
    first = 0.5 * us[:-1] + 5 + rng.normal(0, 0.3, 61)
    prices = {"Us": us[2:], "First": first[1:], "Second": first[:-1] + rng.normal(0, 0.05, 60)}
    log = pd.DataFrame(prices).rename_axis("week").reset_index().melt("week", var_name="shop", value_name="price")
    found = learn(log, **COLUMNS).scenario({"us": us[-1] - 2}, periods=3).actors
    assert found["Us"].verdict == "is set"
    assert [*found["First"].change, *found["Second"].change] == pytest.approx([0, -1, -1, 0, 0, -1], abs=0.2)


def test_it_says_when_the_log_cannot_answer(model):
    found = model.scenario({"tax": "+10%"}).actors["Quick"]
    assert (found.verdict, found.cause, found.change) == ("cannot tell", "tax never varied in the log", [None] * 4)
    assert "outside what was seen" in model.scenario({"our_price": "-50%"}).notices[0]
    tied = market({"Quick": [0.8]}, weeks=40).assign(list_price=lambda rows: 1.25 * rows.our_price)
    assert "moved with list_price" in learn(tied, **COLUMNS).scenario({"our_price": 9}).actors["Quick"].cause


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"set": {"our_prize": 9}}, "our_price"),
        ({"set": {"cost": "cheap"}}, "cost is a number"),
        ({"set": {"cost": float("nan")}}, "cost is a number"),
        ({"periods": 0}, "from 1 to 52 periods"),
        ({"player": "Nobody"}, "Nobody"),
    ],
)
def test_a_bad_scenario_is_refused(model, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        model.scenario(**arguments)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_an_earlier_release_answers_scenarios(version):
    found = LearnedModel.load(DATA / f"learned-model-v{version}.json").scenario({"balance": "-10%"}).actors["Ann"]
    assert found.change[0] == pytest.approx(0.4 * -18, abs=0.3)


def test_the_command_gives_the_same_figures_as_python(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    command = ["explain", str(path), "--set", "our_price=-10%", "--periods", "4"]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert printed["actors"]["Quick"]["change"] == model.scenario({"our_price": "-10%"}).actors["Quick"].change
    assert "does not react" in CliRunner().invoke(app, command).stdout
