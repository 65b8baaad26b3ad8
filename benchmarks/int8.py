"""The 8-bit engine beside transformers, llama.cpp and itself in float32: speed, memory, loading and answers.

python -m benchmarks.int8 [--model ID] [--rounds N] [--peers-only]

The model plays `k-level` against `direct` in 8 bits. Each backend, in a fresh process, then answers those calls, and
each reuses the prefix that a prompt shares with earlier ones. Replies differ between number types, so the peers write
as many tokens as the 8-bit engine did, with no grammar to pay for, and float32's time is scaled to that count.
For HuggingFaceTB/SmolLM3-3B, float32 needs about 19 GB.
"""

import argparse
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context
from types import SimpleNamespace
from typing import Any

from benchmarks.local_calls import Call, calls_of, in_stages, reasons, response_format
from benchmarks.loopback import show
from som_agents.arena.background_loop import run_in_background
from som_agents.core.concurrency import together
from som_agents.models.local import ChatLocal
from som_agents.results.statistics import interval

SAMPLING = {"temperature": 0.7, "top_p": 0.9}
# Only their prompts are wanted, so the smallest model plays these.
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GAMES = ("guess-average:rounds=3", "survival-auction:rounds=2", "undercover", "tic-tac-toe")


def measure_ours(model: str, dtype: Any, stages: list[list[Call]], others: list[Call], started: float) -> Any:
    chat = ChatLocal(model=model, dtype=dtype, device="cpu", max_tokens=1024, **SAMPLING)
    chat.invoke("Hi", max_tokens=1)
    found = SimpleNamespace(load=time.time() - started, seconds=[], lengths=[])

    def ask(calls: list[Call], constrained: bool, **how: Any) -> list[Any]:
        asking = (
            chat.ainvoke(
                c["messages"], seed=c["seed"], response_format=response_format(c) if constrained else None, **how
            )
            for c in calls
        )
        return run_in_background(together(asking))

    for calls in stages:
        start = time.perf_counter()
        found.lengths.append([reply.usage_metadata["output_tokens"] for reply in ask(calls, True)])
        found.seconds.append(time.perf_counter() - start)
    calls = [*chain(*stages), *others] if others else []
    found.first_tokens = [reply.text for reply in ask(calls, False, temperature=0, max_tokens=1)]
    bare = [call for call in calls if not reasons(call) and call["form"]["fields"]["answer"]["kind"] != "text"]
    found.moves = [reply.text for reply in ask(bare, True, temperature=0)]
    found.peak = peak_gb(resource.RUSAGE_SELF)
    return found


def tokenized(model: str, stages: list[list[Call]]) -> list[list[list[int]]]:
    """The tokens that our engine reads."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    from som_agents.llm.local.vocabulary import Vocabulary

    described = SimpleNamespace(config=AutoConfig.from_pretrained(model), generation_config=GenerationConfig())
    vocabulary = Vocabulary(described, AutoTokenizer.from_pretrained(model))
    return [[vocabulary.prompt(call["messages"], thinking=False)[0] for call in calls] for calls in stages]


def measure_transformers(model: str, stages: list[list[Call]], lengths: list[list[int]]) -> tuple[float, float]:
    """The seconds in float32, with one cache that is cut back to each prompt's shared prefix, and the share reused."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache
    from transformers.utils import logging

    logging.disable_progress_bar()
    peer = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    prompts, cache, held, reused = list(chain(*tokenized(model, stages))), DynamicCache(), [], 0
    with torch.inference_mode():
        peer(torch.tensor([[1]]))  # The weights are read from disk at the first pass.
        start = time.perf_counter()
        for prompt, length in zip(prompts, chain(*lengths), strict=True):
            shared = len(os.path.commonprefix([held, prompt[:-1]]))  # noqa: RUF071
            if shared < len(held):
                cache.crop(shared - len(held))
            held, new, reused = prompt[:shared], prompt[shared:], reused + shared
            for _ in range(length):
                logits = peer(torch.tensor([new]), cache=cache, use_cache=True, logits_to_keep=1).logits
                held, new = held + new, [int(logits[0, -1].argmax())]
    return time.perf_counter() - start, reused / sum(map(len, prompts))


def measure_llama_cpp(
    model: str, stages: list[list[Call]], lengths: list[list[int]], slots: int, drafts: bool
) -> float:
    from transformers import AutoTokenizer

    from benchmarks.llama_cpp import LlamaCpp

    # As plain text: asked in chat, a small model is about as likely to decline.
    check = [AutoTokenizer.from_pretrained(model).encode("The capital of France is")]
    prompts = tokenized(model, stages)
    peer = LlamaCpp(model, slots, drafts)
    if "Paris" not in peer.write(check, [12], temperature=0)[0]:
        raise SystemExit("The weights were converted wrongly for llama.cpp.")
    start = time.perf_counter()
    for together_sent, counts in zip(prompts, lengths, strict=True):
        peer.write(together_sent, counts, **SAMPLING)
    return time.perf_counter() - start


def in_fresh_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gb(whose: int) -> float:
    return resource.getrusage(whose).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def show_agreement(what: str, target: str, ours: list[str], theirs: list[str]) -> None:
    same = [float(one == other) for one, other in zip(ours, theirs, strict=True)]
    low, high = interval(same, (0, 1))
    show(what, sum(same) / len(same), target, f"{sum(same):.0f} of {len(same)} [{low:.2f}, {high:.2f}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers-only", action="store_true", help="Leave out the comparison with our own float32.")
    model, rounds, peers_only = vars(parser.parse_args()).values()

    stages = in_stages(calls_of(model, "int8", f"guess-average:rounds={rounds}"))
    game_peak = peak_gb(resource.RUSAGE_CHILDREN)
    games = () if peers_only else GAMES
    others = [call for game in games for call in calls_of(SMALL_MODEL, "float32", game, "cot")]
    ours = in_fresh_process(measure_ours, model, "int8", stages, others, time.time())
    seconds = sum(ours.seconds)
    print(f"{model}: {sum(map(len, stages))} calls, {sum(map(sum, ours.lengths))} tokens written, in {seconds:.0f} s")
    show("Peak memory in GB", max(game_peak, ours.peak), "under 6", f"{game_peak:.2f} in the game")
    show("Seconds from the start to the first token", ours.load, "under 30", "")

    taken, reused = in_fresh_process(measure_transformers, model, stages, ours.lengths)
    detail = f"{taken:.0f} s in float32, with {reused:.0%} of the prompts' tokens reused"
    show("transformers' time ÷ ours", taken / seconds, "at least 1", detail)
    for slots, drafts in ((1, False), (4, True)):
        taken = in_fresh_process(measure_llama_cpp, model, stages, ours.lengths, slots, drafts)
        detail = f"{taken:.0f} s; {slots} slots{', with its n-gram drafts' * drafts}"
        show("llama.cpp's time ÷ ours", taken / seconds, "at least 1", detail)

    if peers_only:
        return
    floats = in_fresh_process(measure_ours, model, "float32", stages, others, time.time())
    by_stage = zip(floats.seconds, floats.lengths, ours.lengths, strict=True)
    taken = sum(spent * sum(wanted) / sum(written) for spent, written, wanted in by_stage)
    detail = f"{taken:.0f} s; it loads in {floats.load:.0f} s, and peaks at {floats.peak:.1f} GB"
    show("Our engine's time in float32 ÷ in 8 bits", taken / seconds, "", detail)
    show_agreement("The same greedy first token as float32", "at least 0.9", ours.first_tokens, floats.first_tokens)
    show_agreement("The same greedy move, without reasoning", "", ours.moves, floats.moves)


if __name__ == "__main__":
    main()
