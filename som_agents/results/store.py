"""A run is one SQLite file: its settings, matches, moves and model calls. docs/experiments.md has the format."""

import json
import platform
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.core.secrets import scrub
from som_agents.results.database import connected, explained
from som_agents.results.records import CallKey, CallStatus, Move, Outcome

_PACKAGES = ("som-agents", "langgraph", "langchain-core", "langchain-openai", "transformers", "torch")
_JSON_FIELDS = ("action", "variables", "decision")
# A call that was paid for stays in the run's cost, even if its game is played again. Seat -1 takes it out of the way.
_SET_ASIDE = "UPDATE calls SET step = rowid || '/' || seat || '/' || step, seat = -1"


class Store:
    def __init__(self, folder: Path, connection: sqlite3.Connection, write: bool) -> None:
        self.folder, self._db, self._writes = folder, connection, write

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "run.db").exists()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, *, write: bool = False) -> Iterator["Store"]:
        if not (write or cls.exists(folder)):
            raise BadInput(f"There is no run in {folder}: it has no run.db.")
        with connected(folder, write=write) as connection:
            yield cls(folder, connection, write)

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.folder, write=self._writes)

    def rows(self, sql: str, *values: object) -> Iterator[sqlite3.Row]:
        with self._explained():
            # `yield from` would close the cursor, perhaps after its connection, when Ctrl-C ends a loop over this.
            for row in self._db.execute(sql, values):  # noqa: UP028
                yield row

    def decode(self, text: str | None) -> Any:
        with self._explained():
            return None if text is None else json.loads(text)

    def _one(self, sql: str, *values: object) -> Any:
        found = list(self.rows(sql, *values))
        return found[0][0] if found else None

    def _write(self, sql: str, *rows: Sequence[object]) -> None:
        with self._explained(), self._db:
            self._db.executemany(sql, rows)

    def meta(self, key: str) -> Any:
        return self.decode(self._one("SELECT value FROM meta WHERE key = ?", key))

    def save_meta(self, **values: Any) -> None:
        self._write("REPLACE INTO meta VALUES (?, ?)", *((key, _json(value)) for key, value in values.items()))

    def settings(self) -> dict[str, Any]:
        return dict(self.meta("settings") or {})

    def save_settings(self, settings: dict[str, Any], fingerprints: dict[str, Any]) -> None:
        """Begin or resume: keep the latest settings, and each set of versions that has worked on the run."""
        before = {cell["id"]: cell["seats"] for cell in self.settings().get("cells", [])}
        relabelled = [
            (seat["agent"], index, cell["id"])
            for cell in settings["cells"]
            for index, (seat, old) in enumerate(zip(cell["seats"], before.get(cell["id"], []), strict=False))
            if seat["agent"] != old["agent"]
        ]
        in_cell = "match IN (SELECT id FROM matches WHERE cell = ?)"
        self._write(f"UPDATE moves SET agent = ? WHERE seat = ? AND {in_cell}", *relabelled)
        versions = self.meta("versions") or []
        now = {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}}
        versions += [now] * (now not in versions)
        running = {"state": "running", "cause": None}
        self.save_meta(settings=settings, versions=versions, fingerprints=fingerprints, status=running)

    def save_status(self, state: str, cause: str | None) -> None:
        self.save_meta(status={"state": state, "cause": cause and scrub(cause)})

    def games_played(self) -> dict[str, int]:
        """The number of finished games in each cell that has any, or that has recorded a call."""
        has_calls = "EXISTS (SELECT 1 FROM calls WHERE match = id AND calls.status = 'answered')"
        sql = f"SELECT cell, sum(status = 'done') FROM matches WHERE status = 'done' OR {has_calls} GROUP BY cell"
        return {row[0]: row[1] for row in self.rows(sql)}

    def restart_unfinished(self, cells: Collection[str]) -> None:
        """Let these cells' unfinished games begin again."""
        unfinished = "match IN (SELECT id FROM matches WHERE cell = ? AND status != 'done')"
        self._write(f"{_SET_ASIDE} WHERE seat >= 0 AND {unfinished}", *((cell,) for cell in cells))
        self._write(f"DELETE FROM moves WHERE {unfinished}", *((cell,) for cell in cells))

    def finished(self) -> set[str]:
        return {row[0] for row in self.rows("SELECT id FROM matches WHERE status = 'done'")}

    def begin_match(self, match: str, cell: str, chain: int, number: int, warmup: bool) -> None:
        sql = "REPLACE INTO matches (id, cell, chain, number, warmup, status) VALUES (?, ?, ?, ?, ?, 'started')"
        self._write(sql, (match, cell, chain, number, warmup))

    def finish_match(self, match: str, outcome: Outcome) -> None:
        columns, parts = ", ".join(f"{name} = ?" for name in vars(outcome)), map(_json, vars(outcome).values())
        self._write(f"UPDATE matches SET status = 'done', {columns} WHERE id = ?", (*parts, match))

    def fail_match(self, match: str, error: str) -> None:
        self._write("UPDATE matches SET status = 'failed', error = ? WHERE id = ?", (scrub(error), match))

    def memories(self, match: str) -> list[Any] | None:
        """Each seat's memory at the end of a match, if it has finished."""
        memories: list[Any] | None = self.decode(self._one("SELECT memories FROM matches WHERE id = ?", match))
        return memories

    def reviews(self, match: str) -> list[dict[str, Any] | None]:
        return list(self.decode(self._one("SELECT reviews FROM matches WHERE id = ?", match)) or [])

    def add_moves(self, moves: Sequence[Move]) -> None:
        rows = ([_json(v) if name in _JSON_FIELDS else v for name, v in move._asdict().items()] for move in moves)
        self._write(f"REPLACE INTO moves VALUES ({', '.join('?' * len(Move._fields))})", *rows)

    def moves(self, match: str) -> list[Move]:
        rows = self.rows("SELECT * FROM moves WHERE match = ? ORDER BY event", match)
        with self._explained():
            return [Move(*row)._replace(**{name: json.loads(row[name]) for name in _JSON_FIELDS}) for row in rows]

    def matches(self) -> list[sqlite3.Row]:
        """In the order of the experiment, not that in which they happened to be played."""
        order = {cell["id"]: index for index, cell in enumerate(self.settings().get("cells", []))}
        columns = "id, cell, chain, number, warmup, status, error, metrics, error_by_round, seats, scores"
        # A run may have gained cells since its settings were read.
        rows = [row for row in self.rows(f"SELECT {columns} FROM matches") if row["cell"] in order]
        return sorted(rows, key=lambda m: (order[m["cell"]], m["chain"], not m["warmup"], m["number"]))

    def scores(self, match: sqlite3.Row) -> list[dict[str, Any]]:
        """The rows that an episode of a backtest has scored. Until it ends, they stand with its predictions."""
        if match["status"] == "done":
            return list(self.decode(match["scores"]) or [])
        return [score for move in self.moves(match["id"]) for score in (move.decision or {}).get("scores", [])]

    def replay(self, key: CallKey) -> tuple[str, dict[str, Any]] | None:
        """The recorded request, as JSON text, and its reply. One that never got to its end makes way for a new try."""
        where = "WHERE (match, seat, event, step) = (?, ?, ?, ?)"
        for request, reply, status in list(self.rows(f"SELECT request, reply, status FROM calls {where}", *key)):
            if status in ("answered", "unanswered"):
                return request, self.decode(reply)
            self._write(f"{_SET_ASIDE} {where}", key)
        return None

    def put_call(
        self, key: CallKey, model: str, request: str, reply: dict[str, Any], cost: float | None, status: CallStatus
    ) -> None:
        counts = (reply["input_tokens"], reply["output_tokens"], reply["retries"])
        row = (*key, model, *counts, cost, _json(reply), request, status)
        self._write(f"REPLACE INTO calls VALUES ({', '.join('?' * len(row))})", row)

    def spent(self) -> float:
        return float(self._one("SELECT total(cost) FROM calls"))

    def dearest_calls(self) -> dict[str, float]:
        sql = "SELECT model, max(cost) FROM calls WHERE status = 'answered' AND cost > 0 GROUP BY model"
        return {row[0]: row[1] for row in self.rows(sql)}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _version(package: str) -> str | None:
    try:
        return version(package)
    except ImportError:
        return None
