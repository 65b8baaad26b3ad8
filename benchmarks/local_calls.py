"""The calls that a local model made in a real match, so that other backends can answer them too."""

import json
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.loopback import recorded_calls
from som_agents.games.spaces import Record
from som_agents.graphs.llm.grammar import Prose, local_schema

Call = dict[str, Any]


def calls_of(model: str, dtype: str, game: str, agent: str = "k-level", opponent: str = "direct") -> list[Call]:
    with tempfile.TemporaryDirectory() as scratch:
        # In another process, so that this one's cache has not seen the prompts.
        file, out = Path(scratch, "match.toml"), Path(scratch, "run")
        match = {"game": game, "agents": agent, "opponents": opponent, "games": 1, "model": "m"}
        settings = match | {"models.m.model": f"local:{model}", "models.m.options.dtype": dtype}
        file.write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items()))
        command = [sys.executable, "-m", "som_agents", "run", str(file), "--json", "--out", str(out)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return recorded_calls(out)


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
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": local_schema(Record(fields))}}
