"""Opens run.db: its schema, its lock, read-only folders, and errors in words."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from som_agents.core.errors import BadInput, SomError
from som_agents.core.text_files import remove_drafts
from som_agents.results.migrations import migrate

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
_OUR_FILES = ("moves.csv", "report.html", "repeat.toml", "predictions.csv")
# A reader holds the lock for an instant, to see whether the run is alive.
_SECONDS_FOR_THE_LOCK = 0.3


class StorageFailed(SomError):
    """The run's file cannot be read or written."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for this run alone. The system frees the lock if the process dies."""
    if not (folder / "run.db").exists():
        for name in _OUR_FILES:
            if (folder / name).exists():
                raise BadInput(f"{folder} has a {name} but no run.db, so it would be overwritten. Use another --out.")
    lock = FileLock(folder / ".lock", timeout=_SECONDS_FOR_THE_LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise BadInput(f"Another process is running in {folder}. Wait for it, or use another --out.") from None
    except OSError as error:
        raise BadInput(f"Cannot use {folder} as a run folder: {error.strerror}.") from None
    try:
        remove_drafts(folder)
        remove_drafts(folder / "opponent-models")
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool | None:
    """Whether a process is running in the folder, or None if that cannot be told from here."""
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
    except (OSError, NotImplementedError):
        return None


@contextmanager
def connected(folder: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """A connection to a sound run. Any other file is refused before anything is written to it."""
    with ExitStack() as stack:
        with explained(folder, write=write):
            db = _connect(folder / "run.db", stack) if write else _connect_to_read(folder / "run.db", stack)
            if (version := _checked_version(db, folder / "run.db", write)) < FORMAT_VERSION:
                if not write:  # Reading leaves a file as it is.
                    db.backup(temporary := stack.enter_context(closing(sqlite3.connect(""))))
                    db = temporary
                migrate(db, version)
        db.row_factory = sqlite3.Row
        try:
            yield db
        finally:
            if write:
                # Without its write-ahead log the run is one file, which opens from any kind of folder.
                with suppress(sqlite3.Error):
                    db.rollback()
                    db.executescript("PRAGMA busy_timeout = 200; PRAGMA journal_mode = DELETE;")


def _connect(path: Path, stack: ExitStack, query: str = "") -> sqlite3.Connection:
    target = f"{path.resolve().as_uri()}?{query}" if query else path
    db = stack.enter_context(closing(sqlite3.connect(target, timeout=30, uri=bool(query))))
    db.execute("PRAGMA schema_version").fetchall()
    return db


def _connect_to_read(path: Path, stack: ExitStack) -> sqlite3.Connection:
    """SQLite reads a write-ahead log through shared memory, which a read-only or network folder cannot give."""
    try:
        return _connect(path, stack)
    except sqlite3.OperationalError:
        logs = [log for end in ("wal", "journal") if (log := path.with_name(f"{path.name}-{end}")).exists()]
        if not logs:
            return _connect(path, stack, "immutable=1")
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="som-agents-")))
    try:
        for file in (path, *logs):
            shutil.copyfile(file, scratch / file.name)
    except OSError as error:
        raise StorageFailed(f"Cannot read {path}: {error.strerror}.") from None
    return _connect(scratch / path.name, stack)


def _checked_version(db: sqlite3.Connection, path: Path, write: bool) -> int:
    def one(sql: str) -> Any:
        return db.execute(sql).fetchall()[0][0]

    is_new = not one("SELECT count(*) FROM sqlite_master")
    if is_new and not write:
        raise BadInput(f"{path} holds no run yet.")
    if not is_new and one("PRAGMA application_id") != _APPLICATION_ID:
        raise BadInput(f"{path} is not a som-agents run. It was left as it is.")
    if (found := one("PRAGMA user_version")) not in range(FORMAT_VERSION + 1):
        raise BadInput(f"{path} has format {found}, newer than this release's {FORMAT_VERSION}. Upgrade som-agents.")
    if write:
        if one("PRAGMA quick_check(1)") != "ok":
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    if is_new:
        db.executescript(_SCHEMA)
    return FORMAT_VERSION if is_new else int(found)


@contextmanager
def explained(folder: Path, *, write: bool) -> Iterator[None]:
    path = folder / "run.db"
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if not code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
            raise StorageFailed(
                f"{path} is damaged ({error}). It was left as it is. "
                "Restore a copy, try sqlite3's .recover on one, or use another --out."
            ) from None
        if not write:
            raise StorageFailed(f"Cannot read {path} ({error}).") from None
        raise StorageFailed(
            f"Cannot write to {path} ({error}). The disk may be full or read-only. "
            "What was recorded is safe: make room, then run the same command again."
        ) from None
