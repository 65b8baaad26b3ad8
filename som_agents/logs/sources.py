"""Finds the table in a CSV, TSV, Excel or JSON Lines file, or a DataFrame. Its cells stay as they were written."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.core.text_files import NotText, decode, read_bytes
from som_agents.logs import exports
from som_agents.logs.notices import notice
from som_agents.logs.tables import (
    LINES_ABOVE_HEADER,
    MOST_BYTES,
    NOT_DATA,
    Line,
    Source,
    Table,
    find_header,
    from_lines,
    from_records,
    likeness,
    require_size,
)
from som_agents.logs.workbooks import MARKS, sheets

_CHARS_ABOVE_ROWS = 1_000_000


def read_table(source: Source, named: Sequence[str]) -> Table:
    """`named` are the columns that the user named. They tell the header from a title."""
    if isinstance(source, str | Path):
        data = read_bytes(source, max_bytes=MOST_BYTES)
        if data.startswith(MARKS):
            return _from_workbook(str(source), data, named)
        try:
            return _from_text(str(source), decode(data, str(source)), named)
        except NotText:
            raise BadInput(f"{source} is not a CSV, TSV, Excel or JSON Lines file.") from None
    if hasattr(source, "columns") and hasattr(source, "index"):
        return _from_frame(source, named)
    if isinstance(source, Sequence) and not isinstance(source, bytes):
        return from_records("The log", enumerate(source))
    raise BadInput(f"A log is a file's path, a pandas DataFrame or a list of dicts, not {type(source).__name__}.")


def _from_text(name: str, text: str, named: Sequence[str]) -> Table:
    head = text[:_CHARS_ABOVE_ROWS]
    if not text.strip():
        raise BadInput(f"{name} is empty.")
    start = re.sub(r"(?m)^[ \t]*(```|//|#).*", "", head).lstrip()
    if re.match(r"\[\s*\{", start):
        return from_records(name, enumerate(_json(name, 1, text), 1))
    if start.startswith("{"):
        lines = ((number, line.strip().removesuffix(",")) for number, line in enumerate(text.split("\n"), 1))
        return from_records(name, ((n, _json(name, n, s)) for n, s in lines if s and not s.startswith(NOT_DATA)))
    tops = {mark: list(islice(_split(name, head, mark, strict=False), LINES_ABOVE_HEADER)) for mark in ",;\t|"}
    separator = max(tops, key=lambda mark: max((likeness(cells, named) for _, cells in tops[mark]), default=(0, 0)))
    if exports.is_ztree(tops[separator]):
        return exports.ztree_subjects(name, _split(name, text, separator, strict=True))
    header = find_header(name, tops[separator], named)
    return from_lines(name, header, _split(name, text, separator, strict=True, after=header[0]), separator)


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
        if not strict:
            return
        raise BadInput(f"{name}, row {line}: a cell is too long, or its quotes do not pair up ({error}).") from None


def _from_workbook(name: str, data: bytes, named: Sequence[str]) -> Table:
    """From the sheet with the most of the named columns, and a visible one before a hidden one."""
    best, ties = None, []
    for sheet in sheets(name, data):
        top = list(sheet.lines(LINES_ABOVE_HEADER))
        found, width = max((likeness(cells, named) for _, cells in top), default=(0, 0))
        rank = (found, sheet.is_visible, 0 if found == len(named) else width)
        if best is None or rank > best[0]:
            best, ties = (rank, sheet, top), [sheet.title]
        elif rank == best[0] and found:
            ties.append(sheet.title)
    if best is None:
        raise BadInput(f"{name} is empty.")
    _, sheet, top = best
    if len(ties) > 1:
        raise BadInput(f"{name} has a log on the sheets {', '.join(map(repr, ties))}. Save them as one, or just one.")
    if not sheet.is_visible:
        notice(f"{name}: the hidden sheet {sheet.title!r} is read, as no visible one has its columns.")
    if exports.is_ztree(top):
        return exports.ztree_subjects(name, sheet.lines())
    header = find_header(name, top, named)
    return from_lines(name, header, islice(sheet.lines(), header[0], None))


def _from_frame(frame: Any, named: Sequence[str]) -> Table:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    require_size("The DataFrame", *frame.shape, raw=True)
    # A pivot of several values has a tuple for each column: ("price", "Aldo").
    titles = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns]
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return from_lines("The DataFrame", find_header("The DataFrame", [(0, titles)], named), enumerate(cells))
