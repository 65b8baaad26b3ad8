"""A run is one SQLite file: its settings, matches, moves and model calls. docs/runs.md has the format."""

import json
import platform
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from som_agents.core.errors import BadInput, SomError
from som_agents.results.records import CallKey, Move, Outcome

FORMAT_VERSION = 1
_APPLICATION_ID = 0x534F4D41  # "SOMA"
_PACKAGES = ("som-agents", "langgraph", "langchain-core", "langchain-openai", "transformers", "torch")
_JSON_FIELDS = ("action", "variables", "decision")
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE matches (
    id TEXT PRIMARY KEY, cell TEXT NOT NULL, chain INTEGER NOT NULL, number INTEGER NOT NULL,
    warmup INTEGER NOT NULL, status TEXT NOT NULL, error TEXT,
    metrics TEXT, error_by_round TEXT, reviews TEXT, memories TEXT
);
CREATE TABLE moves (
    match TEXT NOT NULL, event INTEGER NOT NULL, round INTEGER NOT NULL, seat INTEGER NOT NULL,
    player TEXT NOT NULL, agent TEXT NOT NULL, kind TEXT NOT NULL, action TEXT NOT NULL, fallback TEXT,
    variables TEXT NOT NULL, result TEXT, decision TEXT NOT NULL,
    PRIMARY KEY (match, event)
);
CREATE TABLE calls (
    match TEXT NOT NULL, seat INTEGER NOT NULL, event INTEGER NOT NULL, step TEXT NOT NULL,
    model TEXT NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    retries INTEGER NOT NULL, cost REAL, reply TEXT NOT NULL, request TEXT NOT NULL,
    PRIMARY KEY (match, seat, event, step)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class StorageFailed(SomError):
    """The run's file cannot be read or written."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for this run alone. The system frees the lock if the process dies."""
    if not Store.exists(folder):
        for name in ("moves.csv", "report.html"):
            if (folder / name).exists():
                raise BadInput(f"{folder} has a {name} but no run.db, so it would be overwritten. Use another --out.")
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise BadInput(f"Another process is running in {folder}. Wait for it, or use another --out.") from None
    except OSError as error:
        raise BadInput(f"Cannot use {folder} as a run folder: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


class Store:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._db = connection

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "run.db").exists()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, *, write: bool = False) -> Iterator["Store"]:
        if not (write or cls.exists(folder)):
            raise BadInput(f"There is no run in {folder}: it has no run.db.")
        with _explained(folder):
            connection = sqlite3.connect(folder / "run.db", timeout=30)
        with closing(connection):
            connection.row_factory = sqlite3.Row
            store = cls(folder, connection)
            store._check(write)
            yield store

    def _check(self, write: bool) -> None:
        """Refuse a file that is not a sound run, before anything is written to it."""
        path = self.folder / "run.db"
        is_new = not self._one("SELECT count(*) FROM sqlite_master")
        if is_new and not write:
            raise BadInput(f"{path} holds no run yet.")
        if not is_new and self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise BadInput(f"{path} is not a som-agents run. It was left as it is.")
        if (found := self._one("PRAGMA user_version")) > FORMAT_VERSION:
            raise BadInput(
                f"{path} has format {found}, newer than this release's {FORMAT_VERSION}. Upgrade som-agents."
            )
        with _explained(self.folder):
            if write and self._one("PRAGMA quick_check(1)") != "ok":
                raise sqlite3.DatabaseError("it fails SQLite's integrity check")
            if write:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if is_new:
                self._db.executescript(_SCHEMA)

    def rows(self, sql: str, *values: object) -> Iterator[sqlite3.Row]:
        with _explained(self.folder):
            yield from self._db.execute(sql, values)

    def decode(self, text: str | None) -> Any:
        with _explained(self.folder):
            return None if text is None else json.loads(text)

    def _one(self, sql: str, *values: object) -> Any:
        found = list(self.rows(sql, *values))
        return found[0][0] if found else None

    def _write(self, sql: str, *rows: Sequence[object]) -> None:
        with _explained(self.folder), self._db:
            self._db.executemany(sql, rows)

    def settings(self) -> dict[str, Any]:
        return dict(self.decode(self._one("SELECT value FROM meta WHERE key = 'settings'")) or {})

    def save_settings(self, settings: dict[str, Any]) -> None:
        """Keep the latest settings, and each set of versions that has worked on the run."""
        versions = self.decode(self._one("SELECT value FROM meta WHERE key = 'versions'")) or []
        now = {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}}
        versions += [now] * (now not in versions)
        self._write("REPLACE INTO meta VALUES (?, ?)", ("settings", _json(settings)), ("versions", _json(versions)))

    def finished(self) -> set[str]:
        return {row[0] for row in self.rows("SELECT id FROM matches WHERE status = 'done'")}

    def begin_match(self, match: str, cell: str, chain: int, number: int, warmup: bool) -> None:
        sql = "REPLACE INTO matches (id, cell, chain, number, warmup, status) VALUES (?, ?, ?, ?, ?, 'started')"
        self._write(sql, (match, cell, chain, number, warmup))

    def finish_match(self, match: str, outcome: Outcome) -> None:
        parts = map(_json, (outcome.metrics, outcome.error_by_round, outcome.reviews, outcome.memories))
        columns = "metrics = ?, error_by_round = ?, reviews = ?, memories = ?"
        self._write(f"UPDATE matches SET status = 'done', {columns} WHERE id = ?", (*parts, match))

    def fail_match(self, match: str, error: str) -> None:
        self._write("UPDATE matches SET status = 'failed', error = ? WHERE id = ?", (error, match))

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
        with _explained(self.folder):
            return [Move(*row)._replace(**{name: json.loads(row[name]) for name in _JSON_FIELDS}) for row in rows]

    def matches(self) -> list[sqlite3.Row]:
        """In the order of the experiment, not that in which they happened to be played."""
        order = {cell["id"]: index for index, cell in enumerate(self.settings().get("cells", []))}
        rows = self.rows("SELECT id, cell, chain, number, warmup, status, error, metrics, error_by_round FROM matches")
        return sorted(rows, key=lambda m: (order[m["cell"]], m["chain"], not m["warmup"], m["number"]))

    def call(self, key: CallKey) -> tuple[str, dict[str, Any]] | None:
        """The recorded request, as JSON text, and its reply."""
        sql = "SELECT request, reply FROM calls WHERE (match, seat, event, step) = (?, ?, ?, ?)"
        found = list(self.rows(sql, *key))
        return (found[0]["request"], self.decode(found[0]["reply"])) if found else None

    def add_call(self, key: CallKey, model: str, request: str, reply: dict[str, Any], cost: float | None) -> None:
        counts = (reply["input_tokens"], reply["output_tokens"], reply["retries"])
        row = (*key, model, *counts, cost, _json(reply), request)
        self._write(f"INSERT INTO calls VALUES ({', '.join('?' * len(row))})", row)

    def spent(self) -> float:
        return float(self._one("SELECT total(cost) FROM calls"))

    def calls_in_finished_matches(self) -> int:
        joined = "calls JOIN matches ON id = match"
        return int(self._one(f"SELECT count(*) FROM {joined} WHERE status = 'done' AND model != 'human'"))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _version(package: str) -> str | None:
    try:
        return version(package)
    except ImportError:
        return None


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    path = folder / "run.db"
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
            raise StorageFailed(
                f"Cannot write to {path} ({error}). The disk may be full or read-only. "
                "What was recorded is safe: make room, then run the same command again."
            ) from None
        raise StorageFailed(
            f"{path} is damaged ({error}). It was left as it is. "
            "Restore a copy, try sqlite3's .recover on one, or use another --out."
        ) from None
