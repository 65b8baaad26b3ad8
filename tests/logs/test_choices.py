import numpy as np
import pandas as pd
import pytest

from som_agents import backtest, learn
from tests.support.logs import COLUMNS, people_playing

OPTIONS = ["rock", "paper", "scissors"]


@pytest.fixture(scope="module")
def model():
    return learn(people_playing(10, 50), **COLUMNS)


@pytest.mark.slow
def test_it_predicts_new_people_at_least_as_well_as_the_untrained_strategist(model):
    new = people_playing(8, 50, seed=1).assign(game=lambda rows: rows.game + 100)
    cells = backtest(new, "strategist:llm=false", **COLUMNS).cells
    strategist = next(cell for cell in cells if "strategist" in cell["agent"])["metrics"]["prediction_error"]["mean"]
    assert (model.forecast(new).forecast != new.bid).mean() < strategist


def test_it_reads_a_kind_of_player_that_it_has_not_seen(model):
    cycle = [OPTIONS[index] for index in (0, 0, 1, 2, 2, 1, 0)] * 10
    log = pd.DataFrame({"game": 99, "round": range(70), "player": "new", "bid": cycle})
    assert (model.forecast(log).forecast == log.bid)[35:].mean() > 0.9


def test_no_chance_reads_its_own_round_or_a_later_one(model):
    log = people_playing(1, 12, seed=2).assign(game=99)
    changed = log.assign(bid=log.bid.where(log["round"] < 7, np.random.default_rng(0).choice(OPTIONS, len(log))))
    before, after = (model.forecast(rows).filter(like="chance of") for rows in (log, changed))
    same = (before == after).all(axis=1)
    assert same[log["round"] <= 7].all() and not same[log["round"] > 8].any()
    assert before.sum(axis=1).tolist() == pytest.approx([1] * len(log), abs=1e-3)
    assert 0.5 < model.report["test"]["log_loss"] < np.log(3)


@pytest.mark.slow
def test_chances_fade_as_choices_roll_forward(model):
    log = pd.DataFrame({"game": 99, "round": range(48), "player": "new", "bid": OPTIONS * 14 + [None] * 6})
    found = model.forecast(log)[42:]
    assert found.forecast.tolist()[:3] == OPTIONS
    assert found.chance.iloc[-1] < found.chance.iloc[0]
