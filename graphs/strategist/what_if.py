"""What would come of moves that we have not made: the replies with their chances, and each move's value."""

from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games.plain import plain_action
from som_agents.games.view import View
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.mixture import Mixture
from som_agents.planning.best_response import has_payoff
from som_agents.planning.lookahead import Planner

MOST_MOVES = 1000
_MOST_REPLIES = 12


def legal_moves(view: View, moves: Any) -> list[Any]:
    """The moves in their standard form, or a `BadInput` that names the wrong one."""
    if isinstance(moves, str | bytes | Mapping) or not hasattr(moves, "__len__"):
        raise BadInput(f"A what-if takes a list of our moves, such as [move], not {moves!r:.80}.")
    if len(moves) > MOST_MOVES:
        raise BadInput(f"A what-if takes at most {MOST_MOVES:,} moves, not {len(moves):,}.")
    if len(moves) and view.seat not in view.to_move:
        raise BadInput(f"It is not the turn of {view.seat}, so there is no move to suppose.")
    checked = []
    for number, move in enumerate(moves, 1):
        try:
            checked.append(view.legal.check(plain_action(move, view.legal, f"Move {number}")))
        except IllegalMove as error:
            raise IllegalMove(f"Move {number} of the what-if is not legal: {error}.") from None
    return checked


def outlooks(view: View, ensemble: Ensemble, moves: Sequence[Any], horizon: int) -> list[dict[str, Any]]:
    """For each move. Without a payoff its value is None."""
    if not (moves and has_payoff(view) and len(made := ensemble.forecasts(view)) == len(view.rivals)):
        return [outlook(move, ensemble.forecasts(with_our_move(view, move))) for move in moves]
    return [
        outlook(plan.action, plan.forecasts) | {"value": plan.value, "payoff": plan.payoff, "line": plan.line}
        for plan in map(Planner(view, ensemble, made, horizon).plan_of, moves)
    ]


def outlook(move: Any, forecasts: Mapping[str, Mixture]) -> dict[str, Any]:
    replies = {opponent: _replies(made) for opponent, made in forecasts.items()}
    summaries = {opponent: made.summary() for opponent, made in forecasts.items()}
    return {"action": move, "value": None, "replies": replies, "forecasts": summaries}


def _replies(forecast: Mixture) -> list[dict[str, Any]]:
    """The likeliest first. A number of many values is told by equally likely quantiles."""
    pairs = forecast.likeliest(_MOST_REPLIES)
    if forecast.ordered and len(forecast.values) > _MOST_REPLIES:
        points = [forecast.quantile((k + 0.5) / _MOST_REPLIES) for k in range(_MOST_REPLIES)]
        nearest = sorted(set(points), key=lambda point: (-points.count(point), abs(point - forecast.point)))
        pairs = [(point, points.count(point) / len(points)) for point in nearest]
    return [{"action": action, "chance": round(chance, 4)} for action, chance in pairs]
