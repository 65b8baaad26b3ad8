"""Times the calls of a real match through ChatLocal, ChatHuggingFace and, if given, servers.

python -m benchmarks.local_model [--model ID] [--rounds N] [--dtype bfloat16] [--server NAME=URL ...]

The match is `k-level` against `direct`. Every backend then answers its calls greedily, with the schema that a
local model gets and one token limit. ChatHuggingFace takes them one by one, and the others take together those that the
match made together. A server does not know `x-prose`, so it writes its reasoning inside the JSON.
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
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from pydantic import SecretStr
from transformers.utils import logging

from benchmarks.loopback import recorded_calls, show
from som_agents.arena.background_loop import run_in_background
from som_agents.games.spaces import Record
from som_agents.graphs.llm.grammar import Prose, local_schema
from som_agents.graphs.steps import together
from som_agents.models.local import ChatLocal
from som_agents.models.local.grammar import ReplyForm, form_of
from som_agents.models.local.prose import CONCLUDE, ProseLimit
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
    fields = {
        name: Prose(field["max_chars"], name=field["name"]) if field.get("prose") else field
        for name, field in call["form"]["fields"].items()
    }
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": local_schema(Record(fields))}}


class ProseThenGrammar:
    """A greedy logits processor for transformers that gives a reply the form that `ChatLocal` does."""

    def __init__(self, form: ReplyForm, tokenizer: Any, vocabulary: LLTokenizer) -> None:
        self._tokenizer = tokenizer
        self._matcher = LLMatcher(vocabulary, form.grammar or "")
        self._limit = ProseLimit(form.prose_chars, MAX_TOKENS // 2) if form.prose_chars else None
        self._prose: list[int] = []
        self._due: list[int] = []

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._limit and not self._due:
            self._write_prose(self._limit, int(scores.argmax()))
        if self._due:
            token = self._due.pop(0)
        else:
            allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
            token = int(scores.masked_fill(allowed == 0, -torch.inf).argmax())
            self._matcher.consume_token(token)
        chosen = torch.full_like(scores, -torch.inf)
        chosen[0, token] = 0
        return chosen

    def _write_prose(self, limit: ProseLimit, token: int) -> None:
        text, verdict = self._tokenizer.decode([*self._prose, token]), "end"
        if token != self._tokenizer.eos_token_id and len(text) <= limit.max_chars:
            self._due, verdict = [token], limit.after(text, len(self._prose) + 1)
        if verdict != "go on":
            gap = "\n" if self._tokenizer.decode(self._prose + self._due).endswith("\n") else "\n\n"
            self._due += self._tokenizer.encode(gap + CONCLUDE * (verdict == "conclude"), add_special_tokens=False)
        self._prose += self._due
        if verdict == "end":
            self._limit = None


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
        constrain = ProseThenGrammar(form_of(options), pipeline.tokenizer, vocabulary)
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
