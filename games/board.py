"""What games share in which X and O take turns to put marks on a grid, and a line of them wins.

A board is written row by row from the top, as in "X.O/.X./...". P1 is X. The board stands among
each player's variables, so everything here can be computed from a view.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.games.game import Game, Metrics, Vector
from som_agents.games.spaces import Choice
from som_agents.games.view import Player, View

EMPTY, MINE, THEIRS = 0, 1, 2
"""The numbers in a vector (Equation 1), from the side of the player to move."""

_OTHER = {"X": "O", "O": "X"}
_MARKS = {"P1": "X", "P2": "O"}


class BoardGame(Game):
    """`board` is the position to start from. `starter` decides who moves if the marks do not."""

    variables_retell_history = True
    rows: ClassVar[int]
    columns: ClassVar[int]
    in_a_row: ClassVar[int]
    optimal_metric: ClassVar[str] = "optimal_moves"

    seats: Annotated[int, Field(ge=2, le=2)] = 2
    starter: Literal["random", "X", "O"] = "random"
    board: str = ""

    # What each board game says.

    @classmethod
    @abstractmethod
    def open_cells(cls, cells: str) -> list[tuple[Any, int]]:
        """Each legal action, with the cell that it fills."""

    @classmethod
    @abstractmethod
    def move_values(cls, view: View) -> list[float]:
        """How good each of the seat's legal actions is, by search. Only scripts and metrics may ask."""

    @classmethod
    def fault(cls, cells: str) -> str | None:
        """Why no game reaches this board, if that is so."""
        lead = cells.count("X") - cells.count("O")
        if abs(lead) > 1:
            return "one player has moved more than once in a row"
        for mark, ahead in (("X", lead), ("O", -lead)):
            if lines := cls._lines_of(cells, mark):
                went_on = ahead < 0 or cls._lines_of(cells, _OTHER[mark]) or not frozenset.intersection(*lines)
                return "play went on after a win" if went_on else None
        return None

    # The game in progress.

    def start(self) -> None:
        self.cells = self.parse(self.board) if self.board else "." * (self.rows * self.columns)
        if self._is_over(self.cells):
            raise BadInput(f"{self.name} cannot start from {self.board!r}: that game is over.")
        behind = {1: "O", -1: "X"}.get(self.cells.count("X") - self.cells.count("O"))
        if behind and self.starter not in ("random", behind):
            raise BadInput(f"On the board {self.board!r} it is the turn of {behind}, not of {self.starter}.")
        self.mark = behind or (self.rng.choice("XO") if self.starter == "random" else self.starter)
        self.turns: list[tuple[View, Any]] = []

    def to_move(self) -> list[str]:
        return [] if self._is_over(self.cells) else [p for p in self.players if _MARKS[p] == self.mark]

    def legal(self, player: str) -> Choice | None:
        return self._legal(self.cells)

    def variables(self, player: str) -> dict[str, Any]:
        return self._variables(self.cells, _MARKS[player])

    def situation(self) -> str:
        return self._situation(self.cells, self.mark)

    def resolve(self, actions: dict[str, Any]) -> str:
        ((player, action),) = actions.items()
        self.turns.append((self.view(player), action))
        self.cells = self._put(self.cells, self.mark, action)
        self.mark = _OTHER[self.mark]
        self.round += 1
        return self._verdict(self.cells) if self._is_over(self.cells) else ""

    def metrics(self, player: str) -> Metrics:
        outcome = self.outcome(self.view(player))
        optimal = [action in self.best_moves(view) for view, action in self.turns if view.seat == player]
        return {"outcome": outcome, self.optimal_metric: fmean(optimal) if optimal else None, "return": outcome}

    # What a view allows.

    @classmethod
    def best_moves(cls, view: View) -> list[Any]:
        values = cls.move_values(view)
        return [move for move, value in zip(view.legal["options"], values, strict=True) if value == max(values)]

    @classmethod
    def after(cls, view: View, action: Any) -> View:
        cells, mark = cls._position(view)
        cells = cls._put(cells, mark, view.legal.check(action))
        players = {
            player: Player(
                variables=cls._variables(cells, mark if player == view.seat else _OTHER[mark]),
                legal=cls._legal(cells),
            )
            for player in view.players
        }
        to_move = [] if cls._is_over(cells) else view.rivals
        return view.supposing(action).replace(
            players=players, to_move=to_move, round=view.round + 1, situation=cls._situation(cells, _OTHER[mark])
        )

    @classmethod
    def outcome(cls, view: View) -> float:
        cells, mark = cls._position(view)
        return {None: 0.0, mark: 1.0, _OTHER[mark]: -1.0}[cls._winner(cells)]

    @classmethod
    def vector(cls, view: View) -> Vector:
        cells, mark = cls._position(view)
        if view.seat in view.to_move:
            if cells.count(mark) > cells.count(_OTHER[mark]):
                raise BadInput(f"On the board {cls._written(cells)!r} it cannot be the turn of {mark}.")
            if view.legal.actions() != (cls._legal(cells) or {"options": None})["options"]:
                raise BadInput(f"The legal moves in this view are not those of the board {cls._written(cells)!r}.")
        return tuple(f".{mark}{_OTHER[mark]}".index(cell) for cell in cells)

    @classmethod
    def depict(cls, view: View, vector: Vector) -> str:
        mark = cls._position(view)[1]
        return cls._grid("".join(f".{mark}{_OTHER[mark]}"[number] for number in vector))

    @classmethod
    def parse(cls, board: str) -> str:
        """The cells of a written board, or a `BadInput` if it is misshapen or impossible."""
        rows = board.upper().replace(" ", "").split("/")
        cells = "".join(rows)
        if [len(row) for row in rows] != [cls.columns] * cls.rows or set(cells) - set("XO."):
            empty = cls._written("." * (cls.rows * cls.columns))
            raise BadInput(f"A {cls.name} board looks like {empty!r}, with X and O for marks, not {board[:80]!r}.")
        if fault := cls.fault(cells):
            raise BadInput(f"The board {board!r} is impossible: {fault}.")
        return cells

    @classmethod
    def _position(cls, view: View) -> tuple[str, str]:
        variables = view.players[view.seat]["variables"]
        if not isinstance(variables.get("board"), str) or variables.get("mark") not in ("X", "O"):
            raise BadInput(f'In a view of {cls.name}, each player needs the variables "board" and "mark" (X or O).')
        return _parsed(cls, variables["board"]), variables["mark"]

    @classmethod
    def _put(cls, cells: str, mark: str, action: Any) -> str:
        for move, cell in cls.open_cells(cells):
            if move == action:
                return cells[:cell] + mark + cells[cell + 1 :]
        raise BadInput(f"The board {cls._written(cells)!r} has no room for the move {action}.")

    @classmethod
    def _legal(cls, cells: str) -> Choice | None:
        return None if cls._is_over(cells) else Choice((move for move, _ in cls.open_cells(cells)), name="move")

    @classmethod
    def _variables(cls, cells: str, mark: str) -> dict[str, Any]:
        return {"board": cls._written(cells), "mark": mark}

    @classmethod
    def _situation(cls, cells: str, mark: str) -> str:
        return f"{cls._grid(cells)}\n{cls._verdict(cells) if cls._is_over(cells) else f'{mark} to move.'}"

    @classmethod
    def _grid(cls, cells: str) -> str:
        return "\n".join(" ".join(row) for row in cls._written(cells).split("/"))

    @classmethod
    def _written(cls, cells: str) -> str:
        return "/".join(cells[start : start + cls.columns] for start in range(0, len(cells), cls.columns))

    @classmethod
    def _verdict(cls, cells: str) -> str:
        return f"{winner} has won." if (winner := cls._winner(cells)) else "It is a draw."

    @classmethod
    def _is_over(cls, cells: str) -> bool:
        return "." not in cells or cls._winner(cells) is not None

    @classmethod
    def _winner(cls, cells: str) -> str | None:
        return next((mark for mark in "XO" if cls._lines_of(cells, mark)), None)

    @classmethod
    def _lines_of(cls, cells: str, mark: str) -> Sequence[frozenset[int]]:
        return _filled_lines(cls.rows, cls.columns, cls.in_a_row, cells, mark)


@cache
def lines(rows: int, columns: int, length: int) -> list[frozenset[int]]:
    """The cells of every straight line of this length."""
    return [
        frozenset((row + down * i) * columns + column + right * i for i in range(length))
        for row in range(rows)
        for column in range(columns)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + down * (length - 1) < rows and 0 <= column + right * (length - 1) < columns
    ]


@lru_cache(maxsize=4096)
def _filled_lines(rows: int, columns: int, length: int, cells: str, mark: str) -> list[frozenset[int]]:
    held = {index for index, cell in enumerate(cells) if cell == mark}
    return [line for line in lines(rows, columns, length) if line <= held]


@lru_cache(maxsize=4096)
def _parsed(game: type[BoardGame], board: str) -> str:
    return game.parse(board)
