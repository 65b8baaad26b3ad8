"""Finds the table in a CSV, TSV, Excel or JSON Lines file, or a DataFrame. Its cells stay as they were written."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from som_agents.core.errors import BadInput, unknown
from som_agents.core.text_files import read_bytes
from som_agents.graphs.forecasting.tabular.format import name_key

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[str, Path, "DataFrame", Sequence[Mapping[str, Any]]]
Line = tuple[int, Sequence[Any]]

MOST_BYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 200_000_000, 500_000, 100, 10_000_000

_MOST_BYTES_UNZIPPED = 600_000_000
_LINES_ABOVE_HEADER, _CHARS_ABOVE_HEADER = 50, 100_000
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BYTE_ORDER_MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_OLD_ENCODINGS = ("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "cp950", "cp1253", "cp1254", "mac_roman")
_NOT_DATA = ("```", "//", "#")


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Sequence[Any]]
    """By `name_key`."""
    rows: Sequence[int]
    """The number by which the user finds each row: its line in a file, or its position in a DataFrame."""
    separator: str = ""

    def fault(self, index: int, cause: str) -> BadInput:
        return BadInput(f"{self.name}, row {self.rows[index]}: {cause}")


def read_table(source: Source, needed: Sequence[str]) -> Table:
    """`needed` are the names of columns that must be there. They also tell the header from a title."""
    if isinstance(source, str | Path):
        return _from_file(source, needed)
    if hasattr(source, "columns") and hasattr(source, "index"):
        return _from_frame(source, needed)
    if isinstance(source, Sequence) and not isinstance(source, bytes):
        return _from_records("The log", enumerate(source), needed)
    raise BadInput(f"A log is a file's path, a pandas DataFrame or a list of dicts, not {type(source).__name__}.")


def _from_file(path: str | Path, needed: Sequence[str]) -> Table:
    data = read_bytes(path, max_bytes=MOST_BYTES)
    if data.startswith(_WORKBOOK_MARKS):
        return _from_workbook(str(path), data, needed)
    # Bytes do not say which old code page they are in, but only the right one spells the needed columns.
    first: BadInput | None = None
    for text in _decodings(data):
        try:
            return _from_text(str(path), text, needed)
        except _NoHeader as error:
            first = first or error
    raise first or BadInput(f"{path} is not a CSV, TSV, Excel or JSON Lines file.")


class _NoHeader(BadInput):
    pass


def _decodings(data: bytes) -> Iterator[str]:
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)]
    if not marked and data[:40].count(0) > 4:
        marked = ["utf-16-be" if data[:40:2].count(0) > data[1:40:2].count(0) else "utf-16-le"]
    for encoding in marked[:1] or ("utf-8-sig", *_OLD_ENCODINGS):
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            # Some exports pad their cells with NULs, but in a file that is not UTF-8 they are a sign of binary data.
            text = text.replace("\0", "") if encoding == "utf-8-sig" else text
            if "\0" not in text:
                yield text.replace("\r\n", "\n").replace("\r", "\n")
            if encoding == "utf-8-sig":
                return


def _from_text(name: str, text: str, needed: Sequence[str]) -> Table:
    head = text[:_CHARS_ABOVE_HEADER]
    if not text.strip():
        raise BadInput(f"{name} is empty.")
    start = re.sub(r"(?m)^\s*(```|//|#).*", "", head).lstrip()
    if re.match(r"\[\s*\{", start):
        return _from_records(name, enumerate(_json(name, 1, text), 1), needed)
    if start.startswith("{"):
        lines = ((number, line.strip().removesuffix(",")) for number, line in enumerate(text.split("\n"), 1))
        records = ((n, _json(name, n, line)) for n, line in lines if line and not line.startswith(_NOT_DATA))
        return _from_records(name, records, needed)
    tops = {mark: list(islice(_split(name, head, mark, strict=False), _LINES_ABOVE_HEADER)) for mark in ",;\t|"}
    separator = max(tops, key=lambda mark: max(_likeness(cells, needed) for _, cells in tops[mark]))
    header = _header(name, tops[separator], needed)
    return _from_lines(name, header, _split(name, text, separator, strict=True, after=header[0]), separator)


def _json(name: str, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise BadInput(f"{name}, row {line}: this is not JSON ({getattr(error, 'msg', 'it is too long')}).") from None


def _split(name: str, text: str, separator: str, *, strict: bool, after: int = 0) -> Iterator[Line]:
    """Each record with the number of its first line, from the one after the line `after`."""
    # Tab-separated files are often written without any quoting, so a stray quote in one is no error.
    reader = csv.reader(
        islice(io.StringIO(text), after, None),
        delimiter=separator,
        skipinitialspace=True,
        strict=strict and separator != "\t",
    )
    line = after + 1
    try:
        for cells in reader:
            if strict and separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("it runs on into later rows")
            yield (line if strict else reader.line_num), cells
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{name}, row {line}: a cell is too long, or its quotes do not pair up ({error}).") from None


def _from_workbook(name: str, data: bytes, needed: Sequence[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MOST_BYTES_UNZIPPED:
            raise BadInput(f"{name} unpacks to more than the limit of {_MOST_BYTES_UNZIPPED:,} bytes.")
    found, failures = {}, []
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for title in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(title)
            try:
                top = sheet.to_python(skip_empty_area=False, nrows=_LINES_ABOVE_HEADER)
                found[title] = sheet, _header(name, list(enumerate(top, 1)), needed)
            except _NoHeader as error:
                failures.append((sheet.height, error))
    except CalamineError as error:
        raise BadInput(f"{name} is damaged, has a password, or is not a workbook ({error}).") from None
    if len(found) > 1:
        raise BadInput(f"{name} has a log on the sheets {', '.join(map(repr, found))}. Save them as one, or just one.")
    for sheet, header in found.values():
        _require_size(name, sheet.height - header[0], 1)
        return _from_lines(name, header, islice(enumerate(sheet.to_python(skip_empty_area=False), 1), header[0], None))
    raise max(failures, key=lambda failure: failure[0])[1] if failures else BadInput(f"{name} is empty.")


def _from_frame(frame: Any, needed: Sequence[str]) -> Table:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    _require_size("The DataFrame", *frame.shape)
    header = _header("The DataFrame", [(0, [str(name) for name in frame.columns])], needed)
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return _from_lines("The DataFrame", header, enumerate(cells))


def _from_records(name: str, records: Iterable[tuple[int, Any]], needed: Sequence[str]) -> Table:
    places: dict[str, int] = {}
    spellings: dict[Any, int] = {}
    lines = []
    for number, record in records:
        if not isinstance(record, Mapping):
            raise BadInput(f"{name}, row {number}: this is not an object with a value for each column.")
        cells = {}
        for key, value in record.items():
            if key not in spellings:
                spellings[key] = places.setdefault(name_key(key), len(places))
            cells[spellings[key]] = value
        lines.append((number, [cells.get(place) for place in range(len(places))]))
        _require_size(name, len(lines), len(places))
    return _from_lines(name, _header(name, [(0, list(places))], needed), lines)


def _likeness(cells: Sequence[Any], needed: Sequence[str]) -> tuple[int, int]:
    """How much a line looks like the header: the needed names in it, and then its width."""
    keys = {name_key(cell) for cell in cells} - {""}
    return len(keys & set(map(name_key, needed))), len(keys)


def _header(name: str, lines: Sequence[Line], needed: Sequence[str]) -> Line:
    number, cells = max(lines, key=lambda line: _likeness(line[1], needed), default=(0, []))
    keys = [key for key in map(name_key, cells) if key]
    if not keys:
        raise _NoHeader(f"{name} is empty.")
    for column in needed:
        if name_key(column) not in keys:
            raise _NoHeader(f"{name}: {unknown('column', column, [key[:40] for key in keys[:MOST_COLUMNS]])}")
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise BadInput(f"{name}, row {number}: two columns are named {twice[0]!r}. Rename one.")
    return number, cells


def _from_lines(name: str, header: Line, lines: Iterable[Line], separator: str = "") -> Table:
    """Columns without a name, such as a saved DataFrame's index, are left out."""
    keys, numbers, rows = [name_key(cell) for cell in header[1]], [], []
    named = {place: key for place, key in enumerate(keys) if key and not re.fullmatch(r"unnamed:_\d+", key)}
    width = max(named, default=0) + 1
    for number, cells in lines:
        if all(map(_is_blank, cells)) or _is_note(cells) or _repeats(cells, header[1]):
            continue
        if separator and (len(cells) < width or not all(map(_is_blank, cells[len(keys) :]))):
            hint = " Put quotes around a cell that holds a comma." * (separator == "," and len(cells) > width)
            raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and the header has {width}.{hint}")
        numbers.append(number)
        rows.append(cells if len(cells) >= width else [*cells, *[None] * (width - len(cells))])
        _require_size(name, len(rows), len(named))
    if not rows:
        raise BadInput(f"{name} has no rows below its header.")
    columns = ({key: [row[place] for row in rows]} for place, key in named.items())
    flat = dict(chain.from_iterable(_flattened(column, set(keys)).items() for column in columns))
    _require_size(name, len(rows), len(flat))
    return Table(name, flat, numbers, separator)


def _is_note(cells: Sequence[Any]) -> bool:
    return isinstance(cells[0], str) and cells[0].lstrip().startswith(_NOT_DATA) and all(map(_is_blank, cells[1:]))


def _repeats(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    """Files that were joined have their header more than once."""
    return all(isinstance(a, str) and a.lstrip("\ufeff") == b for a, b in zip(cells, header, strict=False))


def _flattened(column: Mapping[str, Sequence[Any]], taken: set[str]) -> Mapping[str, Sequence[Any]]:
    """An object named "variables", as in a run's moves, gives a column for each of its keys."""
    cells = column.get("variables", ())
    with suppress(ValueError, RecursionError):
        cells = [json.loads(cell) if isinstance(cell, str) and cell else cell for cell in cells]
    if not any(isinstance(cell, dict) for cell in cells):
        return column
    names = dict.fromkeys(name for cell in cells if isinstance(cell, dict) for name in cell)
    kept = [name for name in names if name_key(name) not in taken][: MOST_COLUMNS + 1]
    return {name_key(name): [cell.get(name) if isinstance(cell, dict) else None for cell in cells] for name in kept}


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _require_size(name: str, rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise BadInput(
            f"{name} is too large. A log may have {MOST_ROWS:,} rows, {MOST_COLUMNS} columns and {MOST_CELLS:,} cells."
        )
