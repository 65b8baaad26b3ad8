import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage
from som_agents.graphs import ModelClient, cot, direct
from som_agents.llm import NoAnswer
from som_agents.llm.transcript import estimate_tokens
from tests.support.games import play_out
from tests.support.models import ScriptedModel, replying

OPENING = {"view": GuessAverage().view("P1")}


def cut_off(text, tokens):
    usage = {"input_tokens": 1, "output_tokens": tokens, "total_tokens": tokens + 1}
    return AIMessage(text, response_metadata={"finish_reason": "length"}, usage_metadata=usage)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("Answer: 150", "150 is not a whole number from 1 to 100"),
        ("Hm.", "no clear answer"),
        ("Answer: 3 or 4", "more than one answer"),
        ("", "it is empty"),
    ],
)
def test_asks_again_with_the_cause(reply, cause):
    model = replying(reply, "Answer: 15")
    assert direct(model).invoke(OPENING)["decision"]["action"] == 15
    assert cause in model.prompts[1]
    assert model.prompts[1].startswith(model.prompts[0])


def test_a_cut_off_reply_gets_more_room_and_then_the_cause():
    model = replying(*(cut_off("Answer: 3", tokens) for tokens in (100, 400, 1600)), "Answer: 32")
    assert direct(model).invoke(OPENING)["decision"]["action"] == 32
    assert [call["max_tokens"] for call in model.calls[:3]] == [100, 400, 1600]
    assert "cut off" in model.prompts[3]


def test_outside_the_arena_there_is_no_fallback():
    model = replying("No.")
    with pytest.raises(NoAnswer, match="2 attempts"):
        direct(ModelClient(model, attempts=2)).invoke(OPENING)
    assert len(model.calls) == 2


def test_any_chat_model_works_and_its_prose_is_the_reasoning():
    blocks = [{"type": "text", "text": "<think>hm</think>They go low. Answer: 12"}]
    decision = cot(GenericFakeChatModel(messages=iter([AIMessage(blocks)]))).invoke(OPENING)["decision"]
    assert (decision["action"], decision["reasoning"]) == (12, "They go low. Answer: 12")


def test_history_keeps_to_its_budget_and_drops_in_blocks():
    game, model, dropped = GuessAverage(rounds=60), ScriptedModel(), []
    agent = direct(ModelClient(model, history_tokens=1000))
    while game.to_move():
        dropped.append(agent.invoke({"view": game.view("P1")})["decision"]["history_dropped"])
        play_out(game, steps=1)
    assert max(map(estimate_tokens, model.prompts)) < estimate_tokens(model.prompts[0]) + 1030
    assert dropped == sorted(dropped)
    assert 3 < len(set(dropped)) < dropped[-1] / 3
    assert f"Round {dropped[-1]} numbers" not in model.prompts[-1]
    assert f"Round {dropped[-1] + 1} numbers" in model.prompts[-1]


def test_finished_games_are_recalled_within_the_budget():
    model, memory = ScriptedModel(), {}
    agent = direct(ModelClient(model, history_tokens=400))
    for episode in range(20):
        view = play_out(GuessAverage(rounds=2).new(episode=episode), episode).view("P1")
        memory = agent.invoke({"view": view, "memory": memory})["memory"]
    agent.invoke({**OPENING, "memory": memory})
    assert 2 <= len(memory["past"]) <= 5
    assert memory["past"][-1][-1] in model.prompts[0]


def test_a_string_is_not_a_model():
    with pytest.raises(BadInput, match="chat_model"):
        direct("openai:gpt-4o")


@pytest.mark.parametrize(
    ("name", "chars"),
    [
        ("local:HuggingFaceTB/SmolLM2-360M-Instruct", 160),
        ("qwen2.5:0.5b", 160),
        ("local:HuggingFaceTB/SmolLM2-1.7B-Instruct", 1600),
        ("local:Qwen/Qwen2.5-7B-Instruct-1M", 1600),
        ("local:my-model", 1600),
    ],
)
def test_only_a_small_model_has_its_reasoning_cut_short(name, chars):
    assert ModelClient(ScriptedModel(name=name)).reasoning_chars == chars


def test_a_local_model_reasons_in_prose_before_its_answer():
    model = replying('The mean is {40}, so my answer is 32.\n\n{"answer": 31}')
    decision = cot(model).invoke(OPENING)["decision"]
    assert (decision["action"], decision["reasoning"]) == (31, "The mean is {40}, so my answer is 32.")
    assert "JSON" not in model.prompts[0]
    assert model.calls[0]["response_format"]["json_schema"]["schema"]["properties"]["reasoning"]["x-prose"]


def test_reasoning_past_the_limit_keeps_its_conclusion():
    model = replying({"reasoning": "Hm, " * 99 + "so 12.", "answer": 12})
    reasoning = cot(ModelClient(model, reasoning_chars=50)).invoke(OPENING)["decision"]["reasoning"]
    assert len(reasoning) <= 50 and reasoning.endswith("so 12.")
