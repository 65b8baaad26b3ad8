"""Whether a run, a cell or a game is finished, and the reasons for doubt that must go with its figures."""

from typing import Any

from som_agents.results.store import Store

Cell = dict[str, Any]
"""An entry of `Results.cells`."""
Status = dict[str, Any]
"""A `state` (finished, running, stopped or failed), and its `cause` in words or None."""

_STATES = {"running": "Still running.", "stopped": "Stopped early.", "failed": "Failed."}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def run_status(store: Store, is_finished: bool) -> Status:
    stored: Status = store.meta("status")
    if is_finished:
        return {"state": "finished", "cause": None}
    if stored["state"] != "running" or (alive := store.is_being_written()):
        return stored
    doubt = ", or it is still running where this folder is not read-only" * (alive is None)
    return {"state": "stopped", "cause": f"Its process was killed, or its machine went down{doubt}."}


def part_status(is_finished: bool, error: str | None, run: Status) -> Status:
    """That of a cell or a game. If it neither finished nor failed by itself, it shares the run's fate."""
    if is_finished:
        return {"state": "finished", "cause": None}
    state = "failed" if error else "running" if run["state"] == "running" else "stopped"
    return {"state": state, "cause": error or run["cause"]}


def status_in_words(status: Status) -> str:
    """Why a run, a cell or a game is unfinished. For a finished one, nothing."""
    return f"{_STATES.get(status['state'], '')} {status['cause'] or ''}".strip()


def caveats(cell: Cell) -> list[str]:
    """A cell's warnings, why it is unfinished, and its fallback moves, however few."""
    found = list(cell["warnings"])
    if cell["status"]["state"] in ("running", "stopped"):  # The cause of a failure is among the warnings.
        found.append(status_in_words(cell["status"]))
    if fallbacks := cell["usage"]["fallbacks"]:
        found.append(f"It has {counted(fallbacks, 'fallback move')}.")
    return found
