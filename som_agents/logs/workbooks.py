"""Opens Excel and OpenDocument workbooks, once it is sure that they fit in memory.

The reader fills in the whole rectangle up to a sheet's farthest cell, so one stray cell can cost gigabytes.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from som_agents.core.errors import BadInput
from som_agents.logs.tables import MOST_BYTES, MOST_CELLS

MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_CELL = rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,7})(\d{1,10})["'][^>]*(?<!/)>(?!</)"""
# A record of an .xlsb file ([MS-XLSB]) has a type and a size, written seven bits to the byte.
_RECORD = re.compile(rb"(?s)([\x80-\xff]?.)([\x80-\xff]{0,3}.)")


def sheets(name: str, data: bytes) -> Iterator[tuple[str, bool, list[list[Any]]]]:
    """Each sheet's title, whether it is visible, and its rows. A cell merged down a column counts in each row."""
    parts: list[bytes] = []
    try:
        parts = _measured(name, data) if data.startswith(MARKS[0]) else []
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for about in (about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet):
            rows = (sheet := book.get_sheet_by_name(about.name)).to_python(skip_empty_area=False)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
                    row[left] = rows[top][left]
            yield about.name, about.visible == SheetVisibleEnum.Visible, rows
    except (BadInput, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # A panic of the reader is no Exception.
        if not re.search("TimeDelta|days=|out of range", str(error)):
            raise BadInput(f"{name} is damaged, has a password, or is not a workbook ({error}).") from None
        numbers = re.findall(_CELL + rb"(?:<f>[^<]*</f>)?<v>(-?[\d.]+(?:[eE][-+]?\d+)?)<", b"".join(parts))
        column, line, _ = max(numbers, key=lambda cell: abs(float(cell[2])), default=(b"", b"", b""))
        cell = f"cell {(column + line).decode()}" if line else "a cell"
        raise BadInput(f"{name}: {cell} holds a date far out of range. Correct it, or format it as a number.") from None


def _measured(name: str, data: bytes) -> list[bytes]:
    """The parts that hold cells, unless they are too large."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > min(3 * MOST_BYTES, max(3e7, 100 * len(data))):
            raise BadInput(f"{name} unpacks to more than a workbook of its size may. Save the log as CSV.")
        parts = {p: archive.read(p) for p in archive.namelist() if re.search(r"sheets/[^/]+$|^content.xml", p)}
        shared = b"".join(archive.read(p) for p in archive.namelist() if p.lower() == "xl/sharedstrings.xml")
    # Each cell gets its own copy of a shared text.
    sizes = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])))
    uses = (int(number) for part in parts.values() for number in re.findall(rb't="s"[^>]*><v>(\d{1,9})', part))
    if sum(sizes.get(number, 0) for number in uses) > MOST_BYTES:
        raise BadInput(f"{name} holds more than the limit of {MOST_BYTES:,} bytes of text.")
    for part, content in parts.items():
        cells = _xlsb_cells if part.endswith(".bin") else _ods_cells if part == "content.xml" else _xlsx_cells
        rows, columns = map(max, zip((0, 0), *cells(content), strict=True))
        if rows * columns > MOST_CELLS:
            raise BadInput(
                f"{name} has cells as far as row {rows:,} and column {_letters(columns)}, which is past the limit of "
                f"{MOST_CELLS:,} cells. If one is a stray, delete it: Ctrl+End goes there."
            )
    return list(parts.values())


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""


def _xlsx_cells(content: bytes) -> Iterator[tuple[int, int]]:
    """The row and the column of each filled cell that may lie farthest. So do the next two."""
    last_rows = {cell[1]: cell[2] for cell in re.finditer(_CELL, content)}
    for letters, row in last_rows.items():
        yield int(row), sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _xlsb_cells(content: bytes) -> Iterator[tuple[int, int]]:
    at = row = 0
    while head := _RECORD.match(content, at):
        kind, size = (sum((byte & 127) << 7 * place for place, byte in enumerate(part)) for part in head.groups())
        at, number = head.end() + size, int.from_bytes(content[head.end() : head.end() + 4], "little") + 1
        row = number if kind == 0 else row
        if 2 <= kind < 12:
            yield row, number


def _ods_cells(content: bytes) -> Iterator[tuple[int, int]]:
    row = column = 0
    for tag in re.finditer(rb"<table:(?:covered-)?table(-row|-cell|)(?=[\s/>])([^>]*)>", content):
        count = int(found[1]) if (found := re.search(rb"-repeated=.(\d+)", tag[2])) else 1
        row, column = {b"": (0, 0), b"-row": (row + count, 0), b"-cell": (row, column + count)}[tag[1]]
        if b"office:value" in tag[2]:
            yield row, column
