"""A table's cells, as they were written, by column."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from som_agents.core.errors import BadInput, unknown
from som_agents.opponents.learned.format import name_key

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[str, Path, "DataFrame", Sequence[Mapping[str, Any]]]
Line = tuple[int, Sequence[Any]]

MOST_BYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 200_000_000, 500_000, 100, 10_000_000
LINES_ABOVE_HEADER = 50
NOT_DATA = ("```", "//", "#")

_MOST_RAW_COLUMNS = 16_384
_ROWS_NAMED = 3


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Sequence[Any]]
    """By `name_key`."""
    rows: Sequence[int]
    """The number by which the user finds each row: its line in a file, or its position in a DataFrame.

    The actions that came from one row of a wide table share its number."""
    separator: str = ""
    titles: Mapping[str, str] = field(default_factory=dict)
    """How the header writes each column's name."""
    unobserved: frozenset[str] = frozenset()
    """Columns that are no observations: an export's bookkeeping, and what is known only after the action."""

    def fault(self, index: int, cause: str) -> BadInput:
        return BadInput(f"{self.name}, row {self.rows[index]}: {cause}")

    def lacks(self, column: str, advice: str = "") -> BadInput:
        known = [key[:40] for key in list(self.columns)[:MOST_COLUMNS]]
        return BadInput(f"{self.name}: {unknown('column', column, known)} {advice}".strip())

    def title(self, column: str) -> str:
        return self.titles.get(column, column)

    def take(self, indices: Sequence[int]) -> "Table":
        """These rows, in this order. One may be taken many times."""
        require_size(self.name, len(indices), len(self.columns))
        columns: dict[str, Sequence[Any]] = {key: [cells[i] for i in indices] for key, cells in self.columns.items()}
        return replace(self, columns=columns, rows=[self.rows[index] for index in indices])

    def only(self, keys: Iterable[str]) -> "Table":
        return replace(self, columns={key: self.columns[key] for key in keys})

    def with_columns(self, columns: Mapping[str, Sequence[Any]]) -> "Table":
        return replace(self, columns={**self.columns, **columns})


def rows_in_words(table: Table, indices: Iterable[Any]) -> str:
    """The first few of these rows, by the numbers that the user knows them by."""
    rows = list(dict.fromkeys(table.rows[index] for index in indices))
    named, more = ", ".join(map(str, rows[:_ROWS_NAMED])), len(rows) - _ROWS_NAMED
    return f"row{'s' * (len(rows) > 1)} {named}" + f" and {more:,} more" * (more > 0)


def from_records(name: str, records: Iterable[tuple[int, Any]]) -> Table:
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
        require_size(name, len(lines), len(places), raw=True)
    titles = {place: key for key, place in reversed(spellings.items())}
    return from_lines(name, find_header(name, [(0, [titles[place] for place in places.values()])], ()), lines)


def likeness(cells: Sequence[Any], named: Sequence[str]) -> tuple[int, int]:
    """How much a line looks like the header: the named columns in it, and then its width."""
    keys = {name_key(cell) for cell in cells if cell != ""} - {""}
    return sum(name in keys or keys.issuperset(listed(name)) for name in named), len(keys)


def listed(name: str) -> list[str]:
    """The columns in a name such as "Aldo, Brix"."""
    return [key for key in map(name_key, name.split(",")) if key] or [name]


def find_header(name: str, lines: Sequence[Line], named: Sequence[str]) -> Line:
    number, cells = max(lines, key=lambda line: likeness(line[1], named), default=(0, []))
    keys = [key for key in map(name_key, cells) if key]
    if not keys:
        raise BadInput(f"{name} is empty.")
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        if named and not likeness(cells, named)[0]:
            raise Table(name, dict.fromkeys(keys, ()), ()).lacks(named[0])
        raise BadInput(f"{name}, row {number}: two columns are named {twice[0]!r}. Rename one.")
    return number, cells


def from_lines(name: str, header: Line, lines: Iterable[Line], separator: str = "") -> Table:
    """Columns without a name, such as a saved DataFrame's index, are left out."""
    keys, numbers, rows = [name_key(cell) for cell in header[1]], [], []
    named = {place: key for place, key in enumerate(keys) if key and not re.fullmatch(r"unnamed:_\d+", key)}
    width = max(named, default=0) + 1
    for number, cells in lines:
        if all(map(is_blank, cells if separator else cells[:width])) or _is_note(cells) or _repeats(cells, header[1]):
            continue
        if separator and (len(cells) < width or not all(map(is_blank, cells[len(keys) :]))):
            hint = " Put quotes around a cell that holds a comma." * (separator == "," and len(cells) > width)
            raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and the header has {width}.{hint}")
        numbers.append(number)
        rows.append(cells if len(cells) >= width else [*cells, *[None] * (width - len(cells))])
        require_size(name, len(rows), width, raw=True)
    if not rows:
        raise BadInput(f"{name} has no rows below its header.")
    columns: dict[str, Sequence[Any]] = {}
    for place, key in named.items():
        column = [row[place] for row in rows]
        columns |= _flattened(name, column, set(keys)) if key == "variables" else {key: column}
    titles = {key: str(header[1][place]).strip().lstrip("\ufeff") for place, key in named.items()}
    return Table(name, columns, numbers, separator, titles)


def _is_note(cells: Sequence[Any]) -> bool:
    return isinstance(cells[0], str) and cells[0].lstrip().startswith(NOT_DATA) and all(map(is_blank, cells[1:]))


def _repeats(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    """Files that were joined have their header more than once."""
    return all(isinstance(a, str) and a.lstrip("\ufeff") == b for a, b in zip(cells, header, strict=False))


def _flattened(name: str, column: Sequence[Any], taken: set[str]) -> dict[str, Sequence[Any]]:
    """An object named "variables", as in a run's moves, gives a column for each of its keys."""
    cells = column
    with suppress(ValueError, RecursionError):
        cells = [json.loads(cell) if isinstance(cell, str) and cell else cell for cell in cells]
    if not any(isinstance(cell, dict) for cell in cells):
        return {"variables": column}
    keys = dict.fromkeys(key for cell in cells if isinstance(cell, dict) for key in cell)
    kept = [key for key in keys if name_key(key) not in taken]
    require_size(name, len(cells), len(kept))
    return {name_key(key): [cell.get(key) if isinstance(cell, dict) else None for cell in cells] for key in kept}


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def require_size(name: str, rows: int, columns: int, *, raw: bool = False) -> None:
    """A `raw` table may be a wide one, whose many columns become rows."""
    if rows > MOST_ROWS or columns > (_MOST_RAW_COLUMNS if raw else MOST_COLUMNS) or rows * columns > MOST_CELLS:
        raise BadInput(
            f"{name} is too large. With one row an action, a log may have {MOST_ROWS:,} rows, "
            f"{MOST_COLUMNS} columns and {MOST_CELLS:,} cells."
        )
