"""A model's advice on our move earns weight by its record, as a forecast does.

The record is the odds that the model knows better than the planner. Once the opponents have acted, the advised move
is ranked among all of ours by what it would have earned in that round.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.games.spaces import Number
from som_agents.games.view import Event, View
from som_agents.opponents.positions import positions
from som_agents.opponents.rules.forecaster import is_near
from som_agents.planning.best_response import candidate_actions, payoff_table
from som_agents.planning.lookahead import Plan, Planner, worth_of_knowing

PRIOR_ODDS, TRUSTED = 0.3, 2.0

_LEAST_ODDS, _MOST_ODDS = 0.05, 20.0
_BEST, _FAIR, _POOR, _FORESIGHT = 8.0, 0.5, 0.2, 8.0
_NEARLY_BEST = 0.03


def weighed(odds: float | None, move: Any, plan: Plan, planner: Planner) -> tuple[Plan, dict[str, Any]]:
    """The plan or that of the advised move, with the trace of this choice.

    Until it is trusted, advice may cost only its odds times what knowing the opponents' moves would gain. With no
    record at all it may cost nothing, since the model's forecast and rule have had their say in the plan.
    """
    cost = plan.value - (advised := planner.plan_of(move)).value
    if odds is None:
        odds, follows = PRIOR_ODDS, max(cost, plan.payoff - advised.payoff) <= 0
    else:
        follows = odds >= TRUSTED or cost < odds * worth_of_knowing(planner.view, planner.forecasts)[0]
    follows &= move != plan.action
    trace = {"move": move, "planned": plan.action, "weight": round(odds / (1 + odds), 3), "followed": follows}
    return advised if follows else plan, trace


def graded(odds: float | None, view: View, events: Sequence[Event], advice: Mapping[str, Any]) -> float | None:
    """The odds after these latest events, or None if they do not settle the advice. At first there are no odds.

    `advice` has the "move", the "planned" one, the event that it came "after", and the model's "claims" of each
    opponent's action. A good move may give something up for later rounds, which is forgiven if the claims were right.
    """
    if "planned" not in advice or view.turn_based or not view.players[view.seat]["legal"]:
        return None
    acted = [(then, event) for then, event in positions(view, events, {}, {}) if then.last_event == advice["after"]]
    actions = {event["player"]: event["action"] for _, event in acted}
    if not actions or actions.keys() != advice["claims"].keys():
        return None
    view = acted[0][0]
    foresaw = all(any(is_near(claim, actions[name], 0.01) for claim in advice["claims"][name]) for name in actions)
    moves = [advice["move"], advice["planned"], *candidate_actions(view)]
    advised, planned, *_ = earned = payoff_table(view, moves, {name: [actions[name]] for name in actions})[:, 0]
    margin = _NEARLY_BEST * (earned.max() - earned.min())
    enough = earned.max() - margin
    # Where only the winner earns, most numbers tie for last place, and none of them is a fair move.
    is_last = isinstance(view.legal, Number) and advised <= earned.min() + margin and not foresaw
    # To name an opponent's very number is foresight too.
    foresaw |= isinstance(view.legal, Number) and advice["move"] in actions.values() and not is_last
    if advised >= enough:
        evidence = _BEST if planned < enough else 1.0
    elif (earned > advised).mean() <= 0.5 and not is_last:
        evidence = 1.0 if foresaw or advised >= planned else _FAIR
    else:
        evidence = _FAIR if foresaw else _POOR
    before = PRIOR_ODDS * (_FORESIGHT if foresaw else 1) if odds is None else odds
    return min(max(before * evidence, _LEAST_ODDS), _MOST_ODDS)
