"""What each of our moves earns in the coming round, against the forecasts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.spaces import Number, is_number
from som_agents.games.view import View
from som_agents.llm.context import step_rng
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import already_played, with_our_move
from som_agents.opponents.mixture import Mixture, scenarios
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import candidate_actions, computes_tables, payoff_table

_MOST_SCENARIOS, _FEWEST_SCENARIOS = 512, 16
_MOST_SINGLE_PAYOFFS = 30_000
_GRID = 16


def expected_payoffs(view: View, actions: Sequence[Any], forecasts: Mapping[str, Mixture]) -> Floats:
    table, chances = _scenarios(view, actions, forecasts)
    return np.asarray(table @ chances)


def worth_of_knowing(view: View, forecasts: Mapping[str, Mixture]) -> tuple[float, float]:
    """What we would gain in the coming round by knowing the opponents' moves, and the range of its payoffs."""
    table, chances = _scenarios(view, candidates(view, forecasts), forecasts)
    return float(table.max(axis=0) @ chances - (table @ chances).max()), float(np.ptp(table))


def _scenarios(view: View, actions: Sequence[Any], forecasts: Mapping[str, Mixture]) -> tuple[Floats, list[float]]:
    affordable = _MOST_SCENARIOS if computes_tables(view) else _MOST_SINGLE_PAYOFFS // len(actions)
    most = min(max(affordable, _FEWEST_SCENARIOS), _MOST_SCENARIOS)
    opponents, chances = scenarios(forecasts, most, step_rng(view, "scenarios", view.last_event))
    return payoff_table(view, actions, opponents), chances


def awaits_reply(view: View) -> bool:
    """Whether somebody will see our move and answer it within this round."""
    return view.turn_based and not already_played(view).keys() >= set(view.rivals)


def answered_payoff(view: View, ensemble: Ensemble, action: Any) -> float:
    """Where seats take turns, the forecasts depend on our move."""
    return float(expected_payoffs(view, [action], ensemble.forecasts(with_our_move(view, action)))[0])


def answered_candidates(view: View, ensemble: Ensemble, actions: Sequence[Any]) -> Sequence[Any]:
    """Each move needs forecasts of its own, so of a long range only a grid is tried, and then more around its best."""
    if not isinstance(view.legal, Number):
        return actions
    tried, low, high = set[int](), 0, len(actions) - 1
    while True:
        places = sorted({round(place) for place in np.linspace(low, high, _GRID).tolist()})
        tried.update(places)
        if len(places) < _GRID or high - low < _GRID:
            return [actions[place] for place in sorted(tried)]
        best = int(np.argmax([answered_payoff(view, ensemble, actions[place]) for place in places]))
        low, high = places[max(best - 1, 0)], places[min(best + 1, _GRID - 1)]


def candidates(view: View, forecasts: Mapping[str, Mixture]) -> Sequence[Any]:
    """A grid over a huge range can step over all that the rivals play, so it gets a fine part around them."""
    legal, actions = view.legal, candidate_actions(view)
    if not isinstance(legal, Number) or actions == legal.actions():
        return actions
    expected = [f.quantile(share) for f in forecasts.values() if f.ordered for share in (0.1, 0.5, 0.9)]
    expected += filter(is_number, already_played(view).values())
    near = [value * factor for value in set(expected) for factor in np.linspace(0.5, 1.5, 21)]
    steps = [value + step for value in expected for step in ((-1, 1) if legal["whole"] else ())]
    return sorted({*actions, *(legal.clamp(float(value)) for value in (*near, *steps))})
