"""Connect Four, the larger game that Entropy-Guided In-Context Learning leaves as future work.

P1 is X, and the starter is random. A move is a column, from 0 at the left. Nothing here is exact:
the database, the searching players and the metric all rest on a search that stops at a set depth.
"""

from functools import cache
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.options import check_options
from som_agents.core.seeds import derive_rng
from som_agents.games.board import EMPTY, MINE, THEIRS, BoardGame
from som_agents.games.connect_four_search import COLUMNS, ROWS, WIN, column_scores
from som_agents.games.game import Solved, Vector
from som_agents.games.view import View

DEPTH = 4
DATABASE_SIZE = 1500
_RANDOM_MOVES = 0.3


class ConnectFour(BoardGame):
    """Four in a row on 7 columns. Its "best" moves come from a search of `depth` moves, not from a solver.

    Args:
        seats: Always 2.
        starter: Who moves first, "X", "O" or "random", if the marks do not say.
        board: The position to start from, row by row, with "/" between rows.
        depth: How many moves ahead the search looks.

    Example:
        >>> ConnectFour(starter="X").view("P1").legal.allows(3)
        True
    """

    name = "connect-four"
    rows, columns, in_a_row = ROWS, COLUMNS, 4
    optimal_metric = "bounded_optimal_moves"

    depth: Annotated[int, Field(ge=1, le=8)] = DEPTH

    def rules(self) -> str:
        return (
            "This is Connect Four. P1 is X and P2 is O. They take turns to drop a mark into a column, where it "
            "falls to the lowest empty cell, shown as a dot. Four marks in a row, column or diagonal win, and a "
            "full board is a draw. A move is a column, from 0 at the left to 6 at the right."
        )

    @classmethod
    def open_cells(cls, cells: str) -> list[tuple[Any, int]]:
        free = ((column, cells[column::COLUMNS].count(".")) for column in range(COLUMNS))
        return [(column, (count - 1) * COLUMNS + column) for column, count in free if count]

    @classmethod
    def move_values(cls, view: View) -> list[float]:
        depth = check_options(cls.name, cls, {"depth": view["options"].get("depth", DEPTH)})["depth"]
        return list(column_scores(cls.vector(view), depth).values())

    @classmethod
    def fault(cls, cells: str) -> str | None:
        stacks = tuple(cells[column::COLUMNS].lstrip(".") for column in range(COLUMNS))
        if any("." in stack for stack in stacks):
            return "a mark floats above an empty cell"
        if fault := super().fault(cells):
            return fault
        return None if _can_be_stacked(stacks) else "no order of turns stacks the marks so"

    @classmethod
    def solved(cls, seed: int) -> list[Solved]:
        """Positions from games that the search plays against itself, with some moves at random."""
        rng = derive_rng("database", seed)
        database: dict[Vector, int] = {}
        while len(database) < DATABASE_SIZE:
            board: Vector = (EMPTY,) * (ROWS * COLUMNS)
            while EMPTY in board and len(database) < DATABASE_SIZE:
                scores = column_scores(board, DEPTH)
                best = rng.choice([column for column, score in scores.items() if score == max(scores.values())])
                best = database.setdefault(board, best)
                played = rng.choice(list(scores)) if rng.random() < _RANDOM_MOVES else best
                if scores[played] == WIN + DEPTH:
                    break
                board = _faced_after(board, played)
        return list(database.items())

    @classmethod
    def symmetries(cls, vector: Vector, action: Any) -> list[Solved]:
        rows = (vector[start : start + COLUMNS] for start in range(0, len(vector), COLUMNS))
        return [(vector, action), (tuple(cell for row in rows for cell in reversed(row)), COLUMNS - 1 - action)]


def _faced_after(board: Vector, column: int) -> Vector:
    """The position as the other player sees it after this move."""
    cell = (board[column::COLUMNS].count(EMPTY) - 1) * COLUMNS + column
    return tuple(THEIRS if index == cell else (EMPTY, THEIRS, MINE)[number] for index, number in enumerate(board))


def _can_be_stacked(stacks: tuple[str, ...]) -> bool:
    """Whether the marks can be lifted off the tops of the columns with X and O in turn."""

    @cache
    def liftable(left: tuple[str, ...], mark: str) -> bool:
        other = "O" if mark == "X" else "X"
        tallest_first = sorted(range(len(left)), key=lambda i: -len(left[i]))
        rests = ((*left[:i], left[i][1:], *left[i + 1 :]) for i in tallest_first if left[i].startswith(mark))
        return not any(left) or any(liftable(tuple(sorted(rest)), other) for rest in rests)

    lead = sum(stack.count("X") - stack.count("O") for stack in stacks)
    return any(liftable(stacks, last) for last in {1: "X", -1: "O", 0: "XO"}[lead])
