"""Finds the table in a file or a DataFrame. Its cells stay as they were written."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput, import_extra
from som_agents.core.text_files import decode, read_bytes
from som_agents.logs import exports, workbooks
from som_agents.logs.tables import MOST_BYTES, Source, Table, is_blank, listed, require_size, some
from som_agents.opponents.learned.format import name_key

Line = tuple[int, Sequence[Any]]

_LINES_ABOVE_HEADER = 50


def read_table(source: Source, named: Sequence[str], encoding: str | None) -> Table:
    """`named` are the columns that the user named. They tell the header from a title, and the log's sheet."""
    if isinstance(source, pd.DataFrame):
        return _from_frame("The DataFrame", source, first_row=0)
    if isinstance(source, Sequence) and not isinstance(source, str | bytes):
        return _from_records("The log", enumerate(source))
    if not isinstance(source, str | Path):
        raise BadInput(f"A log is a file's path, a pandas DataFrame or a list of dicts, not {type(source).__name__}.")
    name, data = str(source), read_bytes(source, max_bytes=MOST_BYTES)
    if data.startswith(workbooks.MARKS):
        return _from_workbook(name, data, named)
    if data.startswith(b"PAR1") or name.lower().endswith((".dta", ".rds", ".rda", ".rdata")):
        return _from_frame(name, _stored_frame(name, data, named), first_row=1)
    text = decode(data, name, encoding)
    if re.match(r"(\s*(```|//|#).*)*+\s*(\[\s*)?\{", text):
        text = re.sub(r"(?m)^[ \t]*(```|//|#).*", "", text)
        if text.lstrip().startswith("["):
            return _from_records(name, enumerate(_json(name, 1, text), 1))
        lines = ((number, line.strip().removesuffix(",")) for number, line in enumerate(text.split("\n"), 1))
        return _from_records(name, ((number, _json(name, number, line)) for number, line in lines if line))
    top = text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]
    separator = max(",;\t|", key=lambda mark: max(_likeness(line.replace('"', "").split(mark), named) for line in top))
    return _from_lines(name, list(_split(name, text, separator)), named, separator)


def _stored_frame(name: str, data: bytes, named: Sequence[str]) -> pd.DataFrame:
    """Of a Parquet, Stata or R file. Of several in an R workspace, the one with the named columns."""
    try:
        if data.startswith(b"PAR1"):
            import_extra("pyarrow", "parquet")
            return pd.read_parquet(io.BytesIO(data))
        if name.lower().endswith(".dta"):
            return pd.read_stata(io.BytesIO(data))
        rdata = import_extra("rdata", "r")
        dates = {"Date": lambda days, _: pd.to_datetime(days, unit="D")}
        dates["POSIXct"] = lambda seconds, _: pd.to_datetime(seconds, unit="s")
        parsed = rdata.parser.parse_data(data, extension=Path(name).suffix.lower().replace(".rdata", ".rda"))
        found = rdata.conversion.convert(parsed, rdata.conversion.DEFAULT_CLASS_MAP | dates)
        frames = [f for f in (found.values() if isinstance(found, dict) else [found]) if isinstance(f, pd.DataFrame)]
        return max(frames, key=lambda frame: _likeness(frame.columns, named))
    except BadInput:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise BadInput(f"{name} is damaged, or holds no table ({error}).") from None


def _json(name: str, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise BadInput(f"{name}, row {line}: this is not JSON ({getattr(error, 'msg', 'it is too long')}).") from None


def _split(name: str, text: str, separator: str) -> Iterator[Line]:
    """Each record with its first line. `read_csv` would pad a short row in silence, and loses the lines' numbers."""
    # Tab-separated files are often written without any quoting, so a stray quote in one is no error.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=separator != "\t")
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("it runs on into later rows")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{name}, row {line}: a cell is too long, or its quotes do not pair up ({error}).") from None


def _likeness(cells: Iterable[Any], named: Sequence[str]) -> tuple[int, int]:
    """How much a line looks like the header: the named columns in it, and then its width."""
    keys = {name_key(cell) for cell in cells} - {""}
    return sum(name in keys or keys.issuperset(listed(name)) for name in named), len(keys)


def _from_workbook(name: str, data: bytes, named: Sequence[str]) -> Table:
    """From the sheet with the most of the named columns, and a visible one before a hidden one."""
    ranked = []
    for title, is_visible, rows in workbooks.sheets(name, data):
        found, width = max((_likeness(cells, named) for cells in rows[:_LINES_ABOVE_HEADER]), default=(0, 0))
        ranked.append(((found, is_visible, width * (found < len(named))), title, rows))
    best, _, rows = max(ranked, key=lambda sheet: sheet[0], default=((0,), "", []))
    if best[0] and len(ties := [repr(title) for rank, title, _ in ranked if rank == best]) > 1:
        raise BadInput(f"{name} has a log on the sheets {some(ties)}. Save them as one, or just one.")
    return _from_lines(name, list(enumerate(rows, 1)), named)


def _from_lines(name: str, lines: Sequence[Line], named: Sequence[str], separator: str = "") -> Table:
    top = lines[:_LINES_ABOVE_HEADER]
    if any([*map(name_key, cells[2:4])] == ["subjects", "period"] for _, cells in top):
        return _from_records(name, exports.ztree_subjects(name, lines))
    start, header = max(top, key=lambda line: _likeness(line[1], named), default=(0, []))
    if not (width := max((place + 1 for place, cell in enumerate(header) if name_key(cell)), default=0)):
        raise BadInput(f"{name} is empty.")
    rows = {}
    for number, cells in islice(lines, top.index((start, header)) + 1, None):
        # Files that were joined have their header more than once.
        if all(map(is_blank, cells[:width])) or [str(cells[0]).lstrip("\ufeff"), *cells[1:]] == header:
            continue
        if str(cells[0]).startswith(("```", "//", "#")) and all(map(is_blank, cells[1:])):
            continue
        if separator and (len(cells) < width or "".join(cells[len(header) :]).strip()):
            hint = " Put quotes around a cell that holds a comma." * (separator == "," and len(cells) > width)
            raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and the header has {width}.{hint}")
        rows[number] = cells[:width]
    frame = pd.DataFrame(list(rows.values()), list(rows), header[:width], dtype=object)
    return replace(_table(name, frame, f", row {start}"), separator=separator)


def _from_records(name: str, records: Iterable[tuple[int, Any]]) -> Table:
    rows, titles, spellings = {}, dict[str, Any](), dict[Any, Any]()
    for number, record in records:
        if not isinstance(record, Mapping):
            raise BadInput(f"{name}, row {number}: this is not an object with a value for each column.")
        spellings |= {key: titles.setdefault(name_key(key), key) for key in record if key not in spellings}
        rows[number] = {spellings[key]: value for key, value in record.items()}
    require_size(name, len(rows), len(titles))
    return _table(name, pd.DataFrame(list(rows.values()), list(rows), dtype=object).dropna(how="all"))


def _from_frame(name: str, frame: pd.DataFrame, first_row: int) -> Table:
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    # A pivot of several values has a tuple for each column: ("price", "Aldo").
    titles = [" ".join(map(str, title)).strip() if isinstance(title, tuple) else title for title in frame.columns]
    return _table(name, frame.set_axis(titles, axis=1).set_axis(first_row + np.arange(len(frame))).dropna(how="all"))


def _table(name: str, frame: pd.DataFrame, header: str = "") -> Table:
    """The frame's index has the rows' numbers. Columns without a name, such as a saved index, are left out."""
    require_size(name, *frame.shape)
    named = [(name_key(title), str(title).strip(), cells) for title, cells in frame.items()]
    named = [each for each in named if not re.fullmatch(r"(unnamed:_\d+)?", each[0])]
    for key in (key for key, count in Counter(key for key, _, _ in named).items() if count > 1):
        raise BadInput(f"{name}{header}: two columns are named {key[:40]!r}. Rename one.")
    if frame.empty:
        raise BadInput(f"{name} has no rows below its header.")
    columns = {
        key: cells.to_numpy() if cells.dtype in (int, float) else cells.to_numpy(object, na_value=None)
        for key, _, cells in named
    }
    # An object named "variables", as in a run's moves, gives a column for each of its keys.
    with suppress(ValueError, TypeError, RecursionError):
        objects = [{**(json.loads(c) if c and isinstance(c, str) else c or {})} for c in columns.get("variables", ())]
        if any(objects):
            del columns["variables"]
            more = {name_key(title): cells.to_numpy(object) for title, cells in pd.DataFrame(objects).items()}
            columns |= {key: cells for key, cells in more.items() if key not in columns}
    return Table(name, columns, frame.index.to_numpy(), titles={key: title for key, title, _ in named})
