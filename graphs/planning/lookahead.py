"""Chooses the move that is best in the end, by asking the forecasters about supposed futures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.spaces import Choice
from som_agents.games.view import View
from som_agents.graphs.context import step_rng
from som_agents.graphs.forecasting.ensemble import Ensemble
from som_agents.graphs.forecasting.mixture import Mixture
from som_agents.graphs.planning import one_round
from som_agents.graphs.planning.best_response import has_payoff
from som_agents.graphs.planning.futures import with_our_move
from som_agents.graphs.planning.plan import Plan

HORIZON = 30


def can_plan(view: View) -> bool:
    return has_payoff(view)


def plan(view: View, ensemble: Ensemble, forecasts: Mapping[str, Mixture], *, horizon: int = HORIZON) -> Plan:
    """The best move. `forecasts` are the ensemble's for this view."""
    actions = one_round.candidates(view, forecasts)
    payoffs = one_round.expected_payoffs(view, actions, forecasts)
    best = np.flatnonzero(payoffs >= payoffs.max() - 1e-12).tolist()
    # A fixed pick among equal choices would be a habit for an opponent to learn.
    pick = (
        step_rng(view, "respond", view.last_event).choice(best)
        if isinstance(view.legal, Choice)
        else best[len(best) // 2]
    )
    return Plan(actions[pick], float(payoffs[pick]), float(payoffs[pick]), forecasts)


def evaluate(view: View, ensemble: Ensemble, actions: Sequence[Any], *, horizon: int = HORIZON) -> list[Plan]:
    """What each of these moves of ours would lead to."""
    plans = []
    for action in actions:
        forecasts = ensemble.forecasts(with_our_move(view, action))
        payoff = float(one_round.expected_payoffs(view, [action], forecasts)[0])
        plans.append(Plan(action, payoff, payoff, forecasts))
    return plans
