"""Players of board games that search the game tree: exactly where that can be done, or to a set depth."""

from typing import Any, Literal

from som_agents.core.errors import BadInput
from som_agents.core.options import Share, checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.board import BoardGame
from som_agents.games.game import game_of
from som_agents.games.scripted import Script
from som_agents.games.view import View

Reading = Literal["flipped", "literal"]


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
