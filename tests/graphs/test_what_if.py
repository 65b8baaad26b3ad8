"""What-ifs and profiles outside negotiations, and as tools."""

import asyncio
import json

import pytest
from langgraph.store.memory import InMemoryStore

from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage, Number, View
from som_agents.graphs import Consultant, Forecast, Forecaster, direct, strategist
from tests.support.models import ScriptedModel
from tests.support.purchasing import buyer, offer, view


class Undercuts(Forecaster):
    def forecast(self, view, opponent, state):
        ours = [event["action"] for event in view.history if event["player"] == view.seat]
        return Forecast([ours[-1] - 7], note="our price less 7") if ours else None


def price_war():
    prices = [(90, 83), (60, 53), (75, 68), (40, 33), (95, 88)]
    history = [
        {"round": round, "player": player, "action": price}
        for round, pair in enumerate(prices, 1)
        for player, price in zip(("us", "brix"), pair, strict=True)
    ]
    players = {name: {"legal": Number(1, 100, name="price")} for name in ("us", "brix")}
    return View(rules="Two shops set prices in turn.", seat="us", players=players, history=history, to_move=["us"])


def test_without_a_payoff_a_what_if_gives_the_replies_alone():
    consultant = Consultant(strategist(llm=False, forecasters=[Undercuts()]), store=InMemoryStore())
    outlooks = consultant.what_if(price_war(), [50, 80])
    assert [(each["value"], each["replies"]["brix"][0]["action"]) for each in outlooks] == [(None, 43), (None, 73)]
    assert consultant.recall("brix") == {}
    assert asyncio.run(consultant.awhat_if(price_war(), [50, 80])) == outlooks


def test_with_a_payoff_each_move_has_a_value():
    game, consultant = GuessAverage(seats=2), Consultant(strategist(llm=False), remember=False)
    for _ in range(4):
        game.step({"P1": 60, "P2": 40})
    below, above = consultant.what_if(game.view("P1"), [35, 90])
    assert below["value"] > above["value"]
    assert below["replies"]["P2"][0]["action"] == 40


def test_a_profile_names_the_leading_forecasters_and_their_notes():
    consultant = Consultant(strategist(llm=False, forecasters=[Undercuts()]), store=InMemoryStore())
    assert consultant.profile("brix") == {"opponent": "brix", "known": False, "forecasters": []}
    consultant.consult(price_war(), "learn")
    leaders = {each["name"]: each for each in asyncio.run(consultant.aprofile("brix"))["forecasters"]}
    assert leaders["undercuts"]["note"] == "our price less 7"
    assert leaders["undercuts"]["weight"] > 0.2


def test_another_agent_is_told_that_these_need_the_strategist():
    consultant = Consultant(direct(ScriptedModel()), store=InMemoryStore())
    consultant.consult(price_war())
    with pytest.raises(BadInput, match="Only the strategist"):
        consultant.what_if(price_war(), [50])
    with pytest.raises(BadInput, match="strategist's memory"):
        consultant.profile("brix")


def test_both_are_tools():
    def order_view(order: str, rounds: int = 4):
        return view([offer(200, 2), offer(400, 30)], episode=order, rounds=rounds)

    consultant = buyer()
    what_if, profile = consultant.what_if_tool(order_view), consultant.profile_tool(["acme"])
    assert (set(what_if.args), set(profile.args)) == ({"order", "rounds", "moves"}, {"opponent"})
    asked = {"order": "7", "moves": [offer(200, 2), offer(340, 30)]}
    mean, generous = json.loads(what_if.invoke(asked))
    assert mean["acceptance"] < generous["acceptance"]
    assert json.loads(asyncio.run(what_if.ainvoke(asked))) == [mean, generous]
    assert '"price" must be' in json.loads(what_if.invoke({"order": "7", "moves": [offer(1, 2)]}))["error"]
    consultant.consult(order_view("7"))
    assert json.loads(profile.invoke({"opponent": "acme"})) == consultant.profile("acme")
