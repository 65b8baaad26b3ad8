"""Finds the table in a file or a DataFrame. Its cells stay as they were written."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from som_agents.core.errors import BadInput, import_extra
from som_agents.core.text_files import decode, read_bytes
from som_agents.logs import workbooks
from som_agents.logs.tables import MOST_BYTES, Source, Table, listed, require_size, some, text_of
from som_agents.opponents.learned.format import name_key

Lines = Sequence[tuple[int, Sequence[Any]]]
"""Each row's number and its cells."""

_LINES_ABOVE_HEADER = 50


def read_table(source: Source, named: Sequence[str], encoding: str | None = None, decimal: str | None = None) -> Table:
    """`named` are the columns that the user named. They tell the header from a title, and the log's sheet."""
    if decimal not in (None, ".", ","):
        raise BadInput(f"The decimal mark is '.' or ',', not {decimal!r}.")
    if isinstance(source, pd.DataFrame):
        table = _from_frame("The DataFrame", source, range(len(source)))
    elif isinstance(source, str | Path):
        table = _from_file(str(source), named, encoding)
    elif isinstance(source, Sequence):
        table = _from_records("The log", dict(enumerate(source)))
    else:
        raise BadInput(f"A log is a file's path, a pandas DataFrame or a list of dicts, not {type(source).__name__}.")
    return replace(table, decimal=decimal)


def _from_file(name: str, named: Sequence[str], encoding: str | None) -> Table:
    data = read_bytes(name, max_bytes=MOST_BYTES)
    if data.startswith(workbooks.MARKS):
        return _from_lines(name, _sheet(name, data, named), named)
    if data.startswith(b"PAR1") or name.lower().endswith((".dta", ".rds", ".rda", ".rdata")):
        frame = _stored_frame(name, data, named)
        return _from_frame(name, frame, range(1, len(frame) + 1))
    text = decode(data, name, encoding)
    bare = re.sub(r"(?m)^[ \t]*(```|//|#).*", "", text)  # JSON may be pasted with a fence or comments.
    if re.match(r"\s*\[\s*\{", bare):
        return _from_records(name, dict(enumerate(_json(name, 1, bare), 1)))
    if re.match(r"\s*\{", bare):
        lines = enumerate((line.strip().removesuffix(",") for line in bare.split("\n")), 1)
        return _from_records(name, {number: _json(name, number, line) for number, line in lines if line})
    top = text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]
    separator = max(",;\t|", key=lambda mark: max(_likeness(line.replace('"', "").split(mark), named) for line in top))
    return _from_lines(name, list(_split(name, text, separator)), named, separator)


def _likeness(cells: Iterable[Any], named: Sequence[str]) -> tuple[int, int]:
    """How much a line looks like the header: the named columns in it, and then its width."""
    keys = {name_key(cell) for cell in cells} - {""}
    return sum(name in keys or keys.issuperset(listed(name)) for name in named), len(keys)


def _sheet(name: str, data: bytes, named: Sequence[str]) -> Lines:
    """The one with the most of the named columns, and a visible one before a hidden one."""
    ranked = []
    for title, is_visible, rows in workbooks.sheets(name, data):
        found, width = max((_likeness(cells, named) for cells in rows[:_LINES_ABOVE_HEADER]), default=(0, 0))
        ranked.append(((found, is_visible, width * (found < len(named))), title, rows))
    best, _, rows = max(ranked, key=lambda sheet: sheet[0], default=((0,), "", []))
    if best[0] and len(ties := [repr(title) for rank, title, _ in ranked if rank == best]) > 1:
        raise BadInput(f"{name} has a log on the sheets {some(ties)}. Save them as one, or just one.")
    return list(enumerate(rows, 1))


def _stored_frame(name: str, data: bytes, named: Sequence[str]) -> pd.DataFrame:
    """Of a Parquet, Stata or R file. Of several in an R workspace, the one with the named columns."""
    try:
        if data.startswith(b"PAR1"):
            import_extra("pyarrow", "parquet")
            return pd.read_parquet(io.BytesIO(data))
        if name.lower().endswith(".dta"):
            return pd.read_stata(io.BytesIO(data))
        rdata = import_extra("rdata", "r")
        classes = rdata.conversion.DEFAULT_CLASS_MAP | {
            "Date": lambda days, _: pd.to_datetime(days, unit="D"),
            "POSIXct": lambda seconds, _: pd.to_datetime(seconds, unit="s"),
        }
        read = rdata.read_rds if name.lower().endswith(".rds") else rdata.read_rda
        found = read(Path(name).expanduser(), constructor_dict=classes)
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


def _split(name: str, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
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


def _from_lines(name: str, lines: Lines, named: Sequence[str], separator: str = "") -> Table:
    top, rows = lines[:_LINES_ABOVE_HEADER], {}
    if any([*map(name_key, cells[2:4])] == ["subjects", "period"] for _, cells in top):
        return _from_records(name, _ztree_subjects(name, lines))
    start, header = max(top, key=lambda line: _likeness(line[1], named), default=(0, []))
    if not (width := max((place for place, cell in enumerate(header, 1) if name_key(cell)), default=0)):
        raise BadInput(f"{name} is empty.")
    for number, cells in (line for line in lines if line[0] > start and any(map(text_of, line[1][:width]))):
        first = str(cells[0]).lstrip("\ufeff")
        # Files that were joined have their header more than once.
        if [first, *cells[1:]] == header or (first.startswith(("#", "//", "```")) and not any(cells[1:])):
            continue
        if separator and (len(cells) < width or "".join(cells[len(header) :]).strip()):
            hint = " Put quotes around a cell that holds a comma." * (separator == "," and len(cells) > width)
            raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and the header has {width}.{hint}")
        rows[number] = cells[:width]
    frame = pd.DataFrame(list(rows.values()), columns=header[:width], dtype=object)
    return replace(_from_frame(name, frame, rows, f", row {start}"), separator=separator)


def _ztree_subjects(name: str, lines: Lines) -> dict[int, dict[str, Any]]:
    """z-Tree writes all its tables after each period, each line led by the session, the treatment and the table."""
    header, records = list[Any](), {}
    for number, cells in (line for line in lines if len(line[1]) > 3 and name_key(line[1][2]) == "subjects"):
        if name_key(cells[3]) == "period":
            header = ["session", "treatment", "table", *filter(text_of, cells[3:])]
        elif len(cells) < len(header) or any(map(text_of, cells[len(header) :])):
            raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and its header has {len(header)}.")
        else:
            records[number] = dict(zip(header, cells, strict=False))
    return records


def _from_records(name: str, records: Mapping[int, Any]) -> Table:
    titles, spellings = dict[str, Any](), dict[Any, Any]()
    for number, record in records.items():
        if not isinstance(record, Mapping):
            raise BadInput(f"{name}, row {number}: this is not an object with a value for each column.")
        spellings |= {key: titles.setdefault(name_key(key), key) for key in record if key not in spellings}
    require_size(name, len(records), len(titles))
    rows = [{spellings[key]: value for key, value in record.items()} for record in records.values()]
    return _from_frame(name, pd.DataFrame(rows, dtype=object), records)


def _from_frame(name: str, frame: pd.DataFrame, rows: Iterable[int], header: str = "") -> Table:
    """`rows` are its rows' numbers. Columns without a name, such as a saved index, are left out."""
    require_size(name, *frame.shape)
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    frame, columns, titles = frame.set_axis(list(rows)).dropna(how="all"), dict[str, Any](), {}
    for title, cells in frame.items():
        # A pivot of several values has a tuple for each column: ("price", "Aldo").
        title = (" ".join(map(str, title)) if isinstance(title, tuple) else str(title)).strip()
        if (key := name_key(title)) in columns:
            raise BadInput(f"{name}{header}: two columns are named {key[:40]!r}. Rename one.")
        if not re.fullmatch(r"(unnamed:_\d+)?", key):
            titles[key] = title
            columns[key] = cells.to_numpy() if cells.dtype in (int, float) else cells.to_numpy(object, na_value=None)
    if frame.empty:
        raise BadInput(f"{name} has no rows below its header.")
    # An object named "variables", as in a run's moves, gives a column for each of its keys.
    with suppress(ValueError, TypeError, RecursionError):
        objects = [{**(json.loads(c) if c and isinstance(c, str) else c or {})} for c in columns.get("variables", ())]
        if any(objects):
            del columns["variables"]
            for title, cells in pd.DataFrame(objects).items():
                columns.setdefault(name_key(title), cells.to_numpy(object))
    return Table(name, columns, frame.index.to_numpy(), titles)
