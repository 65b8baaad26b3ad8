"""Whether a run, a cell or a game is finished, and if not, why."""

from typing import Any

from som_agents.results.database import is_locked
from som_agents.results.store import Store

Status = dict[str, Any]
"""A `state` (finished, running, stopped or failed), and its `cause` in words or None."""

FINISHED: Status = {"state": "finished", "cause": None}


def run_status(store: Store, is_complete: bool) -> Status:
    stored: Status = store.meta("status")
    if is_complete:
        return dict(FINISHED)
    if stored["state"] != "running" or (alive := is_locked(store.folder)):
        return stored
    doubt = ", or it is still running where this folder is not read-only" * (alive is None)
    return {"state": "stopped", "cause": f"Its process was killed, or its machine went down{doubt}."}


def match_status(stored: str, error: str | None, run: Status) -> Status:
    if stored == "done":
        return dict(FINISHED)
    return {"state": "failed", "cause": error} if stored == "failed" else unfinished(run)


def unfinished(run: Status) -> Status:
    """The status of a part of the run that neither finished nor failed by itself."""
    return {"state": "running" if run["state"] == "running" else "stopped", "cause": run["cause"]}
