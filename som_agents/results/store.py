"""A run is one SQLite file: its settings, matches, moves and model calls. docs/experiments.md has the format."""

import json
import platform
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from som_agents.core.errors import BadInput, SomError
from som_agents.core.text_files import remove_drafts
from som_agents.results.migrations import migrate
from som_agents.results.records import CallKey, CallStatus, Move, Outcome

Row = dict[str, Any]

FORMAT_VERSION = 3

_APPLICATION_ID = 0x534F4D41  # "SOMA"
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE matches (
    id TEXT PRIMARY KEY, cell TEXT NOT NULL, chain INTEGER NOT NULL, number INTEGER NOT NULL,
    warmup INTEGER NOT NULL, status TEXT NOT NULL, error TEXT,
    metrics TEXT, error_by_round TEXT, reviews TEXT, memories TEXT, seats TEXT, scores TEXT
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
    retries INTEGER NOT NULL, cost REAL, reply TEXT NOT NULL, request TEXT NOT NULL, status TEXT NOT NULL,
    PRIMARY KEY (match, seat, event, step)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_JSON_COLUMNS = {"value", *Outcome._fields, "action", "variables", "decision", "reply"}
_PACKAGES = ("som-agents", "langgraph", "langchain-core", "langchain-openai", "transformers", "torch")
# A call that was paid for stays in the run's cost, even if its game is played again. Seat -1 takes it out of the way.
_SET_ASIDE = "UPDATE calls SET step = rowid || '/' || seat || '/' || step, seat = -1"


class StorageFailed(SomError):
    """The run's file cannot be read or written."""


class Store:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder, self._db = folder, connection

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "run.db").exists()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, *, write: bool = False) -> Iterator["Store"]:
        """Any file but a sound run is refused before anything is written to it. A writer has the folder to itself."""
        if not (write or cls.exists(folder)):
            raise BadInput(f"There is no run in {folder}: it has no run.db.")
        with ExitStack() as stack:
            if write:
                stack.callback(_lock(folder).release)
            with _explained(folder):
                db = _connect(folder / "run.db", stack, write)
            db.row_factory = _decoded
            yield cls(folder, db)

    def status(self) -> Row:
        """The stored `state` and its `cause`, unless it says "running" and no process holds the folder."""
        stored: Row = self.meta("status")
        if stored["state"] != "running":
            return stored
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                doubt = ""
        except Timeout:
            return stored
        except (OSError, NotImplementedError):
            doubt = ", or it is still running where this folder is not read-only"
        return {"state": "stopped", "cause": f"Its process was killed, or its machine went down{doubt}."}

    def rows(self, sql: str, *values: object) -> list[Row]:
        with _explained(self.folder):
            return self._db.execute(sql, values).fetchall()

    def _one(self, sql: str, *values: object) -> Any:
        return next((value for row in self.rows(sql, *values) for value in row.values()), None)

    def _write(self, sql: str, *rows: Sequence[object]) -> None:
        with _explained(self.folder), self._db:
            self._db.executemany(sql, rows)

    def _put(self, table: str, *rows: Row) -> None:
        """Add these rows, in place of any with the same key."""
        as_json = partial(json.dumps, ensure_ascii=False)
        values = ([as_json(v) if name in _JSON_COLUMNS else v for name, v in row.items()] for row in rows)
        self._write(f"REPLACE INTO {table} ({', '.join(rows[0])}) VALUES ({', '.join('?' * len(rows[0]))})", *values)

    def meta(self, key: str) -> Any:
        return self._one("SELECT value FROM meta WHERE key = ?", key)

    def save_meta(self, **values: Any) -> None:
        self._put("meta", *({"key": key, "value": value} for key, value in values.items()))

    def settings(self) -> dict[str, Any]:
        return self.meta("settings") or {}

    def save_settings(self, settings: dict[str, Any], fingerprints: dict[str, Any]) -> None:
        """Begin or resume: keep the latest settings and labels, and each set of versions that has worked on the run."""
        before = {cell["id"]: cell["seats"] for cell in self.settings().get("cells", [])}
        relabel = "UPDATE moves SET agent = ? WHERE seat = ? AND match IN (SELECT id FROM matches WHERE cell = ?)"
        for cell in (cell for cell in settings["cells"] if before.get(cell["id"], cell["seats"]) != cell["seats"]):
            self._write(relabel, *((seat["agent"], index, cell["id"]) for index, seat in enumerate(cell["seats"])))
        now = {"python": platform.python_version()}
        now |= {name: found.version for name in _PACKAGES for found in distributions(name=name)}
        versions = self.meta("versions") or []
        versions += [now] * (now not in versions)
        running = {"state": "running", "cause": None}
        self.save_meta(settings=settings, versions=versions, fingerprints=fingerprints, status=running)

    def games_played(self) -> dict[str, int]:
        """The number of finished games in each cell that has any, or that has recorded a call."""
        has_calls = "EXISTS (SELECT 1 FROM calls WHERE match = id AND calls.status = 'answered')"
        sql = f"SELECT cell, sum(status = 'done') AS n FROM matches WHERE status = 'done' OR {has_calls} GROUP BY cell"
        return {row["cell"]: row["n"] for row in self.rows(sql)}

    def restart_unfinished(self, cells: Collection[str]) -> None:
        """Let these cells' unfinished games begin again."""
        unfinished = "match IN (SELECT id FROM matches WHERE cell = ? AND status != 'done')"
        self._write(f"{_SET_ASIDE} WHERE seat >= 0 AND {unfinished}", *((cell,) for cell in cells))
        self._write(f"DELETE FROM moves WHERE {unfinished}", *((cell,) for cell in cells))

    def finished(self) -> set[str]:
        return {row["id"] for row in self.rows("SELECT id FROM matches WHERE status = 'done'")}

    def put_match(self, **columns: Any) -> None:
        self._put("matches", columns)

    def matches(self) -> list[Row]:
        """Without reviews and memories, and in the order of the experiment, not that in which they were played."""
        order = {cell["id"]: index for index, cell in enumerate(self.settings().get("cells", []))}
        columns = "id, cell, chain, number, warmup, status, error, metrics, error_by_round, seats, scores"
        # A run may have gained cells since its settings were read.
        rows = [row for row in self.rows(f"SELECT {columns} FROM matches") if row["cell"] in order]
        return sorted(rows, key=lambda m: (order[m["cell"]], m["chain"], not m["warmup"], m["number"]))

    def memories(self, match: str) -> list[Any]:
        """Each seat's memory at the end of a match, or none if it has not finished."""
        return self._one("SELECT memories FROM matches WHERE id = ?", match) or []

    def reviews(self, match: str) -> list[dict[str, Any] | None]:
        return self._one("SELECT reviews FROM matches WHERE id = ?", match) or []

    def scores(self, match: Row) -> list[Row]:
        """The rows that an episode of a backtest has scored. Until it ends, they stand with its predictions."""
        if match["status"] == "done":
            return match["scores"] or []
        return [score for move in self.moves(match["id"]) for score in (move.decision or {}).get("scores", [])]

    def add_moves(self, moves: Sequence[Move]) -> None:
        self._put("moves", *(move._asdict() for move in moves))

    def moves(self, match: str) -> list[Move]:
        return [Move(**row) for row in self.rows("SELECT * FROM moves WHERE match = ? ORDER BY event", match)]

    def replay(self, key: CallKey) -> Row | None:
        """The recorded `request`, as JSON text, and its `reply`. One that never ended makes way for a new try."""
        where = "WHERE (match, seat, event, step) = (?, ?, ?, ?)"
        for call in self.rows(f"SELECT request, reply, status FROM calls {where}", *key):
            if call["status"] in ("answered", "unanswered"):
                return call
            self._write(f"{_SET_ASIDE} {where}", key)
        return None

    def put_call(
        self, key: CallKey, model: str, asked: str, reply: Row, cost: float | None, status: CallStatus
    ) -> None:
        counts = {name: reply[name] for name in ("input_tokens", "output_tokens", "retries")}
        call = {"model": model, "request": asked, "reply": reply, "cost": cost, "status": status}
        self._put("calls", key._asdict() | counts | call)

    def spent(self) -> float:
        return float(self._one("SELECT total(cost) FROM calls"))

    def dearest_calls(self) -> dict[str, float]:
        sql = "SELECT model, max(cost) AS cost FROM calls WHERE status = 'answered' AND cost > 0 GROUP BY model"
        return {row["model"]: row["cost"] for row in self.rows(sql)}


def _decoded(cursor: sqlite3.Cursor, values: tuple[Any, ...]) -> Row:
    pairs = zip((column[0] for column in cursor.description), values, strict=True)
    return {name: json.loads(value) if value and name in _JSON_COLUMNS else value for name, value in pairs}


def _lock(folder: Path) -> FileLock:
    """The system frees it if the process dies."""
    for name in () if Store.exists(folder) else ("moves.csv", "report.html", "repeat.toml", "predictions.csv"):
        if (folder / name).exists():
            raise BadInput(f"{folder} has a {name} but no run.db, so it would be overwritten. Use another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A reader holds it for an instant, to see whether the run is alive.
        (lock := FileLock(folder / ".lock")).acquire(timeout=0.3)
    except Timeout:
        raise BadInput(f"Another process is running in {folder}. Wait for it, or use another --out.") from None
    except OSError as error:
        raise BadInput(f"Cannot use {folder} as a run folder: {error.strerror}.") from None
    remove_drafts(folder)
    remove_drafts(folder / "opponent-models")
    return lock


def _connect(path: Path, stack: ExitStack, write: bool) -> sqlite3.Connection:
    db = stack.enter_context(closing(sqlite3.connect(path, timeout=30)))
    try:
        version = _version(db, path, write)
    except sqlite3.OperationalError:
        if write:
            raise
        # SQLite reads a write-ahead log through shared memory, which a read-only or network folder cannot give.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="som-agents-")))
        for file in path.parent.glob("run.db*"):
            shutil.copyfile(file, scratch / file.name)
        db = stack.enter_context(closing(sqlite3.connect(scratch / path.name)))
        version = _version(db, path, write)
    if write:
        if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        stack.callback(_remove_log, db)
    if not version:
        db.executescript(_SCHEMA)
    elif version < FORMAT_VERSION:
        if not write:  # Reading leaves a file as it is.
            db.backup(copy := stack.enter_context(closing(sqlite3.connect(""))))
            db = copy
        migrate(db, version)
    return db


def _version(db: sqlite3.Connection, path: Path, write: bool) -> int:
    """That of the file's format, or 0 for a new file."""
    sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ((application, version, tables),) = db.execute(sql).fetchall()
    if not (tables or write):
        raise BadInput(f"{path} holds no run yet.")
    if tables and application != _APPLICATION_ID:
        raise BadInput(f"{path} is not a som-agents run. It was left as it is.")
    if version not in range(FORMAT_VERSION + 1):
        raise BadInput(f"{path} has format {version}, newer than this release's {FORMAT_VERSION}. Upgrade som-agents.")
    return int(version) if tables else 0


def _remove_log(db: sqlite3.Connection) -> None:
    """Without its write-ahead log the run is one file, which opens from any kind of folder."""
    with suppress(sqlite3.Error):
        db.rollback()
        db.executescript("PRAGMA busy_timeout = 200; PRAGMA journal_mode = DELETE;")


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except (sqlite3.OperationalError, OSError) as error:
        raise StorageFailed(
            f"Cannot use {folder / 'run.db'} ({error}). The disk may be full or read-only. "
            "What was recorded is safe: make room, then run the same command again."
        ) from None
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        raise StorageFailed(
            f"{folder / 'run.db'} is damaged ({error}). It was left as it is. "
            "Restore a copy, try sqlite3's .recover on one, or use another --out."
        ) from None
