"""Notices about a log. Each is logged as a warning, and kept for the report and for `--json`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_log = logging.getLogger(__name__)
_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


def notice(message: str) -> None:
    """Say what may make an answer wrong or flattering: the row, the cause, and what to do about it."""
    collected = _collected.get()
    if collected is not None:
        if message in collected:
            return
        collected.append(message)
    _log.warning("%s", message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yields the list to which the notices given inside are added, each once."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
