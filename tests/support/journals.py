"""What each method asks and plays in one short game on the stand-in server.

After a change that is meant to alter a method, record it again and read the difference:
python -m tests.support.journals k-level som
"""

import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from som_agents import play
from tests.support.server import FakeServer

FOLDER = Path(__file__).parents[1] / "released" / "journals"
GUESS, AUCTION, BOARD = "guess-average:seats=3,rounds=3", "survival-auction:seats=2,rounds=3", "tic-tac-toe"
PAIRINGS = {
    **{name: (GUESS, name, "monotrend-var") for name in ("direct", "cot", "persona", "reflexion", "self-refine")},
    **{name: (GUESS, name, "lastbids-var") for name in ("pcot", "tot", "k-level", "mixed")},
    **{name: (BOARD, name, "ranked") for name in ("single-cot", "multi-cot", "tree-cot")},
    # No other test uses this database, so its encoder is never one that this process trained earlier.
    "entropy-cot": (BOARD, "entropy-cot:database=9001", "ranked"),
    "som": (AUCTION, "som:k=2", "all-in"),
    "strategist": (AUCTION, "strategist", "all-in"),
}


def journal(name, folder):
    """One line for each call and each move."""
    # Training gives other weights on another processor, so the encoder is stored with the journals.
    with FakeServer() as server, patch.dict(os.environ, SOM_CACHE=str(FOLDER)):
        play(*PAIRINGS[name], model="openai:stand-in", base_url=server.url, out=folder)
    with closing(sqlite3.connect(Path(folder) / "run.db")) as database:
        calls = database.execute("SELECT event, step, request, reply FROM calls ORDER BY event, step").fetchall()
        moves = database.execute("SELECT event, player, action FROM moves ORDER BY event").fetchall()
    rows = [
        {"event": event, "step": step, "messages": json.loads(asked)["messages"], "reply": json.loads(reply)["text"]}
        for event, step, asked, reply in calls
    ]
    rows += [{"event": event, "player": player, "action": json.loads(action)} for event, player, action in moves]
    return [json.dumps(row) for row in rows]


if __name__ == "__main__":
    for method in sys.argv[1:] or PAIRINGS:
        with tempfile.TemporaryDirectory() as scratch:
            (FOLDER / f"{method}.jsonl").write_text("\n".join(journal(method, scratch)) + "\n", encoding="utf-8")
