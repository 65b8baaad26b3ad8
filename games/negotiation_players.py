"""Scripted negotiators, after the tactics of Faratin, Sierra and Jennings (1998).

Each has a demand: the score that it wants now. It accepts an offer that meets the demand, and otherwise answers with
one that does. With the last word it accepts anything above its limit.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from som_agents.core.options import Share, checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.negotiation import Preferences, preferences_in, score
from som_agents.games.offer import Terms
from som_agents.games.scripted import Script
from som_agents.games.view import View

Counters = Literal["random", "even", "cheapest"]
"""Where it concedes: anywhere, on all issues alike, which hides its weights, or first where that costs it least."""

_Conceded = Callable[[View, list[float]], float]
"""From the view and the scores of the offers received, to the share of the way from 100 to its limit."""


@checks_options
def time_based(
    *, exponent: Annotated[float, Field(gt=0, le=100)] = 1, counters: Counters = "random", talks: bool = False
) -> Script:
    """Concedes to its limit by the deadline: late with an exponent above 1 (Boulware), early with one below."""
    return _negotiator(
        lambda view, _: float(((view.round - 1) / max(1, view["options"]["rounds"] - 1)) ** exponent), counters, talks
    )


@checks_options
def firm(*, concedes: Share = 0.6, counters: Counters = "random", talks: bool = False) -> Script:
    """Wants the same score from first to last, this share of the way from its best to its limit."""
    return _negotiator(lambda view, _: concedes, counters, talks, yields_at_last=False)


@checks_options
def mirror(
    *, rate: Annotated[float, Field(ge=0, le=10)] = 1, counters: Counters = "random", talks: bool = False
) -> Script:
    """Gives up a point for each point by which the other's offers have improved, down to its limit."""

    def conceded(view: View, received: list[float]) -> float:
        return rate * (max(received) - received[0]) / (100 - preferences_in(view)["limit"]) if received else 0

    return _negotiator(conceded, counters, talks)


def _negotiator(conceded: _Conceded, counters: Counters, talks: bool, *, yields_at_last: bool = True) -> Script:
    def play(view: View, seed: int) -> dict[str, Any]:
        wants = preferences_in(view)
        received = [score(wants, event["action"]) for event in view.history if event["player"] != view.seat]
        demand = 100 - min(1, conceded(view, received)) * (100 - wants["limit"])
        has_last_word = len(view.history) == 2 * view["options"]["rounds"] - 1
        if received and received[-1] >= (wants["limit"] if has_last_word and yields_at_last else demand) - 1e-9:
            return {"kind": "accept"}
        move = {"kind": "offer", **_counter(wants, demand, counters, derive_rng(seed, view.last_event).random)}
        if talks and len(view.history) < 2 and view["options"]["message_chars"]:
            top = max(sorted(wants["issues"]), key=lambda name: wants["issues"][name][2])
            move["message"] = f"What matters most to us is {top}."[: view["options"]["message_chars"]]
        return move

    return play


def _counter(wants: Preferences, demand: float, counters: Counters, draw: Callable[[], float]) -> Terms:
    issues = sorted(wants["issues"].items(), key=lambda item: (item[1][2], item[0]))
    if counters == "random":
        issues.sort(key=lambda _: draw())
    spare, behind, terms = 100 - demand, 100, {}
    for name, (worst, best, points) in issues:
        behind -= points
        least, most = max(0, spare - behind), min(points, spare)
        given = {"even": points * (100 - demand) / 100, "cheapest": most, "random": least + draw() * (most - least)}
        steps = math.floor(abs(best - worst) * given[counters] / points + 1e-9)
        terms[name] = best - steps if best > worst else best + steps
        spare -= points * steps / abs(best - worst)
    return terms
