"""Where output goes: results to standard output; progress, notices and errors to standard error."""

import errno
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from som_agents.core.errors import BadInput, SomError
from som_agents.core.safe_text import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_WIDTH_WHEN_PIPED = 160

stdout = Console(highlight=False, width=None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED)
stderr = Console(stderr=True, highlight=False)


def say(message: object, style: str = "") -> None:
    from som_agents.core.secrets import scrub  # It loads pydantic, for which --help should not wait.

    stderr.print(Text(printable(scrub(str(message))), style=style), soft_wrap=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


class _Notices(logging.Handler):
    """Prints notices. Those about retries come in floods, so it prints at most one of them a second."""

    _last_retry = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "is_retry", False):
            if record.created - self._last_retry < 1:
                return
            self._last_retry = record.created
        say(record.getMessage(), "yellow")


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an error that the user can act on into a short message and an exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    logging.getLogger("som_agents").addHandler(handler := _Notices(logging.WARNING))
    try:
        yield
        sys.stdout.flush()
    except SomError as error:
        say(f"Error: {error}", "red")
        raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None
    except (KeyboardInterrupt, Exception) as error:
        if _was_interrupted(error):
            say("Stopped.", "red")
        elif isinstance(error, OSError) and error.errno in _NO_ROOM:
            # What is still buffered would fail again when Python exits.
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            say(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.", "red")
        else:
            raise
        raise typer.Exit(1) from None
    finally:
        logging.getLogger("som_agents").removeHandler(handler)


def _was_interrupted(error: BaseException | None) -> bool:
    """Ctrl-C during an import may come out as another error."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))
