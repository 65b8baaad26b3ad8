"""A spec is `name` or `name:key=value,key=value`. Commas inside brackets or quotes do not split it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from som_agents.core.errors import BadInput

_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """The name and options. A value stays text unless it is a JSON list or object, or none."""
    name, _, rest = spec.partition(":")
    options: dict[str, Any] = {}
    for part in filter(str.strip, _split(rest, spec)):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        key = key.replace("-", "_")
        if not equals or not key:
            raise BadInput(f"In {spec!r}, write {part.strip()!r} as key=value.")
        if key in options:
            raise BadInput(f"In {spec!r}, {key} is given twice.")
        options[key] = _value(value)
    return name.strip(), options


def format_spec(name: str, options: Mapping[str, Any]) -> str:
    parts = (f"{key}={_spell(value)}" for key, value in options.items())
    return f"{name}:{','.join(parts)}" if options else name


def without_option(spec: str, key: str) -> str:
    """The spec as it would have been written without this option."""
    name, _, rest = spec.partition(":")
    kept = [part for part in _split(rest, spec) if part.partition("=")[0].strip() != key]
    return f"{name}:{','.join(kept).strip()}" if any(map(str.strip, kept)) else name


def _spell(value: Any) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w./:@+-]+", value) and _value(value) == value
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False, default=str)


def _value(text: str) -> Any:
    if text.lower() in ("none", "null"):
        return None
    if text.startswith(("[", "{", '"')):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def _split(text: str, spec: str) -> Iterator[str]:
    start, expected = 0, []
    # A quote opens only where a value can start, so an apostrophe in a word is just a letter.
    for token in re.finditer(r"""(?<=[=,:(\[{])\s*("(?:\\.|[^"\\])*"|'[^']*'|["'])|[(){}\[\],]""", text):
        mark = token[0].strip()
        if mark in _CLOSERS:
            expected.append(_CLOSERS[mark])
        elif mark in "'\"" or (mark in _CLOSERS.values() and expected[-1:] != [mark]):
            raise BadInput(f"In {spec!r}, {mark} has no partner.")
        elif mark in _CLOSERS.values():
            expected.pop()
        elif mark == "," and not expected:
            yield text[start : token.start()]
            start = token.end()
    if expected:
        raise BadInput(f"In {spec!r}, {expected[-1]} is missing.")
    yield text[start:]
