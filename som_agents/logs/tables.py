"""A table's cells, as they were written, by column."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.history import Column, Indices
from som_agents.opponents.learned.learned import Columns

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[str, Path, "DataFrame", Sequence[Mapping[str, Any]]]

MOST_BYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 200_000_000, 500_000, 100, 10_000_000


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Column]
    """By `name_key`."""
    rows: Indices
    """Each row's line in its file, or its position in a DataFrame. The actions of one wide row share its number."""
    separator: str = ""
    titles: Mapping[str, str] = field(default_factory=dict)
    """How the header writes each column's name."""
    unobserved: frozenset[str] = frozenset()
    """Columns that are no observations: an export's bookkeeping, and what is known only after the action."""

    def fault(self, index: Any, cause: str) -> BadInput:
        return BadInput(f"{self.name}, row {self.rows[index]}: {cause}")

    def place(self, indices: Any) -> str:
        return f"{self.name}, {rows_in_words(self, indices)}"

    def lacks(self, column: str, advice: str = "") -> BadInput:
        known = [key[:40] for key in list(self.columns)[:MOST_COLUMNS]]
        return BadInput(f"{self.name}: {unknown('column', column, known)} {advice}".strip())

    def title(self, column: str) -> str:
        return self.titles.get(column, column)

    def take(self, indices: Indices) -> "Table":
        """These rows, in this order. One may be taken many times."""
        require_size(self.name, len(indices), len(self.columns))
        columns = {key: cells[indices] for key, cells in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[indices])

    def only(self, keys: Iterable[str]) -> "Table":
        return replace(self, columns={key: self.columns[key] for key in keys})

    def with_columns(self, columns: Mapping[str, Iterable[Any]]) -> "Table":
        return replace(self, columns=self.columns | {key: np.fromiter(cells, object) for key, cells in columns.items()})


def rows_in_words(table: Table, indices: Any) -> str:
    """The first few of these rows, by the numbers that the user knows them by."""
    rows = dict.fromkeys(table.rows[indices].tolist())
    return f"row{'s' * (len(rows) > 1)} {some(rows, 3)}"


def some(names: Iterable[Any], most: int = 8) -> str:
    names = list(names)
    return ", ".join(str(name)[:40] for name in names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def names_in(columns: Columns) -> list[str]:
    return [name for name in (columns["actor"], columns["action"], columns["episode"], columns["round"]) if name]


def listed(name: str) -> list[str]:
    """The columns in a name such as "Aldo, Brix"."""
    return [key for key in map(name_key, name.split(",")) if key] or [name]


def is_blank(cell: Any) -> bool:
    return cell is None or (not cell.strip() if isinstance(cell, str) else cell != cell)


def require_size(name: str, rows: int, columns: int) -> None:
    if rows > MOST_ROWS or rows * columns > MOST_CELLS:
        raise BadInput(f"{name} is too large. A log may have {MOST_ROWS:,} rows and {MOST_CELLS:,} cells.")
