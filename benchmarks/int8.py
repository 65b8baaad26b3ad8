"""A model in 8 bits beside itself in float32 and beside llama.cpp: memory, loading, speed and answers.

python -m benchmarks.int8 [--model ID] [--rounds N]

The model plays `k-level` against `direct` in 8 bits. Each backend, in a fresh process, then answers those calls, taking
together those that the match made together. Replies differ between number types, so llama.cpp writes as many tokens as
the 8-bit path did, and float32's time is scaled to that count. float32 needs about 19 GB for the default model.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace
from typing import Any

from benchmarks.local_calls import Call, calls_of, in_stages, reasons, response_format
from benchmarks.loopback import show
from som_agents.arena.background_loop import run_in_background
from som_agents.core.concurrency import together
from som_agents.llm.local import ChatLocal
from som_agents.results.statistics import interval

SAMPLING = {"temperature": 0.7, "top_p": 0.9}
# Only their prompts are wanted, so the smallest model plays these.
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GAMES = ("guess-average:rounds=3", "survival-auction:rounds=2", "undercover", "tic-tac-toe")


def measure_ours(model: str, dtype: Any, stages: list[list[Call]], others: list[Call], started: float) -> Any:
    chat = ChatLocal(model=model, dtype=dtype, device="cpu", max_tokens=1024, **SAMPLING)
    chat.invoke("Hi", max_tokens=1)
    found = SimpleNamespace(load=time.time() - started, seconds=[], lengths=[])
    if dtype == "float32":  # The baseline is the plain path, one token a pass.
        from som_agents.llm.local import batched

        batched.FREE_ROWS = 1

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
    calls = [call for stage in stages for call in stage] + others
    found.first_tokens = [reply.text for reply in ask(calls, False, temperature=0, max_tokens=1)]
    bare = [call for call in calls if not reasons(call) and call["form"]["fields"]["answer"]["kind"] != "text"]
    found.moves = [reply.text for reply in ask(bare, True, temperature=0)]
    found.peak = peak_gb(resource.RUSAGE_SELF)
    return found


def measure_llama_cpp(
    model: str, stages: list[list[Call]], lengths: list[list[int]], slots: int, drafts: bool
) -> float:
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    from benchmarks.llama_cpp import LlamaCpp
    from som_agents.llm.local.vocabulary import Vocabulary

    described = SimpleNamespace(config=AutoConfig.from_pretrained(model), generation_config=GenerationConfig())
    vocabulary, peer = Vocabulary(described, AutoTokenizer.from_pretrained(model)), LlamaCpp(model, slots, drafts)
    question = vocabulary.prompt([{"role": "user", "content": "What is the capital of France?"}], thinking=False)
    if "Paris" not in peer.write([question], [12], temperature=0)[0]:
        raise SystemExit("The weights were converted wrongly for llama.cpp.")
    start = time.perf_counter()
    for calls, counts in zip(stages, lengths, strict=True):
        peer.write([vocabulary.prompt(call["messages"], thinking=False) for call in calls], counts, **SAMPLING)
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
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--rounds", type=int, default=2)
    model, rounds = vars(parser.parse_args()).values()

    stages = in_stages(calls_of(model, "int8", f"guess-average:rounds={rounds}"))
    game_peak = peak_gb(resource.RUSAGE_CHILDREN)
    others = [call for game in GAMES for call in calls_of(SMALL_MODEL, "float32", game, "cot")]
    ours = in_fresh_process(measure_ours, model, "int8", stages, others, time.time())
    seconds = sum(ours.seconds)
    print(f"{model}: {sum(map(len, stages))} calls, {sum(map(sum, ours.lengths))} tokens written, in {seconds:.0f} s")
    show("Peak memory in GB", max(game_peak, ours.peak), "under 6", f"{game_peak:.2f} in the game")
    show("Seconds from the start to the first token", ours.load, "under 30", "")

    for slots, drafts in ((1, False), (4, True)):
        taken = in_fresh_process(measure_llama_cpp, model, stages, ours.lengths, slots, drafts)
        detail = f"{taken:.0f} s; {slots} slots{', with its n-gram drafts' * drafts}"
        show("llama.cpp's time ÷ ours", taken / seconds, "at least 1", detail)

    floats = in_fresh_process(measure_ours, model, "float32", stages, others, time.time())
    by_stage = zip(floats.seconds, floats.lengths, ours.lengths, strict=True)
    taken = sum(spent * sum(wanted) / sum(written) for spent, written, wanted in by_stage)
    detail = f"{taken:.0f} s; it loads in {floats.load:.0f} s, and peaks at {floats.peak:.1f} GB"
    show("float32's time ÷ ours", taken / seconds, "at least 2", detail)
    show_agreement("The same greedy first token as float32", "at least 0.9", ours.first_tokens, floats.first_tokens)
    show_agreement("The same greedy move, without reasoning", "", ours.moves, floats.moves)


if __name__ == "__main__":
    main()
