"""The calls that a local model made in a real match, so that other backends can answer them too."""

import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.loopback import recorded_calls
from som_agents.games.spaces import Record
from som_agents.llm.schema import Prose, json_schema

Call = dict[str, Any]


def calls_of(model: str, dtype: str, game: str, agent: str = "k-level", opponent: str = "direct") -> list[Call]:
    with tempfile.TemporaryDirectory() as out:
        # In another process, so that this one's cache has not seen the prompts.
        play = ["play", game, "--agent", agent, "--vs", opponent, "--model", f"local:{model},dtype={dtype}"]
        command = [sys.executable, "-m", "som_agents", *play, "--json", "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return recorded_calls(Path(out))


def reasons(call: Call) -> bool:
    return "reasoning" in call["form"]["fields"]


def in_stages(calls: list[Call]) -> list[list[Call]]:
    """In each round, all the calls without reasoning, and then K-Level's answer to its predictions."""

    def stage(call: Call) -> tuple[int, bool]:
        return call["event"], reasons(call)

    return [list(group) for _, group in groupby(sorted(calls, key=stage), stage)]


def response_format(call: Call) -> dict[str, Any]:
    fields = {
        name: Prose(field["max_chars"], name=field["name"]) if field.get("prose") else field
        for name, field in call["form"]["fields"].items()
    }
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": json_schema(Record(fields), local=True)}}
