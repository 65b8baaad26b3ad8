"""Brings a run.db of an earlier format to the current one. No other code knows the earlier formats."""

import json
import sqlite3
from typing import Any

from som_agents.core.digests import METHODS_PART, as_part
from som_agents.core.secrets import redact


def migrate(db: sqlite3.Connection, version: int) -> None:
    """In a transaction that it leaves open, so that a file changes only if its run really goes on."""
    db.executescript("PRAGMA secure_delete = ON; BEGIN;")
    if version < 2:
        _from_format_1(db)
    db.execute("ALTER TABLE calls ADD COLUMN status TEXT NOT NULL DEFAULT 'answered'")
    db.execute("PRAGMA user_version = 3")


def _from_format_1(db: sqlite3.Connection) -> None:
    db.execute("ALTER TABLE matches ADD COLUMN seats TEXT")
    db.execute("ALTER TABLE matches ADD COLUMN scores TEXT")
    for (text,) in db.execute("SELECT value FROM meta WHERE key = 'settings'").fetchall():
        settings = json.loads(text)
        for model in (model for model in settings["models"].values() if "options" in model):
            model["options"] = redact(model["options"])
        meta = {
            "settings": settings,
            "status": {"state": "stopped", "cause": "The release that made this run did not record why it stopped."},
            "fingerprints": {cell["id"]: _fingerprint(cell, settings["models"]) for cell in settings["cells"]},
        }
        db.executemany("REPLACE INTO meta VALUES (?, ?)", [(key, json.dumps(value)) for key, value in meta.items()])


def _fingerprint(cell: dict[str, Any], models: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept only the models' settings. Its methods had other prompts, and its scripts play as ours do."""
    parts = {f"{key} of the model {name}": as_part(value) for name in models for key, value in models[name].items()}
    methods = "format 1" if any(seat["model"] for seat in cell["seats"]) else None
    return {"digest": None, "parts": parts | {METHODS_PART: "format 1"}, "mixed": [], "methods": methods}
