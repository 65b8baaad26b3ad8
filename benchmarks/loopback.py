"""The tests' mock server in a process of its own, and the calls that a run made. For overhead only."""

import json
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
_SERVE = """
import collections, sys
from tests.support.server import FakeServer
with FakeServer(latency=float(sys.argv[1])) as server:
    server.requests = collections.deque(maxlen=1)  # A growing list would slow the server in a long run.
    print(server.url, flush=True)
    sys.stdin.read()
"""


@contextmanager
def server(latency: float = 0) -> Iterator[str]:
    """Its base URL."""
    command = [sys.executable, "-c", _SERVE, str(latency)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        yield process.stdout.readline().strip()


def recorded_calls(folder: Path) -> list[dict[str, Any]]:
    """Each request of a run with its "event" and "step", in the order in which they finished."""
    with closing(sqlite3.connect(folder / "run.db")) as db:
        rows = db.execute("SELECT event, step, request FROM calls ORDER BY rowid").fetchall()
    return [
        {**(request := json.loads(text)), "event": event, "step": step}
        | {"messages": [{"role": role, "content": content} for role, content in request["messages"]]}
        for event, step, text in rows
    ]


def show(what: str, ratio: float, target: str, detail: str) -> None:
    print(f"{what:<44}{ratio:7.2f}   {target:<14}{detail}", flush=True)
