"""Times the calls of a real match through ChatLocal and ChatHuggingFace.

python -m benchmarks.local_model [--model ID] [--rounds N] [--dtype bfloat16]

The match is `k-level` against `direct`. Both then answer its calls greedily, with the schema that a local model gets
and one token limit. ChatHuggingFace takes them one by one, and ChatLocal takes together those that came together.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from langchain_core.language_models import BaseChatModel
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from transformers.utils import logging

from benchmarks.local_calls import Call, calls_of, in_stages, response_format
from benchmarks.loopback import show
from som_agents.arena.background_loop import run_in_background
from som_agents.core.concurrency import together
from som_agents.llm.local import ChatLocal
from som_agents.llm.local.grammar import ReplyForm, form_of
from som_agents.llm.local.prose import CONCLUDE, ProseLimit
from som_agents.llm.local.request import Options

Backend = Callable[[list[Call]], list[str]]

MAX_TOKENS = 128
PEER = "ChatHuggingFace"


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
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    stages = in_stages(calls_of(options.model, options.dtype, f"guess-average:rounds={options.rounds}"))
    local = ChatLocal(model=options.model, temperature=0, max_tokens=MAX_TOKENS, device="cpu", dtype=options.dtype)
    backends = {
        "ChatLocal": concurrently(local, lambda call: {"response_format": response_format(call)}),
        PEER: through_hugging_face(options.model, options.dtype),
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
        show(f"{name}'s time ÷ ChatLocal's", taken / ours, "at least 6", detail)


if __name__ == "__main__":
    main()
