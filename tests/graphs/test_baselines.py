from itertools import count

from som_agents.games import GuessAverage
from som_agents.graphs import mixed, pcot, persona, reflexion, self_refine, tot
from tests.support.games import play_out
from tests.support.models import ScriptedModel, replying

OPENING = {"view": GuessAverage(seats=3).view("P1")}


def test_persona_takes_a_role():
    model = ScriptedModel()
    persona(model, role="You are a pirate.").invoke(OPENING)
    assert "You are a pirate." in model.prompts[0]


def test_pcot_predicts_and_moves_in_one_call():
    model = replying({"predictions": {"P2": 30, "P3": 40}, "reasoning": "So lower.", "answer": 25})
    decision = pcot(model).invoke(OPENING)["decision"]
    assert (decision["predictions"], decision["action"], len(model.calls)) == ({"P2": 30, "P3": 40}, 25, 1)


def test_reflexion_plays_by_its_latest_lessons_and_learns_each_round_once():
    numbers = count(1)
    model = ScriptedModel(script=lambda prompt, _: f"lesson {next(numbers)}" if "Look back" in prompt else None)
    agent, game, memory = reflexion(model, lessons=2), GuessAverage(), {}
    for _ in range(3):
        view = play_out(game, steps=1).view("P1")
        memory = agent.invoke({"view": view, "memory": memory, "task": "learn"})["memory"]
        memory = agent.invoke({"view": view, "memory": memory})["memory"]
    assert (memory["lessons"], len(model.calls)) == (["lesson 2", "lesson 3"], 6)
    assert "- lesson 2\n- lesson 3" in model.prompts[-1]


def test_self_refine_revises_after_feedback():
    model = replying({"answer": 50}, "Too high.", {"answer": 30}, "Still high.", {"answer": 20})
    decision = self_refine(model, revisions=2).invoke(OPENING)["decision"]
    assert decision["action"] == 20
    assert "draft number is 30. Feedback on it: Still high." in model.prompts[-1]


def test_tot_searches_on_from_the_best_thought_and_plays_the_best_move():
    thoughts = iter(["go high", "go low", "go mad"])

    def script(prompt, schema):
        if "one next step" in prompt:
            return next(thoughts)
        if "List up to" in prompt:
            return {"answer": [10, 20, 30] if "go low" in prompt else [99]}
        if "How promising" in prompt:
            return {"answer": 9 if "go low" in prompt else 2}
        return {"answer": 8 if "How good is 20" in prompt else 3}

    decision = tot(ScriptedModel(script=script)).invoke(OPENING)["decision"]
    assert (decision["action"], decision["reasoning"]) == (20, "go low")
    assert [len(level) for level in decision["trace"]["tree"]] == [3, 3]


def test_mixed_draws_one_method_for_each_seat_and_game():
    agent, drawn = mixed(ScriptedModel()), set()
    for seed in range(20):
        views = [play_out(GuessAverage(seats=2), steps=steps).view("P1") for steps in (0, 1)]
        first, second = (agent.invoke({"view": view}, context={"seed": seed})["decision"] for view in views)
        assert first["trace"]["method"] == second["trace"]["method"]
        drawn.add(first["trace"]["method"])
    assert drawn == {"cot", "tot", "k-level", "reflexion"}
