"""How much a run adds to its model calls, against a mock server on loopback.

python -m benchmarks.api_calls [--inspect PYTHON]

Each time is that of a whole `run()`, with its checks, journal, CSV and report. Only imports are left out.
"""

import argparse
import asyncio
import json
import subprocess
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from benchmarks.loopback import ROOT, recorded_calls, server, show
from som_agents import Results, run

LATENCY, CONCURRENCY, REPEATS = 0.2, 32, 5
MODEL = "gpt-4o"
PAIRING = {"game": "guess-average", "agents": ["k-level"], "opponents": ["direct"], "games": 1}
METHODS = ["direct", "cot", "persona", "reflexion", "self-refine", "pcot", "k-level"]


def timed(url: str, **changes: Any) -> tuple[float, Results]:
    start = time.perf_counter()
    results = run(PAIRING | changes, model=f"openai:{MODEL}", base_url=url, concurrency=CONCURRENCY)
    return time.perf_counter() - start, results


def latency() -> None:
    with server(LATENCY) as url:
        timed(url, rounds=1, games=2)
        seconds = median(timed(url)[0] for _ in range(3))
        show("One k-level game ÷ its 20 calls in a row", seconds / (20 * LATENCY), "at most 1.3", f"{seconds:.2f} s")
        seconds, results = timed(url, agents=METHODS, opponents=METHODS)
        calls = results.usage["calls"]
        ideal = calls * LATENCY / CONCURRENCY
        show("7×7 games ÷ (calls × latency ÷ 32)", seconds / ideal, "at most 1.2", f"{calls} calls, {seconds:.1f} s")


async def bare_loop(model: ChatOpenAI, prompts: list[Any]) -> float:
    """The same messages, with no schema, journal or game."""

    async def work(queue: Iterator[Any]) -> None:
        for messages in queue:
            await model.ainvoke(messages)

    start, queue = time.perf_counter(), iter(prompts)
    await asyncio.gather(*(work(queue) for _ in range(CONCURRENCY)))
    return time.perf_counter() - start


def call_rate(inspect_python: str | None) -> None:
    with server() as url, asyncio.Runner() as loop:
        results = timed(url, games=CONCURRENCY)[1]
        prompts = [call["messages"] for call in recorded_calls(results.folder)]
        model = ChatOpenAI(model=MODEL, base_url=url, api_key=SecretStr("none"))
        loop.run(bare_loop(model, prompts[:100]))
        pairs = [(timed(url, games=CONCURRENCY)[0], loop.run(bare_loop(model, prompts))) for _ in range(REPEATS)]
        ours, bare = (len(prompts) / median(seconds) for seconds in zip(*pairs, strict=True))
        ratios = [theirs / mine for mine, theirs in pairs]
        detail = f"{min(ratios):.2f} to {max(ratios):.2f}; {ours:.0f} and {bare:.0f} calls/s, {len(prompts)} calls"
        show("Call rate ÷ a bare ChatOpenAI loop's", median(ratios), "", detail)
        if inspect_python:
            command = [inspect_python, str(ROOT / "benchmarks" / "inspect_peer.py"), url, str(CONCURRENCY)]
            printed = subprocess.run(command, input=json.dumps(prompts), stdout=subprocess.PIPE, text=True, check=True)
            rate = len(prompts) / float(printed.stdout.split()[-1])
            show("Inspect AI's call rate ÷ the bare loop's", rate / bare, "a peer", f"{rate:.0f} calls/s, one run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", metavar="PYTHON", help="an interpreter that has inspect-ai and openai")
    options = parser.parse_args()
    latency()
    call_rate(options.inspect)
