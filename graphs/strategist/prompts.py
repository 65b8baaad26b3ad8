"""What the strategist asks of the model, and its forecasts and plans in words."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.spaces import show
from som_agents.games.view import View
from som_agents.llm.moves import show_moves
from som_agents.llm.transcript import show_action
from som_agents.opponents.futures import already_played
from som_agents.opponents.mixture import Mixture
from som_agents.planning.lookahead import Plan

REFLECT = """{brief}

Work out how {opponents} will play, and give your answer in these parts. Write null for any that you cannot give.
"rule": for each opponent, a formula that gives its action in any round. Code will test it on the coming rounds.
"forecast": each opponent's next action.{advice}

{language}
{evidence}"""
ADVICE = '\n"advice": your own best {action} now, for the highest total payoff over the rest of the game.'
EVIDENCE = "A rule for {opponent} may read: {inputs}. {feedback}"
MOVE = "You forecast these moves by the others: {outlook}. Find your best response."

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


def reasoning(view: View, plan: Plan, traced: Mapping[str, Mixture], advice: Mapping[str, Any] | None) -> str:
    """Its figures are those of the `traced` forecasts, so it names any adviser there that the plan went without."""
    against = outlook(traced) or "no opponent"
    left_out = (key for name, made in plan.forecasts.items() for key in traced[name].weights if key not in made.weights)
    unheard = " and ".join(sorted({key.partition("/")[0] for key in left_out}))
    ignored = f" The move gives no say to {unheard}, which must first earn a good record." * bool(unheard)
    if played := already_played(view):
        against = f"{show_moves(played)} as played, and then {against}"
    if advice and advice["followed"]:
        own = f"Code alone would play {show_action(advice['planned'])}"
        return f"The model's advice, at a weight of {advice['weight']:.0%}. {own}, against {against}.{ignored}"
    aim = f"best over {plan.rounds} rounds, against" if plan.rounds > 1 else "best response to"
    limit = f" {plan.limit}" if plan.limit else ""
    return f"Computed, not reasoned by a model: {aim} {against}.{credits(traced)}{ignored}{limit}"


def _in_words(forecast: Mixture) -> str:
    if forecast.parts:
        return ", ".join(f"{field} {_in_words(part)}" for field, part in forecast.parts.items())
    if forecast.ordered:
        low, high = show(forecast.quantile(0.1)), show(forecast.quantile(0.9))
        return show(forecast.point) + (f" (80% from {low} to {high})" if low != high else "")
    return " or ".join(f"{show_action(value)} ({chance:.0%})" for value, chance in forecast.likeliest(_LIKELIEST_TOLD))
