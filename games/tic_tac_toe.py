"""Tic-Tac-Toe (Entropy-Guided In-Context Learning, section 3), with an exact solver.

P1 is X, and the starter is random. A move is `[row, column]`, counted from 0 at the top left.
"""

from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import Any

from som_agents.core.seeds import derive_rng
from som_agents.games.board import EMPTY, MINE, THEIRS, BoardGame, faced_after, lines
from som_agents.games.game import Solved, Vector
from som_agents.games.view import View

DATABASE_SHARE = 0.2

_TURN, _MIRROR = (6, 3, 0, 7, 4, 1, 8, 5, 2), (2, 1, 0, 5, 4, 3, 8, 7, 6)


class TicTacToe(BoardGame):
    """Three in a row on a 3×3 board.

    Args:
        seats: Always 2.
        starter: Who moves first, "X", "O" or "random", if the marks do not say.
        board: The position to start from, row by row, as in "X.O/.X./...".

    Example:
        >>> game = TicTacToe(board="XX./OO./...", starter="X")
        >>> _ = game.step({"P1": (0, 2)})
        >>> game.to_move()
        []
    """

    name = "tic-tac-toe"
    rows = columns = in_a_row = 3

    def rules(self) -> str:
        return (
            "This is Tic-Tac-Toe. P1 is X and P2 is O. They take turns to mark an empty cell, shown as a dot. "
            "Three marks in a row, column or diagonal win, and a full board is a draw. "
            "A move is (row, column), from (0, 0) at the top left to (2, 2) at the bottom right."
        )

    @classmethod
    def open_cells(cls, cells: str) -> list[tuple[Any, int]]:
        return [(_move(index), index) for index, cell in enumerate(cells) if cell == "."]

    @classmethod
    def move_values(cls, view: View) -> list[float]:
        """Exact: 1 for a win, 0 for a draw and −1 for a loss, if both sides play their best from there."""
        return [(score > 0) - (score < 0) for score in _scores(cls.vector(view)).values()]

    @classmethod
    def solved(cls, seed: int) -> list[Solved]:
        """A fifth of the boards. Of a board's best moves, it holds a fastest win or a slowest loss."""
        rng, database = derive_rng("database", seed), []
        for board in rng.sample(open_boards(), round(DATABASE_SHARE * len(open_boards()))):
            scores = _scores(board)
            best = [cell for cell, score in scores.items() if score == max(scores.values())]
            database.append((board, _move(rng.choice(best))))
        return database

    @classmethod
    def symmetries(cls, vector: Vector, action: Any) -> list[Solved]:
        forms, cell = [], 3 * action[0] + action[1]
        for source in (_TURN, _TURN, _TURN, _MIRROR) * 2:
            forms.append((vector, _move(cell)))
            vector, cell = tuple(vector[index] for index in source), source.index(cell)
        return forms


@cache
def open_boards() -> list[Vector]:
    """The 4,520 unfinished boards that a player can face, whoever started."""
    return [
        board
        for board in product((EMPTY, MINE, THEIRS), repeat=9)
        if board.count(THEIRS) - board.count(MINE) in (0, 1)
        and EMPTY in board
        and not (_has_line(board, MINE) or _has_line(board, THEIRS))
    ]


def open_views(boards: Iterable[Vector] | None = None) -> list[View]:
    """Each of those boards, or of the given ones, as X's view of a game that starts there."""
    marks = ("".join(".XO"[number] for number in board) for board in (open_boards() if boards is None else boards))
    return [TicTacToe(board=f"{m[:3]}/{m[3:6]}/{m[6:]}", starter="X").view("P1") for m in marks]


@cache
def _scores(board: Vector) -> dict[int, int]:
    """The minimax score of each empty cell. A win is worth more the more cells it leaves empty."""
    scores, free = {}, [cell for cell, number in enumerate(board) if number == EMPTY]
    for cell in free:
        faced = faced_after(board, cell)
        scores[cell] = len(free) if _has_line(faced, THEIRS) else -max(_scores(faced).values(), default=0)
    return scores


def _has_line(board: Vector, side: int) -> bool:
    return any(board[a] == board[b] == board[c] == side for a, b, c in lines(3, 3, 3))


def _move(cell: int) -> list[int]:
    return list(divmod(cell, 3))
