"""Alpha-beta search for Connect Four, to a fixed depth.

Where it stops, each mark counts for the number of winning lines through its cell. Marks are bits, column
by column from the bottom, with a spare bit above each column so that lines cannot wrap around.
"""

from functools import lru_cache

from som_agents.games.board import EMPTY, MINE, THEIRS, lines
from som_agents.games.game import Vector

ROWS, COLUMNS = 6, 7
WIN = 1000
"""A forced win scores this, plus the depth that was left when it came."""

_STRIDE = ROWS + 1
_BITS = [1 << (cell % COLUMNS * _STRIDE + ROWS - 1 - cell // COLUMNS) for cell in range(ROWS * COLUMNS)]
_WORTH = {bit: sum(cell in line for line in lines(ROWS, COLUMNS, 4)) for cell, bit in enumerate(_BITS)}
_BOTTOMS = sum(_BITS[-COLUMNS:])
_COLUMN_BITS = [sum(_BITS[column::COLUMNS]) for column in range(COLUMNS)]
_CENTRE_FIRST = [_COLUMN_BITS[column] for column in (3, 2, 4, 1, 5, 0, 6)]


@lru_cache(maxsize=4096)
def column_scores(board: Vector, depth: int) -> dict[int, int]:
    """The score of each open column for the player to move, looking `depth` moves ahead."""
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
