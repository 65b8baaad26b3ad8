"""Sends the prompts on standard input through Inspect AI, with its log, and prints the seconds. See api_calls.py."""

import json
import sys
import tempfile
import time
from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, get_model

ROLES = {"system": ChatMessageSystem, "user": ChatMessageUser}


def evaluate(prompts: list[Any], url: str, concurrency: int) -> float:
    samples = [Sample(input=[ROLES[m["role"]](content=m["content"]) for m in messages]) for messages in prompts]
    model = get_model("openai/gpt-4o", base_url=url, api_key="none", responses_api=False)
    with tempfile.TemporaryDirectory() as logs:
        start = time.perf_counter()
        (log,) = inspect_ai.eval(
            inspect_ai.Task(samples), model, log_dir=logs, max_connections=concurrency, display="none"
        )
        if log.status != "success":
            sys.exit(f"Inspect AI failed: {log.error}")
        return time.perf_counter() - start


if __name__ == "__main__":
    prompts, url, concurrency = json.load(sys.stdin), sys.argv[1], int(sys.argv[2])
    evaluate(prompts[:concurrency], url, concurrency)  # Imports are not timed.
    print(evaluate(prompts, url, concurrency))
