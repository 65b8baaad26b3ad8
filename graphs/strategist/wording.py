"""Forecasts and plans in words, for a decision's reasoning and for the model's prompt."""

from collections.abc import Mapping

from som_agents.games.spaces import show
from som_agents.llm.moves import show_moves
from som_agents.llm.transcript import show_action
from som_agents.opponents.mixture import Mixture
from som_agents.planning.plan import Plan

_LIKELIEST_TOLD, _OPPONENTS_TOLD = 3, 20


def outlook(forecasts: Mapping[str, Mixture]) -> str:
    return "; ".join(f"{opponent} {_in_words(forecast)}" for opponent, forecast in forecasts.items())


def credits(forecasts: Mapping[str, Mixture]) -> str:
    """The hypothesis with the most weight for each opponent."""
    leaders = [
        f"{made.leader.partition('/')[2]} ({made.weights[made.leader]:.0%}) for {opponent}"
        for opponent, made in list(forecasts.items())[:_OPPONENTS_TOLD]
    ]
    return f" Carried by {', '.join(leaders)}." if leaders else ""


def reasoning(plan: Plan) -> str:
    against = outlook(plan.forecasts) or "no opponent"
    if plan.played:
        against = f"{show_moves(plan.played)} as played, and then {against}"
    aim = f"best over {plan.rounds} rounds, against" if plan.rounds > 1 else "best response to"
    limit = f" {plan.limit}" if plan.limit else ""
    return f"Computed, not reasoned by a model: {aim} {against}.{credits(plan.forecasts)}{limit}"


def _in_words(forecast: Mixture) -> str:
    if forecast.parts:
        return ", ".join(f"{field} {_in_words(part)}" for field, part in forecast.parts.items())
    if forecast.ordered:
        low, high = show(forecast.quantile(0.1)), show(forecast.quantile(0.9))
        return show(forecast.point) + (f" (80% from {low} to {high})" if low != high else "")
    return " or ".join(f"{show_action(value)} ({chance:.0%})" for value, chance in forecast.likeliest(_LIKELIEST_TOLD))
