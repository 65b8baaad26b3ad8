"""Reads text files as people save them, and writes them so that a failure loses nothing."""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO
from uuid import uuid4

from som_agents.core.errors import BadInput, SomError

carried: dict[str, bytes] = {}
"""On a Ray worker, the driver's files, by path."""

_BYTE_ORDER_MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "cp950", "cp1253", "cp1254", "mac_roman")
_SAMPLE = 1_000_000
_BREAKS = str.maketrans(dict.fromkeys(',;|"\t\r\n', " "))
# What other code pages look like in Windows-1252, and Western words do not.
_GARBLED = re.compile(
    r"[À-ÿ][¡-ÿ]{3}|^[¡-ÿ]?[À-ÿ][¡-ÿ]+$|^[¡-¿][À-ÿ]$"  # no plain letter for long
    r"|[a-z][À-ÖØ-ÞŠŽŸ]|[ÂÃ][¡-¿]"  # a capital inside a word, or UTF-8
    r"|[¢-©¬¯±³¶\xb8¹¼-¾÷ƒ†‡‰\u02c6\u02dc\u201a][a-zÀ-ÿ]"  # a sign in place of a letter
    r"|[a-zÀ-ÿ][¡-¨¬¯±¶\xb8¹¼-¿÷ƒ‰\u02c6\u02dc\u201a]"
)


class NotText(BadInput):
    pass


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


def decode(data: bytes, name: str, expected: Iterable[str] = ()) -> str:
    """Unicode or Windows-1252 as text, with plain line ends and no byte-order mark.

    Bytes do not say which other code page they are in. One is used only if it spells the `expected` words.
    """
    encoding = next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    if not encoding and (0 in data[:2] or data[:40].count(0) > 4):
        encoding = "utf-16-be" if data[:40:2].count(0) > data[1:40:2].count(0) else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8-sig")
        # Some exports pad their cells with NULs.
        text = text if encoding else text.replace("\0", "")
    except UnicodeDecodeError as error:
        is_binary = encoding or 0 in data
        text = "\0" if is_binary else _in_code_page(data, name, expected, data.count(b"\n", 0, error.start) + 1)
    if "\0" in text:
        raise NotText(f"{name} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _in_code_page(data: bytes, name: str, expected: Iterable[str], line: int) -> str:
    words = re.findall(r"[^\x00-\x7f]+", " ".join(expected))
    for encoding in _CODE_PAGES if words else ():
        start = unicodedata.normalize("NFKC", data[:_SAMPLE].decode(encoding, "replace")).casefold()
        if any(word in start for word in words):
            with suppress(UnicodeDecodeError):
                return data.decode(encoding)
    with suppress(UnicodeDecodeError):
        text = data.decode("cp1252")
        accented = [word for word in set(text[:_SAMPLE].translate(_BREAKS).split(" ")) if not word.isascii()]
        if 4 * sum(bool(_GARBLED.search(word)) for word in accented) <= len(accented):
            return text
    raise BadInput(
        f"{name}, line {line}: the encoding is neither UTF-8 nor Western European, and the file does not say which "
        'it is. Save it as UTF-8 (in Excel, as "CSV UTF-8").'
    )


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
