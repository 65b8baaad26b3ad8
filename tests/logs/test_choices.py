import numpy as np
import pandas as pd
import pytest

from som_agents import backtest, learn
from som_agents.opponents.learned.equation import moves_for
from som_agents.opponents.learned.history import Lookback
from som_agents.opponents.learned.running_patterns import pattern_inputs
from tests.support.logs import COLUMNS, people_playing

pytestmark = pytest.mark.heavy

OPTIONS = ["rock", "paper", "scissors"]


@pytest.fixture(scope="module")
def model():
    return learn(people_playing(10, 50), **COLUMNS)


def test_it_predicts_new_people_at_least_as_well_as_the_untrained_strategist(model):
    new = people_playing(8, 50, seed=1).assign(game=lambda rows: rows.game + 100)
    cells = backtest(new, "strategist:llm=false", **COLUMNS).cells
    strategist = next(cell for cell in cells if "strategist" in cell["agent"])["metrics"]["prediction_error"]["mean"]
    assert (model.forecast(new).forecast != new.bid).mean() < strategist


def test_it_reads_a_kind_of_player_that_it_has_not_seen(model):
    cycle = [OPTIONS[index] for index in (0, 0, 1, 2, 2, 1, 0)] * 10
    log = pd.DataFrame({"game": 99, "round": range(70), "player": "new", "bid": cycle})
    assert (model.forecast(log).forecast == log.bid)[35:].mean() > 0.9


def test_no_pattern_reads_its_own_round_or_a_later_one():
    layout = {"numbers": [], "labels": {}, "players": [], "options": OPTIONS, "rounds": True}
    log, rng = people_playing(2, 12), np.random.default_rng(0)
    changed = log.assign(bid=log.bid.where(log["round"] < 7, rng.choice(OPTIONS, len(log))))

    def inputs(table):
        rows = [
            {"episode": g, "round": r, "player": p, "action": a, "variables": {}} for g, r, p, a in table.to_numpy()
        ]
        found = pattern_inputs(Lookback(moves_for(layout, rows)), np.arange(len(rows)), layout)
        return np.stack([values for _, _, values in found], axis=1)

    same = np.isclose(inputs(log), inputs(changed), atol=1e-6).all(axis=(1, 2))
    assert same[log["round"] <= 7].all() and not same[log["round"] > 8].any()


def test_chances_fade_as_choices_roll_forward(model):
    log = pd.DataFrame({"game": 99, "round": range(48), "player": "new", "bid": OPTIONS * 14 + [None] * 6})
    found = model.forecast(log)[42:]
    assert found.forecast.tolist()[:3] == OPTIONS
    assert found.chance.iloc[-1] < found.chance.iloc[0]
