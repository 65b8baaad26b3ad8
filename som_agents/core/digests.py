"""Short digests of values, files and this package's code, which are the same in every process."""

import sys
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from som_agents.core.secrets import is_secret_name

PREFIX = "#"
RELEASE = "som-agents' own code"
METHODS_PART = f"{RELEASE} for the methods and their prompts"

_MOST_LEVELS, _MOST_FILES = 30, 1000
_WHOLE_UP_TO, _SAMPLES, _SAMPLE_BYTES = 64_000_000, 64, 65_536
_METHODS = ("graphs", "planning", "opponents", "llm", "retrieval")


def digest(value: Any) -> str:
    """Of an object that is not plain data, only its class counts."""
    return _of_bytes(_spell(value, ()).encode(errors="backslashreplace"))


def as_part(value: Any) -> Any:
    """A number or a short word stands for itself, so that a message can say how it changed."""
    if isinstance(value, str) and len(value) <= 60 and value.isidentifier():
        return value
    return (value if value == value else "nan") if isinstance(value, bool | int | float | None) else digest(value)


def _of_bytes(data: bytes) -> str:
    return PREFIX + blake2b(data, digest_size=6).hexdigest()


def _spell(value: Any, within: tuple[int, ...]) -> str:
    if value is None or isinstance(value, bool | int | float | str | bytes | PurePath):
        return repr(value)
    if id(value) in within or len(within) > _MOST_LEVELS:
        return "…"
    within = (*within, id(value))
    if isinstance(value, Mapping):
        kept = (pair for pair in value.items() if not (isinstance(pair[1], str) and is_secret_name(pair[0])))
        return f"{{{','.join(sorted(f'{_spell(key, within)}:{_spell(item, within)}' for key, item in kept))}}}"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(_spell(item, within) for item in value))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(_spell(item, within) for item in value)}]"
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value)
        return _spell(array.tolist(), within) if array.dtype == object else _of_bytes(array.tobytes())
    return type(value).__qualname__


def file_digest(path: Path, *, folders: bool) -> str | None:
    """None if there is no such file. A large one, such as a model's weights, is sampled."""
    try:
        path = path.expanduser()
        if folders and path.is_dir() and (path / "config.json").is_file():
            files = sorted(islice((file for file in path.rglob("*") if file.is_file()), _MOST_FILES))
            return digest({file.relative_to(path).as_posix(): file_digest(file, folders=False) for file in files})
        if not path.is_file():
            return None
        if (size := path.stat().st_size) <= _WHOLE_UP_TO:
            return _of_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
        samples = []
        with path.open("rb") as file:
            for start in range(0, size, size // _SAMPLES):
                file.seek(start)
                samples.append(file.read(_SAMPLE_BYTES))
        return _of_bytes(b"".join([str(size).encode(), *samples]))
    except (OSError, ValueError, RuntimeError):
        return None


@cache
def release_digest(module: str) -> tuple[str, str] | None:
    """The name and the digest of the part of our source to which a module belongs, if that decides play."""
    if module.split(".")[1] in _METHODS:
        return METHODS_PART, _methods_digest()
    file = sys.modules[module].__file__
    if module.startswith("som_agents.games") and file:
        return f"{RELEASE} for {module.rpartition('.')[2]}", file_digest(Path(file), folders=False) or ""
    return None


@cache
def _methods_digest() -> str:
    folders = [Path(import_module(f"som_agents.{package}").__path__[0]) for package in _METHODS]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return digest({file_digest(file, folders=False) for file in files if file.parent.name != "application"})
