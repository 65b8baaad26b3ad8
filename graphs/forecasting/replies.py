"""Forecasters that take a rival to be rational: levels of thought, computed from the game's payoff."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.spaces import Number, is_number
from som_agents.games.view import View
from som_agents.graphs.planning.best_response import best_response, has_payoff

_DEPTH = 2


def best_replies(view: View, latest: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By rival: "reply-1" answers everyone's latest number, and "reply-2" answers everyone's "reply-1".

    Before the first move, everyone is taken to play the middle of its range.
    """
    seats = {player: view.as_seen_by(player) for player in view.to_move}
    moves = {}
    for player, seen in seats.items():
        legal, last = seen.legal, latest.get(player, "")
        if len(seats) < 2 or not isinstance(legal, Number) or not has_payoff(seen):
            return {}
        moves[player] = legal.clamp(last if is_number(last) else (legal["min"] + legal["max"]) / 2)
    replies: dict[str, dict[str, Any]] = {player: {} for player in seats}
    for depth in range(1, _DEPTH + 1):
        moves = {p: best_response(seats[p], {q: move for q, move in moves.items() if q != p}).value for p in seats}
        for player, move in moves.items():
            replies[player][f"reply-{depth}"] = move
    return replies
