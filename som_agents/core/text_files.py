"""Reads text files as people save them, and writes them so that a failure loses nothing."""

import codecs
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO
from uuid import uuid4

from som_agents.core.errors import BadInput, SomError

carried: dict[str, bytes] = {}
"""On a Ray worker, the driver's files, by path."""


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
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with plain line ends and no byte-order mark."""
    data = read_bytes(path, max_bytes=max_bytes)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise BadInput(f"{path} is not a text file. Save it as UTF-8.")


@contextmanager
def replacing(path: str | Path) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` only once it is written whole."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        nameless = _nameless_file(target.parent)
        with open(nameless or draft, "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                _give_name(nameless, draft)
        draft.replace(target)
    except OSError as error:
        raise SomError(f"Cannot write {target}: {error.strerror}. Any earlier file is unchanged.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Remove what killed processes left half written, where the system has no nameless files."""
    for draft in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        with suppress(OSError):
            draft.unlink()


def _nameless_file(folder: Path) -> int | None:
    """On Linux, a file that vanishes if the process is killed."""
    with suppress(OSError, AttributeError):
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _give_name(descriptor: int, path: Path) -> None:
    try:
        # With a directory's descriptor Python calls linkat, which follows the link in /proc.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
    except OSError:
        with open(descriptor, "rb", closefd=False) as source, path.open("wb") as copy:
            source.seek(0)
            shutil.copyfileobj(source, copy)
