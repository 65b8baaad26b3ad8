"""What must go with a cell's figures wherever they are shown: the reasons for doubt."""

from typing import Any

Cell = dict[str, Any]

_STATES = {"running": "Still running.", "stopped": "Stopped early.", "failed": "Failed."}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def status_in_words(status: dict[str, Any]) -> str:
    """Why a run, a cell or a game is unfinished. For a finished one, nothing."""
    return "" if status["state"] == "finished" else f"{_STATES[status['state']]} {status['cause'] or ''}".strip()


def caveats(cell: Cell) -> list[str]:
    """A cell's warnings, why it is unfinished, and its fallback moves, however few."""
    found = list(cell["warnings"])
    if cell["status"]["state"] in ("running", "stopped"):  # The cause of a failure is among the warnings.
        found.append(status_in_words(cell["status"]))
    if fallbacks := cell["usage"]["fallbacks"]:
        found.append(f"It has {counted(fallbacks, 'fallback move')}.")
    return found
