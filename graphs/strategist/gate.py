"""Whether to think, and with which adviser: only when a forecast is unsure or has just missed, and that matters."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.rules.forecaster import is_near

Account = dict[str, Any]
"""The "credit", in calls for each opponent, and for each of the "advisers" its "idle" decisions and its "wait"."""
Weights = Mapping[str, Mapping[str, float]]
"""By opponent, then by hypothesis."""

UNSURE, NEAR = 0.5, 0.05
"""An entropy above this many nats is high. A number within this share of the action is a hit."""
CAUSES = ("surprised", "missed", "unsure", "new", "advice")
REASONS = {
    "surprised": "It was sure of this opponent, and missed.",
    "missed": "Its last forecast missed.",
    "unsure": "The forecast's entropy is high.",
    "new": "It has seen too little of this opponent to be sure.",
    "advice": "The model's advice has lately outweighed the plan.",
    "sure": "The forecast's entropy is low, and the last one did not miss.",
    "indifferent": "A better forecast would not change our move.",
    "waiting": "It is unsure, but no adviser is due: each waits longer after an answer that earned no weight.",
}

_CALLS_A_DECISION, _MOST_SAVED = 1.5, 12
# An adviser's share of the weight: what leads, and by what factor and amount it must grow otherwise.
_LEADING, _GROWTH, _LEAST_GAIN = 0.4, 1.25, 0.05
_FEWEST_ACTIONS = 2


def traced(reason: str, nats: float, thinks: bool) -> dict[str, Any]:
    why = "waiting" if reason in CAUSES and not thinks else reason
    return {"thought": why in CAUSES, "why": REASONS[why], "entropy": round(nats, 3)}


def entropy(forecast: Mixture | None) -> float:
    """In nats. Numbers are first put in bins as wide as a hit, so that the legal range's fineness plays no part."""
    if forecast is None:
        return 2 * UNSURE
    if forecast.parts or not forecast.ordered:
        return max(map(entropy, forecast.parts.values()), default=forecast.entropy)
    middle, bins = forecast.point, Counter[int]()
    width = 2 * NEAR * (abs(middle) or NEAR * (max(forecast.values) - min(forecast.values)) or 1)
    for value, chance in zip(forecast.values, forecast.chances, strict=True):
        bins[round((value - middle) / width)] += chance  # type: ignore[assignment]
    return abs(sum(chance * math.log(chance) for chance in bins.values() if chance))


def reason(view: View, opponent: str, nats: float, thought: Mapping[str, Any]) -> str:
    """Why this opponent is a cause to think, or "sure". `thought` has what became of the last decision."""
    if opponent in thought.get("missed", {}):
        return str(thought["missed"][opponent])
    if nats > UNSURE:
        return "unsure"
    if sum(event["player"] == opponent for event in view.history[-100 * len(view.players) :]) < _FEWEST_ACTIONS:
        return "new"
    return "advice" if thought.get("leads") else "sure"


def misses(expected: Mapping[str, list[Any]], events: Sequence[Event]) -> dict[str, str]:
    """The opponents whose next action was not the one `expected`, which has each one's point and entropy."""
    actions = {event["player"]: event["action"] for event in reversed(events) if event["player"] in expected}
    return {
        name: "missed" if expected[name][1] > UNSURE else "surprised"
        for name, action in actions.items()
        if not is_near(expected[name][0], action, NEAR)
    }


def settled(account: Account, adviser: Forecaster, stake: Weights, standings: Weights, refresh: int) -> Account:
    """An adviser need not wait if the hypotheses that it gave now lead, or have gained weight. Else its wait doubles.

    `stake` has their weights before the opponents acted, and `standings` has everyone's weights now.
    """
    own, heard = account["advisers"][adviser.name], [name for name in stake if stake[name] and standings.get(name)]
    before = sum(max(stake[name].values()) for name in heard) / len(stake)
    shares = (max(standings[name].get(one, 0) for one in stake[name]) / sum(standings[name].values()) for name in heard)
    has_earned = sum(shares) / len(stake) > min(_LEADING, _GROWTH * before + _LEAST_GAIN)
    wait = min(max(2 * own["wait"], 2 * adviser.cost - 1, 1), refresh * adviser.cost)
    return earned(account, adviser.name, 0 if has_earned else wait)


def earned(account: Account, adviser: str, wait: float) -> Account:
    own = {**account["advisers"][adviser], "wait": wait, "ahead": not wait}
    return {**account, "advisers": {**account["advisers"], adviser: own}}


def untested(account: Account, built_in: Collection[str]) -> list[str]:
    """The advisers that have no say in our move, because their last answer earned nothing or they have given none.

    Only the first in line is heard before it has a record, since at first there is no other knowledge.
    """
    known = account.get("advisers", {})
    first = next(iter(built_in), None)
    return [
        name
        for name in built_in
        if name in known and not known[name]["ahead"] and (name != first or known[name]["wait"])
    ]


def chosen(
    account: Account, calls: Mapping[str, float], first_waits: Mapping[str, float], reasons: Collection[str]
) -> tuple[Account, dict[str, str]]:
    """The advisers to ask, each with the reason. `calls` has their costs, in the order to try them in.

    The first that has earned weight is asked alone. Without one, all are asked whose wait is over, while the credit
    lasts. The user's own have no `first_waits`, and need only wait.
    """
    reason = next((cause for cause in CAUSES if cause in reasons), "")
    credit, asking = min(account.get("credit", 0) + _CALLS_A_DECISION, _MOST_SAVED), {}
    known = {name: {"idle": 0, "wait": first_waits.get(name, 0), "ahead": False} for name in calls}
    known |= account.get("advisers", {})
    leader = next((name for name in calls if known[name]["ahead"]), None)
    for place, (name, cost) in enumerate(calls.items()):
        own = known[name]
        is_due = own["idle"] + 1 >= own["wait"] and (name not in first_waits or (credit >= cost and not leader))
        is_urgent = not place and reason in ("surprised", "advice") and not first_waits.get(name)
        if is_urgent or (reason not in ("", "advice") and (is_due or name == leader)):
            asking[name], credit = reason, max(credit - cost, -_MOST_SAVED)
        known[name] = {**own, "idle": 0 if name in asking else own["idle"] + 1}
    return {**account, "credit": credit, "advisers": known}, asking
