"""Opens Excel and OpenDocument workbooks, once it is sure that they fit in memory.

The reader fills in the whole rectangle up to a sheet's farthest cell, so one stray cell can cost gigabytes.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any
from xml.parsers import expat

from som_agents.core.errors import BadInput
from som_agents.logs.tables import MOST_BYTES, MOST_CELLS, Line

MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_MOST_UNZIPPED, _ALWAYS_UNZIPPED, _MOST_COMPRESSION = 600_000_000, 30_000_000, 100
_CHUNK = 4_000_000
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^>]*(?<!/)>(?!</)""")
_SHARED_TEXT = re.compile(rb"""\bt=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})<""")
# The records of an .xlsb file, from [MS-XLSB]. Each has a type and a size, written seven bits to the byte.
_RECORD_HEAD = re.compile(rb"(?s)([\x80-\xff]?.)([\x80-\xff]{0,3}.)")
_ROW, _FILLED_CELLS, _SHARED_CELL, _SHARED_ITEM = 0, range(2, 12), 7, 19


@dataclass(frozen=True)
class Sheet:
    title: str
    is_visible: bool
    _cells: Any

    def lines(self, most: int | None = None) -> Iterator[Line]:
        """A cell that is merged down a column counts in each of its rows."""
        rows = self._cells.to_python(skip_empty_area=False, nrows=most)
        for (top, left), (bottom, right) in getattr(self._cells, "merged_cell_ranges", None) or ():
            if left == right and top < len(rows) and left < len(rows[top]):
                for row in rows[top + 1 : bottom + 1]:
                    row[left] = rows[top][left]
        return enumerate(rows, 1)


def sheets(name: str, data: bytes) -> Iterator[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if data.startswith(MARKS[0]):
            _require_small(name, data)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for about in workbook.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet and (cells := workbook.get_sheet_by_name(about.name)).height:
                yield Sheet(about.name, about.visible == SheetVisibleEnum.Visible, cells)
    except (CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError, RuntimeError, ValueError) as error:
        if isinstance(error, BadInput):
            raise
        raise BadInput(f"{name} is damaged, has a password, or is not a workbook ({error}).") from None


def _require_small(name: str, data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limit = min(_MOST_UNZIPPED, max(_ALWAYS_UNZIPPED, _MOST_COMPRESSION * len(data)))
        if sum(part.file_size for part in archive.infolist()) > limit:
            raise BadInput(f"{name} unpacks to more than the limit of {limit:,} bytes. Save the log as CSV.")
        parts = {part.lower(): part for part in archive.namelist()}
        shared = archive.read(parts["xl/sharedstrings.xml"]) if "xl/sharedstrings.xml" in parts else b""
        lengths = [len(text) for text in re.split(rb"<(?:\w+:)?si\b", shared)[1:]]
        if "xl/sharedstrings.bin" in parts:
            records = _records(archive.read(parts["xl/sharedstrings.bin"]))
            lengths = [len(body) // 2 for kind, body in records if kind == _SHARED_ITEM]
        for key, part in parts.items():
            if key.endswith(".xml") or re.search(r"sheets/[^/]*\.bin$", key):
                extent = _xlsb_extent if key.endswith(".bin") else _xlsx_extent
                with archive.open(part) as file:
                    rows, columns, text = _ods_extent(file) if key == "content.xml" else extent(file, lengths)
                if rows * columns > MOST_CELLS:
                    raise BadInput(
                        f"{name} has cells as far as row {rows:,} and column {_letters(columns)}, which is past the "
                        f"limit of {MOST_CELLS:,} cells. If one is a stray, delete it: Ctrl+End goes there."
                    )
                if text > MOST_BYTES:
                    raise BadInput(f"{name} holds more than the limit of {MOST_BYTES:,} bytes of text.")


def _xlsx_extent(file: IO[bytes], lengths: list[int]) -> tuple[int, int, int]:
    """The last row and column that hold anything, and the size of the shared texts once each cell has its copy."""
    rows = columns = text = 0
    rest = b""
    while chunk := file.read(_CHUNK):
        chunk = rest + chunk
        rest = chunk[-200:]
        if found := _FILLED_CELL.findall(chunk):
            rows = max(rows, *map(int, {row for _, row in found}))
            columns = max(columns, *map(_column_number, {letters for letters, _ in found}))
        text += sum(lengths[index] for index in map(int, _SHARED_TEXT.findall(chunk)) if index < len(lengths))
    return rows, columns, text


def _xlsb_extent(file: IO[bytes], lengths: list[int]) -> tuple[int, int, int]:
    """The same for a binary sheet. A row's record begins with its number, and a cell's with its column's."""
    rows = columns = text = row = 0
    for kind, body in _records(file.read()):
        number = int.from_bytes(body[:4], "little") + 1
        if kind == _ROW:
            row = number
        elif kind in _FILLED_CELLS:
            rows, columns = max(rows, row), max(columns, number)
            if kind == _SHARED_CELL and (index := int.from_bytes(body[8:12], "little")) < len(lengths):
                text += lengths[index]
    return rows, columns, text


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while head := _RECORD_HEAD.match(data, at):
        kind, size = (sum((byte & 127) << 7 * place for place, byte in enumerate(part)) for part in head.groups())
        at = head.end() + size
        yield kind, data[head.end() : at]


def _ods_extent(file: IO[bytes]) -> tuple[int, int, int]:
    """The same for all sheets, one below the other. A row or a cell may stand for many that are alike."""
    rows = columns = text = above = row = column = row_count = copies = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal rows, columns, text, above, row, column, row_count, copies
        if tag == "table:table":
            above, row = rows, 0
        elif tag == "table:table-row":
            row_count = int(attributes.get("table:number-rows-repeated", 1))
            row, column = row + row_count, 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            count = int(attributes.get("table:number-columns-repeated", 1))
            column, copies = column + count, count * row_count
            if any(key.startswith("office:") or key == "table:formula" for key in attributes):
                rows, columns = above + row, max(columns, column)
                text += copies * len(attributes.get("office:string-value", ""))

    def characters(data: str) -> None:
        nonlocal text
        text += copies * len(data.strip())

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.CharacterDataHandler = start, characters
    parser.ParseFile(file)
    return rows, columns, text


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""
