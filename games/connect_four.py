"""Connect Four, the larger game that Entropy-Guided In-Context Learning leaves as future work.

P1 is X, and the starter is random. A move is a column, from 0 at the left. Nothing here is exact:
the database, the searching players and the metric all rest on a search that stops at a set depth.
"""

from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.options import check_options
from som_agents.core.seeds import derive_rng
from som_agents.games.board import EMPTY, MINE, THEIRS, BoardGame, faced_after, lines
from som_agents.games.game import Solved, Vector
from som_agents.games.view import View

ROWS, COLUMNS = 6, 7
DEPTH, DATABASE_SIZE = 4, 1500
WIN = 1000
"""A forced win scores this, plus the depth that was left when it came."""

_RANDOM_MOVES = 0.3
# The search holds marks as bits, column by column, with a spare bit above each column so that lines cannot wrap.
_STRIDE = ROWS + 1
_BITS = [1 << (cell % COLUMNS * _STRIDE + ROWS - 1 - cell // COLUMNS) for cell in range(ROWS * COLUMNS)]
_WORTH = {bit: sum(cell in line for line in lines(ROWS, COLUMNS, 4)) for cell, bit in enumerate(_BITS)}
_BOTTOMS = sum(_BITS[-COLUMNS:])
_COLUMN_BITS = [sum(_BITS[column::COLUMNS]) for column in range(COLUMNS)]
_CENTRE_FIRST = [_COLUMN_BITS[column] for column in (3, 2, 4, 1, 5, 0, 6)]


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
                board = faced_after(board, (board[played::COLUMNS].count(EMPTY) - 1) * COLUMNS + played)
        return list(database.items())

    @classmethod
    def symmetries(cls, vector: Vector, action: Any) -> list[Solved]:
        rows = (vector[start : start + COLUMNS] for start in range(0, len(vector), COLUMNS))
        return [(vector, action), (tuple(cell for row in rows for cell in reversed(row)), COLUMNS - 1 - action)]


@lru_cache(maxsize=4096)
def column_scores(board: Vector, depth: int) -> dict[int, int]:
    """The mover's score for each open column, by alpha-beta. At `depth`, a mark is worth the lines through it."""
    mine, theirs = (sum(b for b, cell in zip(_BITS, board, strict=True) if cell == side) for side in (MINE, THEIRS))
    lead = sum(worth * (bool(bit & mine) - bool(bit & theirs)) for bit, worth in _WORTH.items())
    tops = (mine | theirs) + _BOTTOMS
    return {
        column: _score(tops & bits, mine, theirs, lead, depth, -2 * WIN, 2 * WIN)
        for column, bits in enumerate(_COLUMN_BITS)
        if board[column] == EMPTY
    }


def _score(move: int, mine: int, theirs: int, lead: int, depth: int, alpha: int, beta: int) -> int:
    mine |= move
    for shift in (1, _STRIDE - 1, _STRIDE, _STRIDE + 1):
        pairs = mine & (mine >> shift)
        if pairs & (pairs >> 2 * shift):
            return WIN + depth
    lead += _WORTH[move]
    if (mine | theirs).bit_count() == len(_BITS):
        return 0
    if depth == 1:
        return lead
    tops = (mine | theirs) + _BOTTOMS
    for bits in _CENTRE_FIRST:
        if reply := tops & bits:
            beta = min(beta, -_score(reply, theirs, mine, -lead, depth - 1, -beta, -alpha))
            if beta <= alpha:
                break
    return beta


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
