"""Reading what a run has journaled."""

import json
import sqlite3
from contextlib import closing


def replies(results):
    with closing(sqlite3.connect(results.folder / "run.db")) as database:
        rows = database.execute("SELECT reply, cost FROM calls ORDER BY rowid").fetchall()
    return [json.loads(reply) | {"charged": cost} for reply, cost in rows]
