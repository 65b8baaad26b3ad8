import json

import pytest

from som_agents import LearnedModel, learn
from som_agents.games import Choice, Number, Text, View
from som_agents.opponents.contract import State
from som_agents.opponents.learned.forecaster import LearnedForecaster
from tests.support.data import DATA

SAMPLE = DATA / "learned-model-v1.json"
SEEN = {"balance": 250, "thirst": 2, "weather": 20}


def view_with(legal, variables=SEEN, history=()):
    players = {name: {"legal": legal, "variables": variables} for name in ("me", "Ann")}
    return View(rules="", seat="me", players=players, history=history)


def forecast_by(model, view):
    return LearnedForecaster().forecast(view, "Ann", State(memory=model.to_memory()))


def test_it_agrees_with_the_model_and_reads_it_from_either_form_of_memory():
    model, view = LearnedModel.load(SAMPLE), view_with(Number(0, 250, whole=False))
    expected = model.forecast([{"game": 9, "round": 1, "player": "Ann", **SEEN}]).iloc[0]
    released = {"som": json.loads(SAMPLE.read_text(encoding="utf-8"))}
    for memory in (model.to_memory(), released):
        found = LearnedForecaster().forecast(view, "Ann", State(memory=memory))
        assert [found.quantile(0.1), found.quantile(0.9)] == pytest.approx([expected.low, expected.high])


@pytest.mark.parametrize("legal", [Number(0, 100), Choice([10, 50, 120, 500])])
def test_it_forecasts_legal_actions_only(legal):
    found = forecast_by(LearnedModel.load(SAMPLE), view_with(legal))
    assert found.likeliest(2) in ([(100, 1)], [(120, 1)])


@pytest.mark.parametrize(
    "view", [view_with(Text()), view_with(Choice(["a", "b"])), view_with(Number(0, 9), {"last_target": 3})]
)
def test_it_has_no_opinion_on_another_game(view):
    assert forecast_by(LearnedModel.load(SAMPLE), view) is None


def test_it_has_no_opinion_without_a_model():
    assert LearnedForecaster().forecast(view_with(Number(0, 9)), "Ann", State()) is None


def test_it_answers_a_supposed_move():
    ours = "hhthttthhthtthhhttht"
    log = [{"round": round, "who": "me", "side": side} for round, side in enumerate(ours)]
    log += [{"round": round, "who": "Ann", "side": side} for round, side in enumerate(ours[:-1], 1)]
    model = learn(log, actor="who", action="side", round="round")
    for side in "ht":
        history = [{"round": 1, "player": "me", "action": side}, {"round": 1, "player": "Ann", "action": "h"}]
        found = forecast_by(model, view_with(Choice("ht"), {}, history))
        assert found.likeliest(1)[0][0] == side
