"""Games in which X and O take turns to put marks on a grid, and the scripted players that search them.

A board is written row by row from the top, as in "X.O/.X./...". P1 is X. The board stands among
each player's variables, so everything here can be computed from a view.
"""

from abc import abstractmethod
from functools import cache, lru_cache
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Share, checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.game import Game, Metrics, Vector, game_of
from som_agents.games.scripted import Script
from som_agents.games.spaces import Choice, Space
from som_agents.games.view import Player, View

Reading = Literal["flipped", "literal"]

EMPTY, MINE, THEIRS = 0, 1, 2
"""The numbers in a vector (Equation 1), from the side of the player to move."""

_OTHER = {"X": "O", "O": "X"}
_MARKS = {"P1": "X", "P2": "O"}


class Position:
    """The cells of a board, and all that follows from them."""

    def __init__(self, game: type["BoardGame"], cells: str) -> None:
        self.game, self.cells = game, cells
        rows = [cells[start : start + game.columns] for start in range(0, len(cells), game.columns)]
        self.text, self.grid = "/".join(rows), "\n".join(map(" ".join, rows))
        self.lead = cells.count("X") - cells.count("O")
        held = {mark: {index for index, cell in enumerate(cells) if cell == mark} for mark in "XO"}
        every_line = lines(game.rows, game.columns, game.in_a_row)
        self.lines = {mark: [line for line in every_line if line <= held[mark]] for mark in "XO"}
        self.winner = next((mark for mark in "XO" if self.lines[mark]), None)
        self.moves = [] if self.winner else [move for move, _ in game.open_cells(cells)]
        self.verdict = f"{self.winner} has won." if self.winner else "" if self.moves else "It is a draw."

    def player(self, mark: str) -> Player:
        legal = Choice(self.moves, name="move") if self.moves else None
        return Player(variables={"board": self.text, "mark": mark}, legal=legal)

    def situation(self, mark: str) -> str:
        return f"{self.grid}\n{self.verdict or f'{mark} to move.'}"

    def after(self, mark: str, action: Any) -> "Position":
        for move, cell in self.game.open_cells(self.cells):
            if move == action:
                return Position(self.game, self.cells[:cell] + mark + self.cells[cell + 1 :])
        raise BadInput(f"The board {self.text!r} has no room for the move {action}.")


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

    @classmethod
    @abstractmethod
    def open_cells(cls, cells: str) -> list[tuple[Any, int]]:
        """Each legal action, with the cell that it fills."""

    @classmethod
    @abstractmethod
    def move_values(cls, view: View) -> list[float]:
        """How good each of the seat's legal actions is, by search. Only scripts and metrics may ask."""

    def start(self) -> None:
        self.position = Position(type(self), self.parse(self.board) if self.board else "." * self.rows * self.columns)
        if not self.position.moves:
            raise BadInput(f"{self.name} cannot start from {self.board!r}: that game is over.")
        behind = {1: "O", -1: "X"}.get(self.position.lead)
        if behind and self.starter not in ("random", behind):
            raise BadInput(f"On the board {self.board!r} it is the turn of {behind}, not of {self.starter}.")
        self.mark = behind or (self.rng.choice("XO") if self.starter == "random" else self.starter)
        self.turns: list[tuple[View, Any]] = []

    def to_move(self) -> list[str]:
        return [player for player in self.players if _MARKS[player] == self.mark and self.position.moves]

    def legal(self, player: str) -> Space | None:
        return self.position.player(_MARKS[player])["legal"]

    def variables(self, player: str) -> dict[str, Any]:
        return self.position.player(_MARKS[player])["variables"]

    def situation(self) -> str:
        return self.position.situation(self.mark)

    def resolve(self, actions: dict[str, Any]) -> str:
        ((player, action),) = actions.items()
        self.turns.append((self.view(player), action))
        self.position, self.mark = self.position.after(self.mark, action), _OTHER[self.mark]
        self.round += 1
        return self.position.verdict

    def metrics(self, player: str) -> Metrics:
        outcome = self.outcome(self.view(player))
        optimal = [action in self.best_moves(view) for view, action in self.turns if view.seat == player]
        return {"outcome": outcome, self.optimal_metric: fmean(optimal) if optimal else None, "return": outcome}

    @classmethod
    def best_moves(cls, view: View) -> list[Any]:
        values = cls.move_values(view)
        return [move for move, value in zip(view.legal["options"], values, strict=True) if value == max(values)]

    @classmethod
    def after(cls, view: View, action: Any) -> View:
        position, mark = cls._read(view)
        position = position.after(mark, view.legal.check(action))
        return view.supposing(action).replace(
            players={seat: position.player(mark if seat == view.seat else _OTHER[mark]) for seat in view.players},
            to_move=view.rivals if position.moves else [],
            round=view.round + 1,
            situation=position.situation(_OTHER[mark]),
        )

    @classmethod
    def outcome(cls, view: View) -> float:
        position, mark = cls._read(view)
        return {None: 0.0, mark: 1.0, _OTHER[mark]: -1.0}[position.winner]

    @classmethod
    def vector(cls, view: View) -> Vector:
        position, mark = cls._read(view)
        if view.seat in view.to_move and position.lead == (1 if mark == "X" else -1):
            raise BadInput(f"On the board {position.text!r} it cannot be the turn of {mark}.")
        if view.seat in view.to_move and view.legal.actions() != position.moves:
            raise BadInput(f"The legal moves in this view are not those of the board {position.text!r}.")
        return tuple(map(f".{mark}{_OTHER[mark]}".index, position.cells))

    @classmethod
    def depict(cls, view: View, vector: Vector) -> str:
        _, mark = cls._read(view)
        return Position(cls, "".join(f".{mark}{_OTHER[mark]}"[number] for number in vector)).grid

    @classmethod
    def parse(cls, board: str) -> str:
        """The cells of a written board, or a `BadInput` if it is misshapen or impossible."""
        rows = board.upper().replace(" ", "").split("/")
        cells = "".join(rows)
        if [len(row) for row in rows] != [cls.columns] * cls.rows or set(cells) - set("XO."):
            empty = "/".join(["." * cls.columns] * cls.rows)
            raise BadInput(f"A {cls.name} board looks like {empty!r}, with X and O for marks, not {board[:80]!r}.")
        if fault := cls.fault(cells):
            raise BadInput(f"The board {board!r} is impossible: {fault}.")
        return cells

    @classmethod
    def fault(cls, cells: str) -> str | None:
        """Why no game reaches this board, if that is so."""
        position = Position(cls, cells)
        if abs(position.lead) > 1:
            return "one player has moved more than once in a row"
        if winner := position.winner:
            loser_went_on = position.lines[_OTHER[winner]] or cells.count(_OTHER[winner]) > cells.count(winner)
            if loser_went_on or not frozenset.intersection(*position.lines[winner]):
                return "play went on after a win"
        return None

    @classmethod
    def _read(cls, view: View) -> tuple[Position, str]:
        """The view's position, and its seat's mark."""
        variables = view.players[view.seat]["variables"]
        if not isinstance(variables.get("board"), str) or variables.get("mark") not in ("X", "O"):
            raise BadInput(f'In a view of {cls.name}, each player needs the variables "board" and "mark" (X or O).')
        return _parsed(cls, variables["board"]), variables["mark"]


@lru_cache(maxsize=4096)
def _parsed(game: type[BoardGame], board: str) -> Position:
    return Position(game, game.parse(board))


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


def faced_after(board: Vector, cell: int) -> Vector:
    """The board as the other player sees it once the mover has filled this cell."""
    return tuple(THEIRS if index == cell else (EMPTY, THEIRS, MINE)[number] for index, number in enumerate(board))


def minimax() -> Script:
    """Any best move: exact in tic-tac-toe, by a bounded search in connect-four."""
    return lambda view, seed: derive_rng(seed, view.last_event).choice(_board_game(view).best_moves(view))


@checks_options
def ranked(*, skill: Share = 0.95, reading: Reading = "flipped") -> Script:
    """Draws a move by its rank in minimax's search, favouring good ones (Equation 25)."""

    def play(view: View, seed: int) -> Any:
        chances = ranked_chances(_board_game(view).move_values(view), skill, reading)
        return derive_rng(seed, view.last_event).choices(view.legal["options"], chances)[0]

    return play


def ranked_chances(values: list[float], skill: float, reading: Reading) -> list[float]:
    """The chance of each move. Equal moves stand in random order, so they share their ranks' chances.

    Equation 25 peaks at rank skill × n. The paper calls the best move rank 1, which makes a skilled
    player favour the worst; `flipped` gives the best move rank n.
    """
    n = len(values)
    if n == 1:
        return [1.0]
    weights = [max(0.0, 1 - abs(rank - skill * n) / (n - 1)) for rank in range(1, n + 1)]
    if not any(weights):  # With two moves and no skill, the peak is out of reach of both ranks.
        weights[0] = 1.0
    order = sorted(values, reverse=reading == "literal")
    shared = {v: sum(w for w, other in zip(weights, order, strict=True) if other == v) for v in order}
    return [shared[value] / order.count(value) / sum(weights) for value in values]


def _board_game(view: View) -> type[BoardGame]:
    game = game_of(view)
    if not issubclass(game, BoardGame):
        raise BadInput("It searches a board, and this is not a board game.")
    return game
