"""The engine, pass by pass, on tiny models with random weights. The reference is an uncached forward pass."""

import random
from typing import Any

import numpy as np
import pytest

from som_agents.llm.local.batched import ARCHITECTURES
from som_agents.llm.local.generation import Sampler
from som_agents.llm.local.request import Options
from tests.support.tiny_models import GROUPED, PROMPTS, SPECIAL, Rig

LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 1e4}
UNBATCHED: list[tuple[str, dict[str, Any]]] = [
    ("mistral", GROUPED | {"sliding_window": 8}),
    ("qwen2", GROUPED | {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
    ("gemma3_text", GROUPED | {"sliding_window": 8}),
    ("phi3", GROUPED | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 39}),
    ("bloom", {}),
    ("mamba", {}),
]


@pytest.mark.parametrize("architecture", sorted(ARCHITECTURES))
def test_batched_architectures_give_the_reference_logits(architecture: str) -> None:
    rig = Rig(architecture, SPECIAL.get(architecture, GROUPED))
    for request in [rig.ask(prompt) for prompt in PROMPTS]:
        rig.check(request)
    assert rig.passes[0] == len({prompt[: end + 1] for prompt in PROMPTS for end in range(len(prompt))})
    assert len(rig.passes) <= 5


@pytest.mark.parametrize(("architecture", "settings"), UNBATCHED)
def test_other_architectures_give_the_reference_logits(architecture: str, settings: dict[str, Any]) -> None:
    rig = Rig(architecture, settings)
    for request in [rig.ask(prompt) for prompt in PROMPTS]:
        rig.check(request)


@pytest.mark.parametrize("cache_mb", [0, 0.2, 5])
@pytest.mark.slow
def test_arrivals_cancellations_and_evictions_never_change_a_reply(cache_mb: float) -> None:
    rig, dice = Rig(), random.Random(0)
    pieces = ["a", "b", "round " * 4, "history " * 18]
    requests = []
    for _ in range(50):
        requests.append(rig.ask("".join(dice.choices(pieces, k=dice.randint(1, 3))), cache_mb))
        if dice.random() < 0.2:
            dice.choice(requests[-3:]).future.cancel()
        for _ in range(dice.randint(0, 2)):
            rig.engine.step()
    for request in requests:
        if not request.future.cancelled():
            rig.check(request)


def test_the_least_recently_used_prompt_is_evicted() -> None:
    rig = Rig()
    room_for_200_tokens = 200 * 256 / 2**20
    reused = []
    for letter in "abacab":
        request = rig.ask(letter * 100, room_for_200_tokens, max_tokens=1)
        rig.run()
        reused.append(request.future.result(0).usage_metadata["input_token_details"]["cache_read"])
    assert reused == [0, 0, 99, 0, 99, 0]


def test_forced_tokens_cost_no_pass_of_their_own() -> None:
    rig = Rig()
    request = rig.ask("Go", regex="first [0-9], then [0-9], the end", max_tokens=99)
    rig.run()
    assert request.future.result(0).text.endswith(", the end")
    assert rig.passes == [len("Gofirst "), len("0, then ")]


@pytest.mark.parametrize("cache_mb", [0, 5])
@pytest.mark.parametrize("how", [{}, {"temperature": 0.4}, {"temperature": 1, "regex": "([ab]{2}, ){15}"}])
@pytest.mark.slow
def test_drafts_save_passes_and_never_change_a_reply(
    monkeypatch: pytest.MonkeyPatch, how: dict[str, Any], cache_mb: float
) -> None:
    def replies_and_passes() -> tuple[list[str], int]:
        rig, texts = Rig(), []
        for seeds in ([0], [1], [0], [1, 1], [2, 0]):
            requests = [rig.ask("ab, ba, aa, ", cache_mb, max_tokens=60, seed=seed, **how) for seed in seeds]
            rig.run()
            texts += [request.future.result(0).text for request in requests]
        return texts, len(rig.passes)

    drafted, fewer = replies_and_passes()
    monkeypatch.setattr("som_agents.llm.local.batched.FREE_ROWS", 1)
    plain, more = replies_and_passes()
    assert drafted == plain
    assert fewer < 0.9 * more


def test_a_cancelled_call_gets_no_further_pass() -> None:
    rig = Rig()
    request = rig.ask("Go", regex="[a-z]{400}", max_tokens=400)
    rig.engine.step()
    request.future.cancel()
    rig.run()
    assert len(rig.passes) == 1


def test_a_reply_is_cut_at_the_end_of_the_context() -> None:
    rig = Rig("gpt2", {})
    request = rig.ask("x" * 510, regex="[a-z]{9}")
    rig.run()
    reply = request.future.result(0)
    assert (reply.usage_metadata["output_tokens"], reply.response_metadata["finish_reason"]) == (2, "length")


def test_a_failed_pass_leaves_nothing_half_written() -> None:
    def run_out_of_memory(*_: object) -> None:
        raise MemoryError

    rig = Rig()
    fault = rig.model.model.layers[1].register_forward_pre_hook(run_out_of_memory)
    failed = rig.ask(PROMPTS[0])
    rig.run()
    assert isinstance(failed.future.exception(0), MemoryError)
    fault.remove()
    rig.check(rig.ask(PROMPTS[0]))


@pytest.mark.parametrize(
    ("temperature", "top_p", "weights"),
    [(1, 1, [2, 10, 3, 5]), (1, 0.7, [0, 10, 0, 5]), (0.5, 1, [4, 100, 9, 25]), (0, 1, [0, 1, 0, 0])],
)
def test_draws_follow_the_temperature_and_the_nucleus(temperature: float, top_p: float, weights: list[int]) -> None:
    sampler = Sampler(Options(temperature=temperature, top_p=top_p, max_tokens=1, seed=-1))
    logits = np.log(np.array([2, 10, 3, 5, 50], np.float32))
    draws = [sampler.draw(logits, np.arange(5) < 4) for _ in range(3000)]
    assert np.bincount(draws, minlength=4) / 3000 == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)
