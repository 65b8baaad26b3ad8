"""Times the calls of a real match through ChatLocal, ChatHuggingFace and, if given, servers.

python -m benchmarks.local_model [--model ID] [--rounds N] [--dtype bfloat16] [--server NAME=URL ...]

The match is `k-level` against `direct`. Every backend then answers its calls greedily, under the same grammar and
token limit. ChatHuggingFace takes them one by one, and the others take together those that the match made together.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from langchain_core.language_models import BaseChatModel
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langchain_openai import ChatOpenAI
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from pydantic import SecretStr
from transformers.utils import logging

from benchmarks.loopback import recorded_calls, show
from som_agents.arena.background_loop import run_in_background
from som_agents.games.spaces import Space
from som_agents.graphs.llm.schema import json_schema
from som_agents.graphs.steps import together
from som_agents.models.local import ChatLocal
from som_agents.models.local.constraint import grammar_of
from som_agents.models.local.request import Options

Call = dict[str, Any]
Backend = Callable[[list[Call]], list[str]]

MAX_TOKENS = 128
PEER = "ChatHuggingFace"


def match_stages(model: str, rounds: int) -> list[list[Call]]:
    """In each round, all the calls without reasoning, and then K-Level's answer to its predictions."""
    with tempfile.TemporaryDirectory() as out:
        # In another process, so that this one's cache has not seen the prompts.
        play = ["play", f"guess-average:rounds={rounds}", "--agent", "k-level", "--vs", "direct", "--json"]
        command = [sys.executable, "-m", "som_agents", *play, "--model", f"local:{model}", "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        calls = recorded_calls(Path(out))

    def stage(call: Call) -> tuple[int, bool]:
        return call["event"], "reasoning" in call["form"]["fields"]

    return [list(group) for _, group in groupby(sorted(calls, key=stage), stage)]


def response_format(call: Call) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": json_schema(Space.of(call["form"]))}}


def concurrently(model: BaseChatModel, arguments: Callable[[Call], dict[str, Any]]) -> Backend:
    def answer(calls: list[Call]) -> list[str]:
        replies = run_in_background(together(model.ainvoke(call["messages"], **arguments(call)) for call in calls))
        return [reply.text for reply in replies]

    return answer


def through_server(url: str) -> Backend:
    model = ChatOpenAI(base_url=url, api_key=SecretStr("none"), temperature=0)
    return concurrently(
        model, lambda c: {"extra_body": {"max_tokens": MAX_TOKENS, "response_format": response_format(c)}}
    )


def through_hugging_face(name: str, dtype: str) -> Backend:
    llm = HuggingFacePipeline.from_model_id(name, "text-generation", model_kwargs={"dtype": dtype})
    model, pipeline = ChatHuggingFace(llm=llm), llm.pipeline
    vocabulary = from_tokenizer(pipeline.tokenizer, n_vocab=pipeline.model.config.vocab_size)

    def answer(call: Call) -> str:
        options = Options(temperature=0, top_p=1, max_tokens=MAX_TOKENS, response_format=response_format(call))
        matcher, lengths = LLMatcher(vocabulary, grammar_of(options) or ""), []

        def constrain(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if lengths:
                matcher.consume_token(int(tokens[0, -1]))
            lengths.append(tokens.shape[1])
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            return scores.masked_fill(allowed == 0, -torch.inf)

        how = {"do_sample": False, "max_new_tokens": MAX_TOKENS, "logits_processor": [constrain]}
        return model.invoke(call["messages"], pipeline_kwargs=how | {"return_full_text": False}).text

    return lambda calls: [answer(call) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--server", action="append", default=[], metavar="NAME=URL", help="it runs the same model")
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    stages = match_stages(options.model, options.rounds)
    local = ChatLocal(model=options.model, temperature=0, max_tokens=MAX_TOKENS, device="cpu", dtype=options.dtype)
    backends = {
        "ChatLocal": concurrently(local, lambda call: {"response_format": response_format(call)}),
        PEER: through_hugging_face(options.model, options.dtype),
        **{name: through_server(url) for name, _, url in (server.partition("=") for server in options.server)},
    }
    for backend in backends.values():
        backend([stages[0][0] | {"messages": [{"role": "user", "content": "Pick a number."}]}])  # Loading is not timed.
    seconds = dict.fromkeys(backends, 0.0)
    answers: dict[str, list[str]] = {name: [] for name in backends}
    # The backends take turns, so that other load on the machine falls on all alike.
    for calls in stages:
        for name, backend in backends.items():
            start = time.perf_counter()
            answers[name] += ["".join(text.split()) for text in backend(calls)]
            seconds[name] += time.perf_counter() - start

    ours, count = seconds.pop("ChatLocal"), len(answers[PEER])
    print(f"{options.model} in {options.dtype}, {torch.get_num_threads()} threads: {count} calls in {ours:.1f} s")
    for name, taken in seconds.items():
        same = sum(theirs == mine for theirs, mine in zip(answers[name], answers["ChatLocal"], strict=True))
        detail = f"{taken:.1f} s; the same reply in {same} of {count}"
        show(f"{name}'s time ÷ ChatLocal's", taken / ours, f"at least {6 if name == PEER else 1}", detail)


if __name__ == "__main__":
    main()
