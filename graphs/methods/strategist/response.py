"""Answers a distribution: exactly where the game gives a payoff, else through the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.spaces import Choice, Number, show
from som_agents.games.view import View
from som_agents.graphs.context import step_rng
from som_agents.graphs.forecasting.forecast import Forecast, scenarios
from som_agents.graphs.llm.transcript import show_action
from som_agents.graphs.planning.best_response import candidate_actions, computes_tables, payoff_table

_MOST_SCENARIOS, _FEWEST_SCENARIOS = 512, 16
_MOST_SINGLE_PAYOFFS = 30_000
_LIKELIEST_TOLD = 3


def exact_response(view: View, forecasts: Mapping[str, Forecast]) -> tuple[Any, float]:
    """The action with the highest expected payoff, and that payoff."""
    rng, actions = step_rng(view, "respond", view.last_event), _candidates(view, forecasts)
    affordable = _MOST_SCENARIOS if computes_tables(view) else _MOST_SINGLE_PAYOFFS // len(actions)
    rivals, chances = scenarios(forecasts, min(max(affordable, _FEWEST_SCENARIOS), _MOST_SCENARIOS), rng)
    expected = (payoff_table(view, actions, rivals) @ chances).tolist()
    top = max(expected)
    best = [index for index, payoff in enumerate(expected) if payoff >= top - 1e-12]
    # A fixed pick among equal choices would be a habit for a rival to learn.
    chosen = rng.choice(best) if isinstance(view.legal, Choice) else best[len(best) // 2]
    return actions[chosen], top


def outlook(forecasts: Mapping[str, Forecast]) -> str:
    """The forecasts in words."""
    return "; ".join(f"{rival} {_in_words(forecast)}" for rival, forecast in forecasts.items())


def credits(forecasts: Mapping[str, Forecast]) -> str:
    """The forecaster with the most weight for each rival."""
    leaders = {rival: max(f.weights.items(), key=lambda pair: pair[1]) for rival, f in forecasts.items()}
    return ", ".join(f"{name} ({weight:.0%}) for {rival}" for rival, (name, weight) in leaders.items())


def _in_words(forecast: Forecast) -> str:
    if forecast.ordered:
        low, high = show(forecast.quantile(0.1)), show(forecast.quantile(0.9))
        return show(forecast.point) + (f" (80% from {low} to {high})" if low != high else "")
    return " or ".join(f"{show_action(value)} ({chance:.0%})" for value, chance in forecast.likeliest(_LIKELIEST_TOLD))


def _candidates(view: View, forecasts: Mapping[str, Forecast]) -> Sequence[Any]:
    """A grid over a huge range can step over all that the rivals play, so it gets a fine part around them."""
    legal, actions = view.legal, candidate_actions(view)
    if not isinstance(legal, Number) or actions == legal.actions():
        return actions
    expected = [f.quantile(share) for f in forecasts.values() if f.ordered for share in (0.1, 0.5, 0.9)]
    near = [value * factor for value in set(expected) for factor in np.linspace(0.5, 1.5, 21)]
    steps = [value + step for value in expected for step in ((-1, 1) if legal["whole"] else ())]
    return sorted({*actions, *(legal.clamp(float(value)) for value in (*near, *steps))})
