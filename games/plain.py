"""Turns an application's values into the plain ones that a view holds: NumPy's, decimals, UUIDs, dates and enums."""

import logging
import math
import re
from collections.abc import Mapping
from copy import copy
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from numbers import Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

from som_agents.core.errors import BadInput
from som_agents.games.spaces import Space, as_lists, is_number

LARGEST_NUMBER = 1e100
"""Forecasters square numbers and add them up, which must not overflow."""

_LARGEST_INT = 2**63 - 1
_NUMERAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_log = logging.getLogger("som_agents")


class NotPlain(BadInput):
    """A value that a view cannot hold."""


def plain(value: Any, where: str) -> Any:
    """The value as JSON and checkpointers can hold it. `where` names it in an error."""
    kind = type(value)
    if kind is str or kind is bool or value is None or (kind is int and abs(value) <= _LARGEST_INT):
        return value
    if kind is float or kind is int:
        if LARGEST_NUMBER < abs(value) < math.inf:
            raise NotPlain(f"{where} holds a number beyond ±{LARGEST_NUMBER:g}, which is the limit in a view.")
        return float(value)
    if isinstance(value, list | tuple | range):
        parts = [plain(part, where) for part in value]
        return tuple(parts) if isinstance(value, tuple) else parts
    if isinstance(value, Space):
        space = copy(value)
        # A whole range must keep whole bounds, however wide it is.
        space.update(plain(dict(value), where), **{key: part for key, part in value.items() if type(part) is int})
        return space
    if isinstance(value, Mapping):
        return {plain(key, where): plain(part, where) for key, part in value.items()}
    return plain(_converted(value, where), where)


def _converted(value: Any, where: str) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # What pandas has for a missing value.
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | UUID | PurePath) or type(value).__name__ == "datetime64":
        return str(value)[:]
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return listed
    if isinstance(value, Decimal | Real):
        number: Any = value
        is_whole = math.isfinite(number) and not isinstance(number, float) and number == int(number)
        return int(number) if is_whole else float(number)
    raise NotPlain(
        f"{where} holds {value!r:.60}, of type {type(value).__name__}. A view takes text, numbers, lists and dicts."
    )


def plain_action(action: Any, legal: Mapping[str, Any] | None, where: str) -> Any:
    """A plain action, in which a number that came as text is a number again. It need not be legal now."""
    value = plain(action, where)
    if legal is None or value is None:
        return value
    if "options" in legal or "item" in legal:
        value = as_lists(value)
    if "fields" in legal and isinstance(value, dict):
        return {name: plain_action(part, legal["fields"].get(name), where) for name, part in value.items()}
    if "item" in legal and isinstance(value, list):
        return [plain_action(part, legal["item"], where) for part in value]
    if "options" in legal and isinstance(value, str) and value not in legal["options"]:
        number = as_number(value, where)
        return number if number in legal["options"] else value
    if legal.get("kind") != "number" or is_number(value := as_number(value, where)):
        return value
    # The separators and units of "$400", "1,200" and "400 EUR" could be read in several ways.
    is_formatted = isinstance(value, str) and any(map(str.isdigit, value)) and sum(map(str.isalpha, value)) <= 3
    if is_formatted or isinstance(value, float):
        raise BadInput(f"{where} should be a number, such as 1200.5, and is {value!r:.60}.")
    _warn_of_other_move(legal["name"], type(value).__name__)
    return value


def as_number(value: Any, where: str) -> Any:
    """The number that a text spells, or else the value as it is."""
    is_numeral = isinstance(value, str) and _NUMERAL.fullmatch(value.strip())
    return plain(Decimal(value), where) if is_numeral else value


@lru_cache(maxsize=256)
def _warn_of_other_move(name: str, kind: str) -> None:
    _log.warning("The history has a %s where a %r is a number. Forecasts of numbers cannot learn from it.", kind, name)


def episode_name(episode: Any) -> Any:
    if isinstance(episode, int) and abs(episode) > _LARGEST_INT:
        return str(episode)
    # As JSON has it, since a stored memory must name the same episode.
    name = plain(episode, "The episode")
    return [episode_name(part) for part in name] if isinstance(name, list | tuple) else name
