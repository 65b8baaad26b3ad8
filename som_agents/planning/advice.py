"""A model's advice on our move earns weight by its record, as a forecast does.

The record is the odds that the model knows better than the planner. Once the opponents have acted, the advised move
is ranked among all of ours by what it would have earned in that round.
"""

from collections.abc import Mapping
from typing import Any

from som_agents.games.view import View
from som_agents.planning.best_response import candidate_actions, payoff_table
from som_agents.planning.plan import Plan

PRIOR_ODDS, TRUSTED = 0.5, 2.0

_LEAST_ODDS, _MOST_ODDS = 0.05, 20.0
_BEST, _FAIR, _POOR, _FORESIGHT = 6.0, 0.5, 0.2, 4.0
_NEARLY_BEST = 0.03


def follows(odds: float, advised: Plan, planned: Plan, at_stake: float) -> bool:
    """Until it is trusted, advice may cost only its odds times what knowing the opponents' moves would gain."""
    return odds >= TRUSTED or planned.value - advised.value < odds * at_stake


def graded(
    odds: float | None, view: View, advice: Mapping[str, Any], actions: Mapping[str, Any], foresaw: bool
) -> float:
    """The odds after the opponents took these `actions` in this view. They are None before the first advice.

    A good move may give something up now for later rounds. That is forgiven if the model `foresaw` the actions.
    """
    moves = [advice["move"], advice["planned"], *candidate_actions(view)]
    advised, planned, *_ = earned = payoff_table(view, moves, {name: [actions[name]] for name in actions})[:, 0]
    enough = earned.max() - _NEARLY_BEST * (earned.max() - earned.min())
    if advised >= enough:
        evidence = _BEST if planned < enough else 1.0
    elif (earned > advised).mean() <= 0.5:
        evidence = 1.0 if foresaw or advised >= planned else _FAIR
    else:
        evidence = _POOR
    before = PRIOR_ODDS * (_FORESIGHT if foresaw else 1) if odds is None else odds
    return min(max(before * evidence, _LEAST_ODDS), _MOST_ODDS)
