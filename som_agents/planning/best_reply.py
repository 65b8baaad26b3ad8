"""The forecaster that takes an opponent to be rational: levels of thought, computed from the game's payoff."""

from typing import Any

from som_agents.games.spaces import Number, is_number
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast, Forecaster, Forecasts, State
from som_agents.opponents.fields import for_the_last_view, latest_actions
from som_agents.planning.best_response import best_responses, has_payoff

_MOST_SEATS = 20


class BestReply(Forecaster):
    """For numbers: "reply-1" answers everyone's latest number, and "reply-2" answers everyone's "reply-1".

    Before the first move, everyone is taken to play the middle of its range.
    """

    def forecast(self, view: View, opponent: str, state: State) -> Forecasts:
        if not 2 <= len(view.to_move) <= _MOST_SEATS or opponent not in view.to_move:
            return None
        levels = _levels(view, "")
        return {f"reply-{depth}": Forecast([moves[opponent]]) for depth, moves in enumerate(levels, 1)}


@for_the_last_view
def _levels(view: View, _: str) -> list[dict[str, Any]]:
    latest, moves = latest_actions(view), {}
    for player in view.to_move:
        legal, last = view.players[player]["legal"], latest.get(player, "")
        if not isinstance(legal, Number) or not has_payoff(view.as_seen_by(player)):
            return []
        moves[player] = legal.clamp(last if is_number(last) else (legal["min"] + legal["max"]) / 2)
    return [first := best_responses(view, moves), best_responses(view, first)]
