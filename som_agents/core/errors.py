"""The errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class SomError(Exception):
    """Something failed, and the message says what to do about it.

    Example:
        >>> from som_agents import BadInput, NoAnswer
        >>> issubclass(BadInput, SomError) and issubclass(NoAnswer, SomError)
        True
    """


class BadInput(SomError, ValueError):
    """A name, option, file or pairing that cannot be used.

    Example:
        >>> from som_agents.games import Number
        >>> try:
        ...     Number(9, 1)
        ... except BadInput as error:
        ...     print(error)
        No legal number lies from 9 to 1.
    """


class IllegalMove(BadInput):
    """An action outside the legal ones."""


def unknown(kind: str, name: object, known: Iterable[str]) -> BadInput:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none."
    return BadInput(f"Unknown {kind} {name!r}.{hint} {choices}")


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        install = f"pip install 'som-agents[{extra}]', or in a clone pip install '.[{extra}]'"
        raise BadInput(f"This needs the {extra} extra ({error}). Run: {install}") from None
