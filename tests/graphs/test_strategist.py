import asyncio
import json
import re
from copy import deepcopy
from random import Random
from statistics import fmean

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langgraph.checkpoint.memory import InMemorySaver

from som_agents.core.errors import BadInput
from som_agents.games import Choice, GuessAverage, Number, SurvivalAuction, Undercover, View, scripted
from som_agents.graphs import OpponentModel, k_level, som, strategist
from som_agents.graphs.strategist import spending
from tests.support.data import DATA
from tests.support.games import HighCard, Nim, play_out
from tests.support.models import ScriptedModel

EMBEDDER = DeterministicFakeEmbedding(size=8)
CHEAP = strategist(llm=False)


def play(agent, game, rival, seed=0):
    """The agent's decisions as P1, and its last memory. Memory passes through JSON at every move."""
    decisions, memory = [], {}
    while movers := game.to_move():
        actions = {p: rival(game.view(p), 10 * seed + game.players.index(p)) for p in movers if p != "P1"}
        if "P1" in movers:
            result = agent.invoke({"view": game.view("P1"), "memory": memory}, context={"seed": seed})
            memory = json.loads(json.dumps(result["memory"], allow_nan=False))
            decisions.append(result["decision"])
            actions["P1"] = result["decision"]["action"]
        game.step(actions)
    return decisions, memory


def thinker(noise, seed=0):
    """A model with a first thought that no history gives away, and that takes 30% off what it predicts."""

    def script(prompt, schema):
        if "What is your number?" not in prompt:
            return None
        if predicted := re.search(r"You predict these moves by the others: (.*?)\. ", prompt):
            number = 0.7 * fmean(map(int, re.findall(r" (\d+)", predicted[1])))
        else:
            number = Random(re.search(r"Round \d+ of", prompt)[0]).randint(45, 95)
        asked = re.findall(r"Round \d+ of|You are P\d", prompt)  # Not the whole prompt, whose wording may change.
        return {"answer": round(number + Random(f"{seed}{asked}{number}").gauss(0, noise))}

    return ScriptedModel(script=script)


def of_level(model, level_at):
    agents = {k: k_level(model, k=k) for k in (1, 2, 3)}
    return lambda view, seed: agents[level_at(view)].invoke({"view": view})["decision"]["action"]


def heaviest(decision, rival):
    weights = decision["trace"]["forecasts"][rival]["weights"]
    return max(weights, key=weights.get)


@pytest.mark.parametrize("noise", [0, 2])
def test_it_finds_each_rivals_level_and_follows_a_switch(noise):
    before, then = {"P2": 1, "P3": 2, "P4": 3}, {"P2": 3, "P3": 1, "P4": 2}
    rival = of_level(thinker(noise, seed=1), lambda view: (before if view.round < 6 else then)[view.seat])
    decisions, _ = play(strategist(thinker(noise), som=False), GuessAverage(seats=4, rounds=9), rival)
    for decision, levels in ((decisions[4], before), (decisions[8], then)):
        assert {p: heaviest(decision, p) for p in levels} == {p: f"level-{k}" for p, k in levels.items()}


def test_a_lone_rival_is_forecast_at_every_level():
    decision = strategist(thinker(0), som=False).invoke({"view": GuessAverage(seats=2).view("P1")})["decision"]
    points = decision["trace"]["forecasts"]["P2"]["points"]
    assert points["level-1"] > points["level-2"] > points["level-3"]


def test_it_pays_at_first_when_surprised_and_now_and_then():
    def rival(view, seed):
        return 17 if view.round < 6 else 71

    decisions, _ = play(strategist(thinker(0), som=False, refresh=6), GuessAverage(seats=3, rounds=16), rival)
    asked = {index + 1: d["trace"]["asked"]["k-level"] for index, d in enumerate(decisions) if d["trace"]["asked"]}
    assert asked == {1: "opening", 2: "opening", 7: "surprised", 10: "unsure", 16: "refresh"}


def test_against_noise_it_makes_under_half_of_soms_calls():
    ours, theirs = ScriptedModel(), ScriptedModel()
    decisions, memory = play(strategist(ours, embedder=EMBEDDER), GuessAverage(), scripted.random_move)
    play(som(theirs, embedder=EMBEDDER), GuessAverage(), scripted.random_move)
    assert len(ours.calls) <= len(theirs.calls) / 2
    assert "unsure" in {reason for decision in decisions for reason in decision["trace"]["asked"].values()}
    assert OpponentModel.from_memory(memory).data["graph"]["hidden"]


def test_levels_share_their_calls_and_a_forecast_is_not_paid_for_twice():
    model, view = ScriptedModel(), GuessAverage().view("P1")
    agent = strategist(model, som=False)
    first = agent.invoke({"view": view, "task": "predict"})
    second = agent.invoke({"view": view, "memory": first["memory"]})
    assert (first["decision"]["action"], len(model.calls)) == (None, 14)
    assert second["decision"]["trace"]["forecasts"] == first["decision"]["trace"]["forecasts"]


@pytest.mark.parametrize("game", [Undercover(), Nim(), HighCard()], ids=["text", "turns", "choices"])
def test_without_a_payoff_the_model_gets_the_forecast_and_every_step_has_its_own_name(game):
    class Journal:
        async def reply(self, step, request, send):
            steps.append(step)
            return await send()

    model, steps = ScriptedModel(), []
    view = play_out(game, steps=len(game.players) if game.view("P1").turn_based else 1).view("P1")
    agent = strategist(model, embedder=EMBEDDER)
    decision = asyncio.run(agent.ainvoke({"view": view}, context={"journal": Journal()}))["decision"]
    assert view.legal.allows(decision["action"])
    assert "You forecast these moves by the others: P2 " in model.prompts[-1]
    assert {"level-1", "level-2", "level-3", "som"} <= set(decision["trace"]["forecasts"]["P2"]["weights"])
    assert len(set(steps)) == len(steps) == len(model.calls)


def test_advisers_that_never_answer_cost_no_move():
    agent = strategist(ScriptedModel(script=lambda *_: "?"), embedder=EMBEDDER)
    decisions, _ = play(agent, GuessAverage(seats=2, rounds=3), scripted.level0_fix())
    assert decisions[-1]["predictions"] == {"P2": 40}


def test_the_drawing_nests_both_advisers():
    nodes = set(strategist(ScriptedModel()).get_graph(xray=True).nodes)
    assert {"score", "forecast", "respond", "consult:ask-som:som:reflect"} <= nodes
    assert "consult:ask-k-level:k-level:level-3:answer-3" in nodes


def test_a_thread_keeps_its_memory_and_no_stale_advice():
    agent, game = strategist(ScriptedModel(), som=False).copy({"checkpointer": InMemorySaver()}), GuessAverage(seats=2)
    for _ in range(4):
        decision = agent.invoke({"view": game.view("P1")}, {"configurable": {"thread_id": "t"}})["decision"]
        game.step({"P1": decision["action"], "P2": 63})
    assert (decision["predictions"], decision["trace"]["advisers"]) == ({"P2": 63}, {})
    assert "level-1" not in decision["trace"]["forecasts"]["P2"]["weights"]


@pytest.mark.parametrize(
    "rival", [scripted.level0_fix(start=71), scripted.monotrend_fix(start=90, step=7), scripted.lastbids_fix(start=85)]
)
def test_with_no_model_it_beats_simple_rivals(rival):
    game = GuessAverage(ratio=0.7, rounds=7)
    decisions, _ = play(CHEAP, game, rival)
    assert all("P1" in winners for winners in game.winners[2:])
    assert decisions[-1]["reasoning"].startswith("Computed, not reasoned by a model")


@pytest.mark.heavy
def test_with_no_model_it_outlasts_random_bidders_and_saves():
    games = [SurvivalAuction() for _ in range(2)]
    for seed, game in enumerate(games):
        play(CHEAP, game, scripted.random_move, seed)
    assert [game.metrics("P1")["survival_round"] for game in games] == [10] * 2
    assert fmean(game.metrics("P1")["balance"] for game in games) > 100


@pytest.mark.heavy
@pytest.mark.parametrize("own_name", [None, "guess-average", "test-undercut"])
def test_a_huge_range_and_a_subclass_with_its_own_payoff(own_name):
    class Undercut(GuessAverage):
        if own_name:
            name = own_name

        @classmethod
        def payoff(cls, view, action, rivals):
            return action * (action < min(rivals.values()))

    decisions, _ = play(CHEAP, Undercut(seats=2, rounds=4, high=1_000_000), lambda *_: 120)
    assert decisions[-1]["action"] == 119
    assert play(CHEAP, GuessAverage(seats=2, rounds=4), lambda *_: 90)[0][-1]["action"] < 89


def test_with_no_model_and_no_payoff_it_forecasts_but_cannot_move():
    history = [{"round": r, "player": "them", "action": "ab"[r % 2]} for r in range(1, 21)]
    players = {"me": {"legal": Number(0, 9)}, "them": {"legal": Choice(["a", "b"])}}
    view = View(rules="", seat="me", players=players, history=history)
    assert CHEAP.invoke({"view": view, "task": "predict"})["decision"]["predictions"] == {"them": "b"}
    with pytest.raises(BadInput, match="needs a payoff"):
        CHEAP.invoke({"view": view})
    with pytest.raises(BadInput, match="llm=False"):
        strategist()


def test_it_remembers_an_opening_and_leaves_the_given_memory_alone():
    memory = {}
    for episode in range(3):
        game = GuessAverage(seats=2, rounds=1).new(episode=episode)
        kept, given = deepcopy(memory), memory
        result = CHEAP.invoke({"view": game.view("P1"), "memory": memory})
        game.step({"P1": 1, "P2": 93})
        memory = CHEAP.invoke({"view": game.view("P1"), "memory": result["memory"]})["memory"]
        assert given == kept
    assert result["decision"]["predictions"] == {"P2": 93}


def test_memory_of_the_first_format_still_works_and_a_later_one_is_refused():
    sample = json.loads((DATA / "strategist_memory_1.json").read_text(encoding="utf-8"))
    predictions = CHEAP.invoke({**sample, "task": "predict"})["decision"]["predictions"]
    assert predictions == {"shop": pytest.approx(75, abs=1), "bank": "no"}
    sample["memory"]["strategist"]["version"] = 3
    with pytest.raises(BadInput, match="format 3"):
        CHEAP.invoke({**sample, "task": "predict"})


def test_memory_of_the_second_format_keeps_its_rule_and_its_record():
    sample = json.loads((DATA / "strategist_memory_2.json").read_text(encoding="utf-8"))
    forecast = CHEAP.invoke({**sample, "task": "predict"})["decision"]["trace"]["forecasts"]["P2"]
    assert (forecast["median"], forecast["weights"]["rule"]) == (45, 0.878)
    assert forecast["notes"]["rule"] == "number = 0.5 * our_last_number + 10"


def test_advisers_that_are_always_ahead_keep_to_the_allowance():
    account, asked = spending.opened(), []
    for _ in range(12):
        account, reasons = spending.plan(
            account, {}, {"k-level": {"P2": 20}, "som": {"P2": 50}}, {"k-level": 2, "som": 4}, refresh=100
        )
        asked.append(list(reasons))
    assert sum(2 if name == "som" else 1 for names in asked[2:] for name in names) <= 10
    assert sum("som" in names for names in asked[2:]) >= 3


@pytest.mark.parametrize(("odds", "looks"), [(2, 5), (20, 10)])
def test_only_a_clear_lead_earns_a_look_at_every_decision(odds, looks):
    account, asked = spending.opened(), []
    for _ in range(12):
        account, reasons = spending.plan(account, {}, {"k-level": {"P2": odds}}, {"k-level": 2, "som": 4}, refresh=100)
        asked.append(bool(reasons))
    assert sum(asked[2:]) == looks
