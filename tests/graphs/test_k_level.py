import asyncio
import re
import threading

import pytest

from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage, SurvivalAuction
from som_agents.graphs import direct, k_level
from tests.support.games import HighCard, Nim
from tests.support.models import ScriptedModel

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

    predictions = k_level(ScriptedModel(script=script)).invoke(OPENING)["decision"]["predictions"]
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
