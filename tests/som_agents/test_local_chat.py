"""What a caller of ChatLocal sees, on a real model."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from transformers import AutoModelForCausalLM, AutoTokenizer

from som_agents.core.errors import BadInput
from som_agents.models.local import ChatLocal

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = ChatLocal(model=NAME, temperature=0, max_tokens=6, device="cpu")
NUMBER = {"type": "integer", "minimum": 10, "maximum": 99}
STORY = "Tell me a long story."


def record(**fields: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}


def counts(reply: AIMessage) -> tuple[int, int, int]:
    """The prompt's tokens, those of them that were reused, and the reply's tokens."""
    usage = reply.usage_metadata
    assert usage is not None
    return usage["input_tokens"], usage["input_token_details"]["cache_read"], usage["output_tokens"]


@pytest.mark.slow
def test_bfloat16_is_another_copy_that_comes_close() -> None:
    prompt = "Alex bid 12 and Bob bid 30. What is the capital of France?"
    exact, rounded = (model.invoke(prompt) for model in (MODEL, MODEL.model_copy(update={"dtype": "bfloat16"})))
    first, other = (reply.response_metadata["token_entropies"][0] for reply in (exact, rounded))
    assert first != other and first == pytest.approx(other, abs=0.3)


def test_greedy_replies_and_entropies_equal_those_of_generate() -> None:
    MODEL.invoke("Hi", max_tokens=1)  # Downloads the files, if need be.
    tokenizer: Any = AutoTokenizer.from_pretrained(NAME, local_files_only=True)
    reference: Any = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, local_files_only=True)
    prompts = [f"Alex bid 12 and Bob bid 30. {question}" for question in ("Who won?", "What should I bid?")]
    for prompt, reply in zip(prompts, MODEL.batch(list(prompts)), strict=True):
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        output = reference.generate(**inputs, max_new_tokens=6, output_logits=True, return_dict_in_generate=True)
        length = inputs["input_ids"].shape[1]
        entropies = torch.special.entr(torch.cat(output.logits).softmax(-1)).sum(-1)
        assert reply.text == tokenizer.decode(output.sequences[0, length:], skip_special_tokens=True)
        assert reply.response_metadata["token_entropies"] == pytest.approx(entropies.tolist(), abs=1e-3)
        assert counts(reply)[::2] == (length, len(entropies))
        assert reply.response_metadata["model_name"] == NAME


def test_a_prefix_is_computed_once_within_a_batch_and_across_objects() -> None:
    history = "A history that no other test uses. " * 8
    replies = MODEL.batch([f"{history}You sit in seat {seat}." for seat in range(4)], max_tokens=1)
    fresh = sorted(total - reused for total, reused, _ in map(counts, replies))
    assert fresh[-1] > 60
    assert fresh[-2] < 12
    total, reused, _ = counts(ChatLocal(model=NAME, device="cpu:0").invoke(f"{history}Next.", max_tokens=1))
    assert total - reused < 12


def test_a_seed_fixes_the_text_whatever_else_is_in_the_batch() -> None:
    warm = MODEL.model_copy(update={"temperature": 1.2})
    states = torch.get_rng_state(), random.getstate()

    async def together() -> list[str]:
        calls = [warm.ainvoke(STORY, seed=seed) for seed in (3, 2, 1, None, None, None)]
        return [reply.text for reply in await asyncio.gather(warm.ainvoke("Name a fruit."), *calls)][1:]

    alone, texts = warm.invoke(STORY, seed=1).text, asyncio.run(together())
    assert texts[2] == alone
    assert len(set(texts[:3])) == 3
    assert len(set(texts[3:])) > 1
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]


def test_replies_end_at_the_limit_a_stop_string_or_the_end_token() -> None:
    cut = MODEL.invoke(STORY)
    assert (cut.response_metadata["finish_reason"], counts(cut)[2]) == ("length", 6)
    stop = cut.text[7:12]
    stopped = MODEL.invoke(STORY, stop=[stop])
    assert (stopped.text, stopped.response_metadata["finish_reason"]) == (cut.text.partition(stop)[0], "stop")
    ended = MODEL.invoke("What is the capital of France?", max_tokens=30)
    assert (ended.text, ended.response_metadata["finish_reason"]) == (
        "The capital of France is Paris.",
        "stop",
    )


def test_the_model_chooses_only_the_digits_of_an_answer() -> None:
    reply = MODEL.invoke("What is 20 + 12?", response_format=record(answer=NUMBER), max_tokens=7)
    assert reply.text == json.dumps({"answer": json.loads(reply.text)["answer"]})
    assert reply.response_metadata["finish_reason"] == "stop"
    assert (counts(reply)[2], len(reply.response_metadata["token_entropies"])) == (7, 2)


def test_entropy_is_taken_before_the_temperature_and_the_constraint() -> None:
    replies = MODEL.invoke(STORY, max_tokens=1), MODEL.invoke(STORY, temperature=2, regex="[a-c]")
    free, bound = (reply.response_metadata["token_entropies"] for reply in replies)
    assert bound == pytest.approx(free, abs=1e-3)


def test_samples_obey_a_schema() -> None:
    form = record(
        why={"type": "string", "minLength": 3, "maxLength": 10},
        moves={"type": "array", "items": {"enum": ["hold", "fold"]}, "minItems": 1, "maxItems": 2},
        bid={"anyOf": [NUMBER, {"enum": ["pass"]}]},
    )
    for reply in MODEL.batch(["Play a move."] * 4, response_format=form, temperature=1.5, max_tokens=99):
        move = json.loads(reply.text)
        assert 3 <= len(move["why"]) <= 10
        assert len(move["moves"]) in (1, 2)
        assert set(move["moves"]) <= {"hold", "fold"}
        assert move["bid"] in ("pass", *range(10, 100))


def test_forced_text_counts_against_the_limit() -> None:
    reply = MODEL.invoke("Pick.", response_format=record(answer=NUMBER), max_tokens=2)
    assert (reply.text, reply.response_metadata["finish_reason"]) == ('{"answer', "length")


def test_it_serves_many_threads_and_event_loops() -> None:
    async def batch_inside_a_loop() -> AIMessage:
        return MODEL.batch([STORY])[0]

    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(asyncio.run, MODEL.ainvoke(STORY)) for _ in range(2)]
        calls += [pool.submit(MODEL.invoke, STORY), pool.submit(asyncio.run, batch_inside_a_loop())]
        assert len({call.result().text for call in calls}) == 1


def test_a_late_call_overtakes_a_long_one() -> None:
    async def race() -> None:
        long = asyncio.create_task(MODEL.ainvoke(STORY, regex="[a-z ]{5000}", max_tokens=2000))
        await MODEL.ainvoke("First.", max_tokens=1)
        await MODEL.ainvoke("Second.", max_tokens=1)
        assert not long.done()
        long.cancel()

    asyncio.run(race())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"response_format": record(x={"type": "integer", "minimum": 2, "maximum": 1})},
            "cannot be enforced",
        ),
        ({"response_format": {"type": "json_schema"}}, "response_format must be"),
        ({"regex": "("}, "cannot be enforced"),
        ({"regex": "a", "response_format": record()}, "not both"),
        ({"top_k": 5}, "top_k"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_a_bad_request_fails_alone(options: dict[str, Any], message: str) -> None:
    async def both() -> None:
        good = asyncio.create_task(MODEL.ainvoke(STORY, max_tokens=2))
        with pytest.raises(BadInput, match=message):
            await MODEL.ainvoke(STORY, **options)
        assert (await good).text

    asyncio.run(both())


def test_an_image_is_refused() -> None:
    with pytest.raises(BadInput, match="only text"):
        MODEL.invoke([HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])])


def test_a_prompt_beyond_the_context_is_refused_with_the_counts() -> None:
    with pytest.raises(ContextOverflowError, match=r"has 90\d\d tokens.* holds 8192"):
        MODEL.invoke("word " * 9000)
