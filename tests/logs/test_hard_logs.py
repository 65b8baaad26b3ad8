import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from som_agents import BadInput, learn
from som_agents.logs.reactions import response
from som_agents.opponents.learned import members
from som_agents.opponents.learned.features import Origin, Table
from tests.support import hard_logs

SHOPS = {"actor": "shop", "action": "price", "round": "week"}
PEOPLE = {"actor": "person", "round": "round"}
CUT = {"our_price": "-10%"}


def seeds(*, quick=False):
    marked = [pytest.param(seed, marks=[] if quick and not seed else [pytest.mark.slow]) for seed in range(5)]
    return pytest.mark.parametrize("seed", marked)


def made(case, seed):
    files = case(np.random.default_rng([seed, *case.__name__.encode()]))
    return [pd.DataFrame(rows).round(2) for rows in files.values()]


def scored(case, seed, **columns):
    log, test = made(case, seed)
    return learn(log, test=test, **SHOPS | columns).report["test"]


def reacting(scenario):
    return [actor for actor, found in scenario.actors.items() if found.verdict.startswith("reacts")]


@seeds()
def test_a_rule_that_only_fitted_the_past_loses_its_weight(seed):
    test = scored(hard_logs.frozen, seed)
    assert test["error"] <= 1.5 * test["last_value_error"]


@seeds()
def test_intervals_adapt_when_the_noise_doubles(seed):
    assert 0.68 <= scored(hard_logs.drift, seed)["coverage"] <= 0.9


@seeds(quick=True)
def test_a_weekly_pattern_is_found(seed):
    assert scored(hard_logs.weekday, seed, round="date")["error"] <= 0.16


@seeds()
def test_times_that_lie_seconds_apart_are_one_period(seed):
    assert scored(hard_logs.jitter, seed, round="time")["error"] <= 0.42


@seeds(quick=True)
def test_bids_go_as_a_share_of_the_reserve(seed):
    log, test = made(hard_logs.share, seed)
    found, both = learn(log, actor="firm", action="bid", round="date").forecast(test), pd.concat([log, test])
    usual = (both.bid / both.reserve).groupby(both.firm).transform(lambda s: s.shift().rolling(10, 1).median())
    by_median = (usual.iloc[len(log) :] - test.bid / test.reserve).abs().mean()
    assert ((found.forecast - test.bid).abs() / test.reserve).mean() <= 1.1 * by_median


@seeds(quick=True)
def test_a_habit_carries_over_to_the_next_episode(seed):
    log, test = made(hard_logs.opening, seed)
    model = learn(log, action="move", episode="episode", **PEOPLE)
    assert (model.forecast(test).forecast != test.move).mean() <= 0.07
    assert model.report["types"]["partner_last"] > 0.9


@seeds()
def test_a_rivals_price_stands_until_its_next_row(seed):
    log, test = made(hard_logs.events, seed)
    misses = (learn(log, **SHOPS | {"round": "date"}).forecast(test).forecast - test.price).abs()
    assert misses[test.shop.str.startswith("S")].mean() <= 0.25


@seeds()
def test_lags_go_by_period_where_rows_are_missing(seed):
    log, later = made(hard_logs.gaps, seed)
    model = learn(log, **SHOPS)
    read = [[each["name"] for each in rule["inputs"]] for rule in model.report["rules"].values()]
    assert read.count(["last_our_price"]) >= 5
    assert (model.forecast(later.drop(columns="price")).forecast - later.price).abs().max() <= 0.5


@seeds()
def test_a_placeholder_for_no_price_is_a_gap(seed):
    *logs, later = made(hard_logs.placeholder, seed)
    for log in logs:
        model = learn(log, **SHOPS)
        assert model.report["test"]["error"] <= 0.36
        assert (model.forecast(later).forecast - later.price).abs().max() < 2


@seeds()
def test_random_walks_neither_react_nor_follow_a_placebo(seed):
    model = learn(made(hard_logs.walks, seed)[0], **SHOPS)
    placebos = [rule for rule in model.report["rules"].values() if "placebo" in rule["text"]]
    assert len(reacting(model.scenario(CUT))) + len(placebos) <= 2


@seeds()
def test_noise_under_our_price_is_no_reaction(seed):
    assert not reacting(learn(made(hard_logs.ceiling, seed)[0], **SHOPS).scenario({"our_price": "-15%"}))


@seeds()
def test_a_slow_follower_reacts_more_each_week(seed):
    for found in learn(made(hard_logs.sticky, seed)[0], **SHOPS).scenario(CUT).actors.values():
        assert found.verdict == "reacts" and found.change[3] < found.change[2] < found.change[1] < 0


@seeds()
def test_the_levels_of_products_are_no_reaction(seed):
    model = learn(made(hard_logs.products, seed)[0], episode="product", **SHOPS)
    assert reacting(model.scenario(CUT)) == ["Follower"]
    assert "our_price" not in model.report["rules"].get("Noise", {}).get("parents", [])


@seeds(quick=True)
def test_people_with_few_rows_share_a_reaction(seed):
    log = made(hard_logs.groups, seed)[0]
    model = learn(log, action="contribution", episode="group", **PEOPLE)
    found = model.scenario({"G30a": log.contribution.iloc[-4] + 5}).actors["G30b"]
    assert found.change[1] / 5 == pytest.approx(0.3, abs=0.05)


def test_at_most_one_random_walk_in_twenty_is_said_to_react():
    rng, found = np.random.default_rng(0), 0
    for _ in range(100):
        theirs, ours = (
            np.lib.stride_tricks.sliding_window_view(w, 4)[:, ::-1] for w in rng.normal(size=(2, 55)).cumsum(1)
        )
        found += response(np.hstack([theirs, ours]), np.zeros(52, dtype=int), 4)[0].any()
    assert found <= 5


def test_a_column_that_is_known_afterwards_counts_only_by_its_lags():
    rng = np.random.default_rng(0)
    sales = rng.uniform(10, 50, 41)
    log = pd.DataFrame({"week": range(40), "shop": "A", "sales": sales[1:], "price": 2 + 0.1 * sales[:-1]})
    model = learn(log, after=["sales"], **SHOPS)
    assert model.report["rules"]["A"]["text"] == "price = 0.1 * last_sales + 2"
    assert model.forecast([{"week": 40, "shop": "A"}]).forecast[0] == pytest.approx(2 + 0.1 * sales[-1])


def test_a_row_that_is_dated_ahead_is_forecast_that_far():
    log = pd.DataFrame({"week": range(40), "shop": "A", "price": np.random.default_rng(0).normal(1, 0.2, 40).cumsum()})
    model = learn(log, **SHOPS)
    near, far = (model.forecast([{"week": week, "shop": "A"}]).iloc[0] for week in (40, 49))
    assert far.forecast - near.forecast == pytest.approx(9, abs=1.5)
    with pytest.raises(BadInput, match=r"row 0.*at most 52 periods"):
        model.forecast([{"week": 400, "shop": "A"}])


@pytest.mark.parametrize("options", [1, 2, 3])
def test_stored_trees_give_what_scikit_learn_predicts(options, monkeypatch):
    kind, fits = HistGradientBoostingClassifier if options > 1 else HistGradientBoostingRegressor, []
    monkeypatch.setattr(kind, "fit", lambda self, *data, fit=kind.fit: fits.append(fit(self, *data)))
    inputs, table = np.random.default_rng(0).normal(size=(200, 2)), Table(np.zeros(200), np.zeros(200))
    target = inputs[:, :1] ** 2 if options == 1 else np.eye(options)[(2 * inputs[:, 0]).astype(int) % options]
    inputs[::7, 0] = np.nan
    for name, column in zip("ab", inputs.T, strict=True):
        table.add(name, column, Origin(name))
    member = members.fitted(
        members.Recipe("", "trees", None, "chances" if options > 1 else "difference"), table, target
    )
    expected = (fits[0].predict_proba if options > 1 else fits[0].predict)(np.nan_to_num(inputs, nan=-1e30))
    assert members.evaluated(member, table) == pytest.approx(expected.reshape(200, -1), abs=1e-3)
