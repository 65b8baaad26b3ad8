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
from som_agents.games import Choice, GuessAverage, Matrix, Number, SurvivalAuction, Undercover, View, scripted
from som_agents.graphs import OpponentModel, direct, k_level, som, strategist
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
def test_it_goes_deeper_when_reflection_fails_and_finds_each_rivals_level(noise):
    before, then = {"P2": 1, "P3": 2, "P4": 3}, {"P2": 3, "P3": 1, "P4": 2}
    rival = of_level(thinker(noise, seed=1), lambda view: (before if view.round < 7 else then)[view.seat])
    decisions, _ = play(strategist(thinker(noise), som=False), GuessAverage(seats=4, rounds=10), rival)
    assert list(decisions[0]["trace"]["asked"]) == ["reflection"]
    for decision, levels in ((decisions[5], before), (decisions[9], then)):
        assert {p: heaviest(decision, p) for p in levels} == {p: f"level-{k}" for p, k in levels.items()}


def test_the_reasoning_has_the_traces_interval_and_names_the_advisers_that_had_no_say():
    rival = of_level(thinker(0, seed=1), lambda view: 2)
    decisions, _ = play(strategist(thinker(0), som=False), GuessAverage(seats=4, rounds=6), rival)
    for decision in decisions:
        forecast = decision["trace"]["forecasts"]["P2"]
        interval = " (80% from {low} to {high})" * (forecast["low"] < forecast["high"])
        traced = ("P2 {median}" + interval).format(**forecast)
        assert traced in decision["reasoning"]
    assert any(re.search("gives no say to .*k-level", decision["reasoning"]) for decision in decisions)
    assert "no say" not in decisions[0]["reasoning"]


def test_a_lone_rival_is_forecast_at_every_level():
    agent = strategist(thinker(0), reflect=False, som=False)
    game, memory, rng, asked = GuessAverage(seats=2), {}, Random(0), []
    while game.to_move():
        result = agent.invoke({"view": game.view("P1"), "memory": memory, "task": "predict"})
        memory, trace = result["memory"], result["decision"]["trace"]
        asked += [trace["advisers"]["k-level"]["levels"]] if "k-level" in trace["asked"] else []
        game.step({"P1": 30, "P2": rng.randint(1, 100)})
    first, second, third = ({p["seat"]: p["action"] for p in asked[0][level]}["P2"] for level in "123")
    assert first > second > third


@pytest.mark.slow
def test_against_noise_every_adviser_is_tried_ever_more_rarely():
    # Random samples would be a true forecast of these opponents, so the table is continued with the top of the range.
    model = ScriptedModel(script=lambda prompt, schema: {"answer": 10_000} if "missing value" in prompt else None)
    agent, memory, calls, asked = strategist(model, embedder=EMBEDDER), {}, [], set()
    game = GuessAverage(seats=3, rounds=40, high=10_000)
    while game.to_move():
        result = agent.invoke({"view": game.view("P1"), "memory": memory, "task": "predict"}, context={"seed": 0})
        memory, asked = result["memory"], asked | set(result["decision"]["trace"]["asked"])
        calls.append(len(model.calls))
        game.step({player: Random(f"{player}{game.round}").randint(1, 10_000) for player in game.players})
    assert asked == {"reflection", "next-token", "k-level", "som"}
    assert calls[19] <= 1.5 * 2 * 20 and calls[39] - calls[19] < calls[19]
    assert OpponentModel.from_memory(memory)


def test_a_forecast_is_not_paid_for_twice():
    model, view = ScriptedModel(), GuessAverage().view("P1")
    agent = strategist(model)
    first = agent.invoke({"view": view, "task": "predict"})
    second = agent.invoke({"view": view, "memory": first["memory"]})
    assert (first["decision"]["action"], len(model.calls)) == (None, 1)
    assert second["decision"]["trace"]["forecasts"] == first["decision"]["trace"]["forecasts"]


def test_it_does_not_think_where_no_forecast_could_change_its_move():
    model = ScriptedModel()
    decision = strategist(model).invoke({"view": Matrix(rounds=1).view("P1")})["decision"]
    assert (decision["action"], model.calls) == ("D", [])
    assert decision["trace"]["thinking"]["P2"]["why"] == "A better forecast would not change our move."


@pytest.mark.parametrize("game", [Undercover(), Nim(), HighCard()], ids=["text", "turns", "choices"])
def test_without_a_payoff_the_model_gets_the_forecast_and_every_step_has_its_own_name(game):
    class Journal:
        async def reply(self, step, request, send):
            steps.append(step)
            return await send()

    model, steps = ScriptedModel(), []
    view = play_out(game, steps=len(game.players) if game.view("P1").turn_based else 1).view("P1")
    own = [k_level(model), som(model, embedder=EMBEDDER)]
    agent = strategist(model, levels=0, som=False, forecasters=own)
    decision = asyncio.run(agent.ainvoke({"view": view}, context={"journal": Journal()}))["decision"]
    assert view.legal.allows(decision["action"])
    assert "You forecast these moves by the others: P2 " in model.prompts[-1]
    assert set(decision["trace"]["advisers"]) == {"reflection", "k-level", "som"}
    assert len(set(steps)) == len(steps) == len(model.calls)


def test_advisers_that_never_answer_cost_no_move():
    agent = strategist(ScriptedModel(script=lambda *_: "?"), embedder=EMBEDDER)
    decisions, _ = play(agent, GuessAverage(seats=3, rounds=3), scripted.level0_fix())
    assert decisions[-1]["predictions"] == {"P2": 40, "P3": 40}


def test_the_drawing_shows_its_steps_and_the_agents_within():
    assert list(CHEAP.get_graph().nodes)[2:-1] == ["weigh", "forecast", "plan", "act"]
    drawing = strategist(ScriptedModel()).get_graph(xray=True)
    assert {"think:ask-reflection", "think:ask-som:reflect", "revise"} <= set(drawing.nodes)
    assert any(node.startswith("think:ask-k-level:level-3") for node in drawing.nodes)
    assert ("forecast", "plan") in {edge[:2] for edge in drawing.edges}


def test_a_thread_keeps_its_memory_and_no_stale_advice():
    agent, game = strategist(ScriptedModel()).copy({"checkpointer": InMemorySaver()}), GuessAverage(seats=3)
    for _ in range(5):
        decision = agent.invoke({"view": game.view("P1")}, {"configurable": {"thread_id": "t"}})["decision"]
        game.step({"P1": decision["action"], "P2": 63, "P3": 63})
    assert (decision["predictions"], decision["trace"]["advisers"]) == ({"P2": 63, "P3": 63}, {})
    assert "reflection" not in decision["trace"]["forecasts"]["P2"]["weights"] and "advice" not in decision["trace"]


@pytest.mark.parametrize(
    "rival", [scripted.level0_fix(start=71), scripted.monotrend_fix(start=90, step=7), scripted.lastbids_fix(start=85)]
)
def test_with_no_model_it_beats_simple_rivals(rival):
    game = GuessAverage(ratio=0.7, rounds=7)
    decisions, _ = play(CHEAP, game, rival)
    assert all("P1" in winners for winners in game.winners[2:])
    assert decisions[-1]["reasoning"].startswith("Computed, not reasoned by a model")


@pytest.mark.slow
def test_with_no_model_it_outlasts_random_bidders_and_saves():
    games = [SurvivalAuction() for _ in range(2)]
    for seed, game in enumerate(games):
        play(CHEAP, game, scripted.random_move, seed)
    assert [game.metrics("P1")["survival_round"] for game in games] == [10] * 2
    assert fmean(game.metrics("P1")["balance"] for game in games) > 100


@pytest.mark.parametrize("own_name", [None, pytest.param("guess-average", marks=pytest.mark.slow)])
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
    with pytest.raises(BadInput, match="direct makes no predictions"):
        strategist(llm=False, forecasters=[direct(ScriptedModel())])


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
    sample["memory"]["strategist"]["version"] = 4
    with pytest.raises(BadInput, match="format 4"):
        CHEAP.invoke({**sample, "task": "predict"})


def test_memory_of_the_third_format_keeps_the_models_rule_and_its_state():
    sample = json.loads((DATA / "strategist_memory_3.json").read_text(encoding="utf-8"))
    model = ScriptedModel(script=lambda *_: "?")
    forecast = strategist(model, som=False).invoke({**sample, "task": "predict"})["decision"]["trace"]["forecasts"][
        "P2"
    ]
    assert forecast["points"]["model-rule"] == 7 and "strikes" in forecast["notes"]["model-rule"]


def test_memory_of_the_second_format_keeps_its_rule_and_its_record():
    sample = json.loads((DATA / "strategist_memory_2.json").read_text(encoding="utf-8"))
    forecast = CHEAP.invoke({**sample, "task": "predict"})["decision"]["trace"]["forecasts"]["P2"]
    assert (forecast["median"], forecast["weights"]["rule"]) == (45, 0.878)
    assert forecast["notes"]["rule"] == "number = 0.5 * our_last_number + 10"
