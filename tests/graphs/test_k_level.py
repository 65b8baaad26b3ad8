import asyncio
import re
import threading
from statistics import fmean

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from benchmarks.depths import share_named
from som_agents import make_agent, play
from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage, SurvivalAuction
from som_agents.graphs import Forecast, Forecaster, OpponentModel, direct, k_level, som
from tests.support.games import HighCard, Nim
from tests.support.models import WORDS, ScriptedModel, ThreadedModel

OPENING = {"view": GuessAverage().view("P1")}


def seat_in(prompt):
    return int(re.search(r"You are P(\d+)", prompt)[1])


class StagedModel(ScriptedModel):
    """Holds calls back until no more arrive, and notes how many waited together."""

    stages: list = []  # noqa: RUF012
    waiting: list = []  # noqa: RUF012

    async def _agenerate(self, messages, **settings):
        self.waiting.append(messages)
        await asyncio.sleep(0.2)
        if self.waiting:
            self.stages.append(len(self.waiting))
            self.waiting.clear()
        return self._generate(messages, **settings)


@pytest.mark.parametrize(("k", "stages"), [(1, [1]), (2, [4, 1]), (3, [5, 4, 1]), (4, [5, 5, 4, 1])])
def test_each_seat_and_level_is_asked_once_in_k_stages(k, stages):
    model = StagedModel()
    asyncio.run(k_level(model, k=k).ainvoke(OPENING))
    assert (model.stages, len(model.calls)) == (stages, sum(stages))


def test_rivals_are_asked_at_the_same_time_under_invoke_too():
    all_four = threading.Barrier(4, timeout=30)

    def script(prompt, schema):
        return {"answer": 1 if seat_in(prompt) == 1 else all_four.wait() + 1}

    predictions = k_level(ThreadedModel(script=script)).invoke(OPENING)["decision"]["predictions"]
    assert sorted(predictions.values()) == [1, 2, 3, 4]


def test_the_drawing_nests_the_levels():
    nodes = k_level(ScriptedModel(), k=4).get_graph(xray=True).nodes
    assert {"level-3:answer-3", "level-3:level-2:answer-2"} <= set(nodes)
    assert any(node.startswith("level-3:level-2:level-1") for node in nodes)


def test_level_one_is_direct():
    ours, baseline = ScriptedModel(), ScriptedModel()
    k_level(ours).invoke(OPENING)
    direct(baseline).invoke({"view": GuessAverage().view("P3")})
    assert baseline.prompts[0] in ours.prompts


def test_each_level_answers_the_one_below():
    model = ScriptedModel(script=lambda prompt, _: {"answer": seat_in(prompt) + (20 if "predict" in prompt else 50)})
    decision = k_level(model, k=3).invoke(OPENING)["decision"]
    assert decision["predictions"] == {"P2": 22, "P3": 23, "P4": 24, "P5": 25}
    assert "P2 22, P3 23, P4 24, P5 25" in model.prompts[-1]
    assert any(seat_in(p) == 3 and "P1 51, P2 52, P4 54, P5 55" in p for p in model.prompts)


def test_an_exact_response_costs_no_call_and_says_so():
    model = ScriptedModel(script=lambda *_: {"answer": 40})
    decision = k_level(model, respond="exact").invoke(OPENING)["decision"]
    assert (decision["action"], len(model.calls)) == (30, 4)
    assert decision["reasoning"].startswith("Computed")


def test_an_exact_response_needs_a_payoff():
    model = ScriptedModel()
    with pytest.raises(BadInput, match="needs a payoff"):
        k_level(model, respond="exact").invoke({"view": HighCard().view("P1")})
    assert model.calls == []


def test_only_the_real_seat_is_told_its_secret():
    model, game = ScriptedModel(), HighCard()
    k_level(model, k=3).invoke({"view": game.view("P1")})
    assert f"Your card is {game.cards['P1']}" in model.prompts[-1]
    assert all("You hold a secret" in prompt and "Your card" not in prompt for prompt in model.prompts[:-1])


def test_in_turns_it_predicts_the_reply_to_each_candidate():
    model = ScriptedModel(script=lambda prompt, _: {"answer": 2 if "left = 3" in prompt else 1})
    decision = k_level(model).invoke({"view": Nim().view("P1")})["decision"]
    assert "If you play 1, you predict: P2 1. If you play 2, you predict: P2 2." in model.prompts[-1]
    assert (decision["action"], decision["predictions"]) == (1, {"P2": 1})


def test_a_rival_with_no_answer_is_left_out():
    model = ScriptedModel(script=lambda prompt, _: "?" if seat_in(prompt) == 2 else None)
    assert list(k_level(model).invoke(OPENING)["decision"]["predictions"]) == ["P3", "P4", "P5"]


def test_a_lone_survivor_makes_one_call():
    game, model = SurvivalAuction(seats=2, health=1), ScriptedModel()
    game.step({"P1": 1, "P2": 0})
    assert k_level(model, k=3).invoke({"view": game.view("P1")})["decision"]["action"] is not None
    assert len(model.calls) == 1


def test_in_turns_it_can_be_asked_only_to_predict():
    model = ScriptedModel(script=lambda prompt, _: {"answer": 2 if "left = 4" in prompt else 1})
    decision = k_level(model).invoke({"view": Nim().view("P1"), "task": "predict"})["decision"]
    assert (decision["predictions"], decision["trace"]["supposed"], decision["action"]) == ({"P2": 2}, 1, None)
    waiting = k_level(model).invoke({"view": Nim().view("P2"), "task": "predict"})["decision"]
    assert waiting["predictions"] == {"P1": 1}


def test_in_turns_an_exact_response_is_refused():
    class PaidNim(Nim):
        name = "test-paid-nim"

        @classmethod
        def payoff(cls, view, action, rivals):
            return action

    model = ScriptedModel()
    with pytest.raises(BadInput, match="take turns"):
        k_level(model, respond="exact").invoke({"view": PaidNim().view("P1")})
    assert model.calls == []


class Always(Forecaster):
    def __init__(self, action):
        self.action = action

    def forecast(self, view, opponent, state):
        return None if opponent == "P5" else Forecast([self.action])


def test_a_base_gives_level_one_and_the_model_fills_its_gaps():
    model = ScriptedModel(script=lambda *_: {"answer": 10})
    decision = k_level(model, base=Always(60), respond="exact").invoke(OPENING)["decision"]
    assert decision["predictions"] == {"P2": 60, "P3": 60, "P4": 60, "P5": 10}
    assert (decision["action"], len(model.calls)) == (36, 1)


def test_a_deeper_level_answers_the_base_which_predicts_our_own_copy_too():
    model, view = ScriptedModel(), GuessAverage(seats=4).view("P1")
    decision = k_level(model, k=3, base=Always(64), respond="exact").invoke({"view": view})["decision"]
    assert (set(decision["predictions"].values()), decision["action"], model.calls) == ({48}, 36, [])


def test_where_seats_take_turns_the_base_predicts_the_reply_to_each_candidate():
    class Copies(Forecaster):
        def forecast(self, view, opponent, state):
            return Forecast([view.history[-1]["action"]]) if view.history else None

    game = Nim()
    decision = k_level(ScriptedModel(), base=Copies()).invoke({"view": game.view(game.to_move()[0])})["decision"]
    replies = decision["trace"]["levels"]["1"]
    assert len(replies) > 1 and all(reply["action"] == reply["line"][0][1] for reply in replies)


def test_som_as_the_base_learns_and_shows_its_steps():
    model = ScriptedModel()
    agent, game, memory = (
        k_level(model, base=som(model, embedder=DeterministicFakeEmbedding(size=8))),
        GuessAverage(),
        {},
    )
    for number in (40, 36, 31):
        memory = agent.invoke({"view": game.view("P1"), "memory": memory})["memory"]
        game.step(dict.fromkeys(game.players, number) | {"P1": 30})
    assert set(OpponentModel.from_memory(memory).to_networkx()) & set(WORDS)
    steps = {f"som:{step}" for step in ("reflect", "extract", "consolidate", "prune", "topological-predict")}
    assert steps <= agent.get_graph(xray=True).nodes.keys()


@pytest.mark.parametrize("agent", ["k-level:k=3,base=pcot", "k-level:k=auto,base=k-level"])
def test_a_base_is_a_spec_and_its_calls_have_names_of_their_own(agent, tmp_path, no_report):
    results = play("guess-average:rounds=2,seats=3", agent=agent, vs="random", model=ScriptedModel(), out=tmp_path)
    assert results.cells[0]["metrics"]["prediction_error"]["n"] == 1


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("k-level:base=cot", "cot makes no predictions"),
        ("k-level:base=random", "scripted player"),
        ("k-level:base=smo", "som"),
        ("k-level:k=1,base=pcot", "k of 2 or more"),
        ("k-level:base=pcot:model=openai:gpt-4o", "leave the model out"),
    ],
)
def test_a_base_that_cannot_serve_is_refused_when_it_is_built(spec, cause):
    with pytest.raises(BadInput, match=cause):
        make_agent(spec, ScriptedModel())


@pytest.mark.parametrize(("noise", "games"), [(0, 4), pytest.param(1, 25, marks=pytest.mark.slow)])
def test_auto_names_each_scripted_players_level_after_five_rounds(noise, games):
    assert fmean(share_named(seed, noise) for seed in range(games)) >= 0.9


def test_auto_follows_the_models_own_levels_with_one_rival():
    """The model plays 80 with no prediction, and 20 below any that it is given."""

    def script(prompt, schema):
        predicted = re.search(r"by the others: P\d (\d+)", prompt)
        return {"reasoning": "", "answer": int(predicted[1]) - 20 if predicted else 80}

    agent, game, memory = k_level(ScriptedModel(script=script), k="auto"), GuessAverage(seats=2), {}
    for _ in range(3):
        result = agent.invoke({"view": game.view("P1"), "memory": memory})
        memory = result["memory"]
        game.step({"P1": 5, "P2": 60})
    assert (result["decision"]["trace"]["depths"]["P2"]["level"], result["decision"]["action"]) == (2, 40)
