"""Keeps keys and passwords out of all that is stored or shown."""

import os
import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from pydantic import SecretStr

HIDDEN = "(hidden)"
NO_KEY = "unused"
"""Given to a provider's class that would otherwise take a key from the environment."""

_SECRET_NAME = re.compile(
    r"(api|access|secret|private|subscription|auth)_?key|secret$|pass(w|phrase|code)|credential|bearer|cookie|signature"
    r"|(^|_)(token|auth|authorization|pwd?)$|(access|auth|api|session)token$"
)
_CARRIES_SECRETS = re.compile(r"key$|header|query|prox(y|ies)|(^|_)sig$|^(pass|pin)$")
_PLAIN_WORD = re.compile(r"[a-z_]{1,12}|(b?float|int)\d+")
_IN_TEXT = re.compile(r"(?<=://)[^/\s@]+(?=@)|\b(?:sk-|gsk_|hf_|xai-)[\w-]{20,}|\bAIza[\w-]{20,}|(?<=Bearer )\S{8,}")
_SHORTEST_KEY = 12
_SHORTEST_PASSWORD = 6

_remembered: set[str] = set()


def is_secret_name(name: object) -> bool:
    """Whether a setting of this name holds a key or a password."""
    return bool(_SECRET_NAME.search(str(name).lower().replace("-", "_")))


def may_carry_secrets(name: object) -> bool:
    """Also true of the headers, query and proxy of a request, which say how it travels and not what it asks."""
    return is_secret_name(name) or bool(_CARRIES_SECRETS.search(str(name).lower().replace("-", "_")))


def redact(options: Any) -> Any:
    """A provider's options as they may be stored, at any depth.

    What may carry a secret is left out. A key can stand under any name, so all text but a plain word such as "high"
    is replaced by a short digest, which still shows a change.
    """
    if isinstance(options, Mapping):
        return {str(name): redact(value) for name, value in options.items() if not may_carry_secrets(name)}
    if isinstance(options, list | tuple):
        return [redact(value) for value in options]
    if options is None or isinstance(options, bool | int | float):
        return options
    if not isinstance(options, str):
        return f"{HIDDEN} {type(options).__name__}"
    if _PLAIN_WORD.fullmatch(options) or options.startswith(HIDDEN):
        return options
    return f"{HIDDEN} {blake2b(scrub(options).encode(errors='replace'), digest_size=4).hexdigest()}"


def remember_secrets(settings: Any, *, is_secret: bool = False) -> None:
    """Note the keys and passwords at any depth of these settings or of a model's fields, for `scrub`."""
    if isinstance(settings, SecretStr):
        # A short one is a placeholder, such as "ollama".
        remember_secrets(key := settings.get_secret_value(), is_secret=len(key) >= _SHORTEST_KEY)
    elif isinstance(settings, Mapping):
        for name, value in settings.items():
            remember_secrets(value, is_secret=is_secret or is_secret_name(name) or str(name).lower().endswith("key"))
    elif isinstance(settings, list | tuple):
        for value in settings:
            remember_secrets(value, is_secret=is_secret)
    elif is_secret and isinstance(settings, str) and len(settings) >= _SHORTEST_PASSWORD and not settings.isdigit():
        _remembered.update({settings.removeprefix("Bearer ")} - {NO_KEY})


def scrub(text: str) -> str:
    """A message without any known key, any password in an address, or anything that looks like a key."""
    for name, value in os.environ.items():
        is_working_folder = name == "PWD" and value.startswith("/")
        is_suspect = len(value) >= _SHORTEST_KEY and value in text and not is_working_folder
        if is_suspect and (is_secret_name(name) or name.endswith("_KEY")):
            text = text.replace(value, HIDDEN)
    for value in sorted(_remembered, key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    return _IN_TEXT.sub(HIDDEN, text)
