"""The strategist with scripted models that know the truth, or only claim to. No figure here is a model's result."""

import json
from functools import cache
from statistics import fmean

import pytest

from som_agents.games import GuessAverage
from som_agents.graphs import Forecast, Forecaster, strategist
from som_agents.planning.advice import PRIOR_ODDS, TRUSTED, graded
from tests.graphs.test_strategist import CHEAP, EMBEDDER
from tests.support.models import ScriptedModel
from tests.support.pricing import Adviser, Market, Opponent, play

OPPONENTS = range(36)
STEADY, STRIKING = 0, 8


def advised(number, believed=None, **how):
    """The mean payoff, the calls a round and the decisions."""
    adviser = Adviser(believed or opponent(number), **how)
    payoff, decisions = play(strategist(adviser.model, embedder=EMBEDDER), opponent(number), adviser)
    return payoff, len(adviser.model.calls) / len(decisions), decisions


opponent = cache(Opponent)


@cache
def code_alone():
    return fmean(play(CHEAP, opponent(number))[0] for number in OPPONENTS)


@pytest.mark.slow
def test_a_truthful_model_gives_most_of_what_obeying_it_would():
    payoffs, calls, _ = zip(*map(advised, OPPONENTS), strict=True)
    obeying = fmean(opponent(number).obeying for number in OPPONENTS)
    assert fmean(payoffs) - code_alone() >= 0.8 * (obeying - code_alone())
    assert fmean(calls) <= 1.5


@pytest.mark.slow
def test_a_confidently_wrong_model_costs_little():
    payoffs, calls, _ = zip(*(advised(n, Opponent(n, twist="25 + ({})")) for n in OPPONENTS), strict=True)
    assert fmean(payoffs) >= 0.97 * code_alone()
    assert fmean(calls) <= 1.5


@pytest.mark.parametrize("gives", [("rule",), ("forecast", "advice"), ("advice",)], ids="+".join)
def test_a_rule_or_advice_keeps_it_from_a_punishment_that_it_has_never_seen(gives):
    assert advised(STRIKING, gives=gives)[0] > 0.9 * opponent(STRIKING).obeying


def test_a_losing_number_earns_no_trust_by_matching_an_opponents():
    game = GuessAverage(seats=3)
    given = {"move": 10, "planned": 5, "after": game.view("P1").last_event, "claims": {"P2": [70], "P3": [70]}}
    events = game.step({"P1": 5, "P2": 10, "P3": 9})
    assert graded(None, game.view("P1"), events, given) < PRIOR_ODDS
    assert graded(TRUSTED, game.view("P1"), events, given | {"planned": 50}) < TRUSTED


def test_bad_advice_loses_its_weight_though_the_forecasts_are_right():
    believed = Opponent(11)
    believed.advice = lambda position: 100
    *_, decisions = advised(11, believed, gives=("forecast", "advice"))
    advice = [decision["trace"]["advice"] for decision in decisions if "advice" in decision["trace"]]
    assert advice[4]["weight"] < 0.2 and not any(each["followed"] for each in advice)


def test_calls_stop_once_the_rule_is_found_and_come_back_when_the_opponent_changes():
    changing = Opponent(STEADY, twist="{} if round < 9 else 40")
    adviser = Adviser(opponent(STEADY))
    traces = [each["trace"] for each in play(strategist(adviser.model), changing, adviser)[1]]
    assert all(trace["asked"] for trace in traces[:3]) and not any(trace["asked"] for trace in traces[6:9])
    assert traces[9]["asked"]["reflection"] == "surprised" and traces[9]["thinking"]["P2"]["thought"]
    assert traces[8]["thinking"]["P2"]["why"].startswith("The forecast's entropy is low")
    assert f"in round 9 it gave {opponent(STEADY).rule}, and the price was 40" in "".join(adviser.model.prompts)


def test_the_model_hears_why_its_rule_was_refused_and_mends_it():
    def script(prompt, schema):
        rule = "30 + 7 * round % 50" if "Did you mean 'round'" in prompt else "30 + 7 * rond % 50"
        return {"reasoning": "", "answer": {"rule": {"P2": rule}, "forecast": None, "advice": None}}

    agent, game, memory = strategist(ScriptedModel(script=script)), Market(), {}
    for _ in range(4):
        result = agent.invoke({"view": game.view("P1"), "memory": memory, "task": "predict"})
        memory = json.loads(json.dumps(result["memory"]))
        game.step({"P1": 50, "P2": 30 + 7 * game.round % 50})
    assert result["decision"]["trace"]["forecasts"]["P2"]["notes"]["model-rule"] == "price = 30 + 7 * round % 50"


def test_it_does_not_open_high_on_a_hope_and_a_users_forecaster_steers_the_plan():
    class Grudge(Forecaster):
        prior = 20

        def forecast(self, view, opponent, state):
            return Forecast([5 if any(e["player"] == "P1" and e["action"] < 80 for e in view.history) else 80])

    view = Market().view("P1")
    assert 35 < CHEAP.invoke({"view": view})["decision"]["action"] < 55
    assert strategist(llm=False, forecasters=[Grudge()]).invoke({"view": view})["decision"]["action"] == 80
