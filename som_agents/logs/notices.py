"""Notices about a log. Each is logged as a warning, and kept for the report and for `--json`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_log = logging.getLogger(__name__)
_collected: ContextVar[list[str]] = ContextVar("notices")


def notice(message: str) -> None:
    """Say what may make an answer wrong or flattering: the row, the cause, and what to do about it."""
    if message not in (collected := _collected.get([])):
        collected.append(message)
        _log.warning("%s", message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yields the list to which the notices given inside are added, each once."""
    token = _collected.set([])
    try:
        yield _collected.get()
    finally:
        _collected.reset(token)
