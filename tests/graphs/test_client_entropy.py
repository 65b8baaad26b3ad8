import asyncio
import math

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from som_agents.games import GuessAverage
from som_agents.graphs import ModelClient
from som_agents.llm.entropy import reply_entropy
from tests.support.models import replying

VIEW = GuessAverage().view("P1")
LN2 = math.log(2)


def token(text, *logprobs):
    return {"token": text, "top_logprobs": [{"token": "?", "logprob": logprob} for logprob in logprobs]}


def reply(*tokens):
    return AIMessage("".join(t["token"] for t in tokens), response_metadata={"logprobs": {"content": list(tokens)}})


def weigh(model, **how):
    return asyncio.run(ModelClient(model).ask_with_entropy(VIEW, "move", "Pick.", VIEW.legal, samples=4, **how))


@pytest.mark.parametrize(
    ("message", "entropy"),
    [
        (reply(token("4", -LN2, -LN2), token("2", -LN2, -LN2), token("}", 0, -9999)), 2 * LN2),
        (reply(token("4", -2 * LN2, -2 * LN2)), 1.5 * LN2),
        (reply(token('{"ans', 0, -20), token('wer":', 0, -20), token(" 4}", -LN2, -LN2)), LN2),
        (reply(token("Hm", -1, -1), token("</think>", 0, -20), token("4", -LN2, -LN2)), LN2),
    ],
    ids=["a sum over tokens", "the rest counts as one", "after the key", "after the thinking"],
)
def test_estimates_from_logprobs(message, entropy):
    assert reply_entropy(message)["entropy"] == pytest.approx(entropy)


@pytest.mark.parametrize(
    "logprobs",
    [None, {}, {"content": None}, {"content": []}, "no"]
    + [
        {"content": [token("4", *top)]} for top in ([], [0], [0, 0], [-9999, -9999], [math.nan, 0], [None, 0], [1e9, 0])
    ],
)
def test_useless_logprobs_give_no_entropy(logprobs):
    assert reply_entropy(AIMessage("4", response_metadata={"logprobs": logprobs})) == {}


def test_a_reply_with_its_entropy_costs_one_call():
    model = replying(AIMessage("7", response_metadata={"token_entropies": [1.0, 2.0]}))
    answer = weigh(model)
    assert (answer.value, answer.entropy, answer.entropy_source, len(model.calls)) == (7, 1.5, "vocabulary", 1)


def test_without_logprobs_it_samples_at_temperature_1():
    model = replying(*map(AIMessage, ["7", "1", "1", "2", "3"]))
    answer = weigh(model, temperature=0.1)
    assert (answer.value, answer.entropy, answer.entropy_source) == (7, pytest.approx(1.5 * LN2), "samples")
    assert [call["temperature"] for call in model.calls] == [0.1, 1, 1, 1, 1]


def test_unusable_samples_count_as_doubt():
    assert weigh(replying(AIMessage("7"), AIMessage("Hm."))).entropy == pytest.approx(2 * LN2)


def test_only_a_local_model_is_spared_the_form():
    class Remote(GenericFakeChatModel):
        def _generate(self, messages, *args, **kwargs):
            assert "from 1 to 100" in messages[-1].text
            return super()._generate(messages, *args, **kwargs)

    local = replying("7")
    assert weigh(local, terse=True).value == weigh(Remote(messages=iter("77777")), terse=True).value == 7
    assert local.prompts[0].endswith("\nPick.")


def choosing(*texts):
    """A token drawn evenly from these."""
    return {"token": texts[0], "top_logprobs": [{"token": t, "logprob": -math.log(len(texts))} for t in texts]}


@pytest.mark.parametrize(("rows", "columns"), [("1", "1"), ("01", "1"), ("012", "012")])
def test_a_moves_entropy_is_that_of_the_number_of_likely_moves(rows, columns):
    opening = [choosing('{"'), choosing("answer"), choosing('":'), choosing(' "(', '"(')]
    cell = [choosing(*rows), choosing(","), choosing(" "), choosing(*columns), choosing(')"', ')"}'), choosing("}")]
    entropy = reply_entropy(reply(*opening, *cell))["entropy"]
    assert entropy == pytest.approx(math.log(len(rows) * len(columns)))


def test_the_prose_around_a_move_adds_no_entropy():
    words = [choosing(" so", " thus")] * 20
    marked = reply(*words, choosing(" Answer:"), choosing(" 4", " 5"), choosing("\n"), *words)
    assert reply_entropy(marked)["entropy"] == pytest.approx(LN2)
    assert reply_entropy(marked)["top_tokens"][0] == [" 4", [[" 4", 0.5], [" 5", 0.5]]]
    assert reply_entropy(reply(*words)) == {}
