"""Reads text files as people save them, and writes them so that a failure loses nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO
from uuid import uuid4

from som_agents.core.errors import BadInput, SomError

carried: dict[str, bytes] = {}
"""On a Ray worker, the driver's files, by path."""

_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257"]
_ENCODINGS += ["cp932", "gb18030", "cp949", "cp950"]


def read_bytes(path: str | Path, *, max_bytes: int) -> bytes:
    if str(path) in carried:
        return carried[str(path)]
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise BadInput(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    return data


def read_text(path: str | Path, *, max_bytes: int) -> str:
    return decode(read_bytes(path, max_bytes=max_bytes), str(path))


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text, with plain line ends and no byte-order mark. Some exports pad their cells with NULs, which go too."""
    try:
        # UTF-16 without its mark may be valid UTF-8 too.
        text = _detected(data, name) if 0 in data[:2] and not encoding else data.decode(encoding or "utf-8")
    except LookupError:
        raise BadInput(f"Unknown encoding {encoding!r}. Give one such as utf-8, cp1252 or cp1250.") from None
    except UnicodeError as error:
        if encoding:
            raise BadInput(f"{name} is not in the encoding {encoding} ({error}).") from None
        text = _detected(data, name)
    return text.removeprefix("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def _detected(data: bytes, name: str) -> str:
    """Bytes do not say which code page they are in, so a reading counts only if most of those that fit agree on it."""
    from charset_normalizer import from_bytes

    if not (matches := from_bytes(data, cp_isolation=_ENCODINGS, threshold=0.5)):
        raise BadInput(f"{name} is not a text file, or its encoding is unknown. Save it as UTF-8.")
    least = min(match.chaos for match in matches)
    readings = {str(match): match.could_be_from_charset for match in matches if match.chaos == least}
    # Western text with many accents scores as chaos, and would pass for Greek or Cyrillic.
    if all(len(text) == len(data) for text in readings):
        with suppress(UnicodeError):
            readings.setdefault(data.decode("cp1252"), ["cp1252"])
    best = max(readings, key=lambda text: len(readings[text]))
    if 2 * len(readings[best]) > sum(map(len, readings.values())):
        return best
    words = zip(*(re.findall(r"[^\x00-@]+", text) for text in readings), strict=False)
    differing = next(spellings for spellings in words if len(set(spellings)) > 1)
    choices = [f"{word[:30]!r} ({min(pages)})" for word, pages in zip(differing, readings.values(), strict=True)]
    raise BadInput(
        f"{name} does not say which encoding it has, and may read {' or '.join(choices)}. "
        'Save it as UTF-8 (in Excel, as "CSV UTF-8"), or name a log\'s encoding with --encoding.'
    )


@contextmanager
def replacing(path: str | Path) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` only once it is written whole."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise SomError(f"Cannot write {target}: {error.strerror}. Any earlier file is unchanged.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Remove what killed processes left half written."""
    for draft in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        with suppress(OSError):
            draft.unlink()
