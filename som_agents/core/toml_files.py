"""Reads and writes TOML, within limits of size and nesting."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.core.text_files import read_text

MOST_BYTES, MOST_LEVELS = 1_000_000, 20

_KEY_PART = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
# The parser's memory grows with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]{{0,9}}(?:{_KEY_PART}[ \t]*\.[ \t]*){{{10 * MOST_LEVELS}}}", re.MULTILINE)


def read_toml(path: str | Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MOST_BYTES)
    if _DEEP_KEY.search(text):
        raise BadInput(f"{path} nests tables past the limit of {MOST_LEVELS} levels.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = " Put a Windows path in 'single quotes'." if "escape" in str(error).lower() else ""
        raise BadInput(f"{path} is not valid TOML: {str(error)[:200]}.{hint}") from None


def check_nesting(data: object, name: object) -> None:
    """Refuse lists and tables so deep that code which walks them would overflow its stack."""
    level = [data]
    for _ in range(MOST_LEVELS + 1):
        nests = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}.values()
        if not nests:
            return
        level = [part for item in nests for part in (item.values() if isinstance(item, Mapping) else item)]
    raise BadInput(f"{name} nests lists or tables past the limit of {MOST_LEVELS} levels.")


def as_toml(data: Mapping[str, Any]) -> str:
    """One line for each key. TOML has no null, so a key of None is left out."""
    return "".join(f"{pair}\n" for pair in _pairs(data))


def _pairs(data: Mapping[str, Any]) -> list[str]:
    names = {key: key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key) for key in data}
    return [f"{names[key]} = {_value(value)}" for key, value in data.items() if value is not None]


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
