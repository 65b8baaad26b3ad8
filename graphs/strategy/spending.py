"""When an adviser's forecasts, which cost model calls, are worth asking for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from typing_extensions import TypedDict

from som_agents.games.spaces import is_number
from som_agents.games.view import Event

_OPENING = 2
_PATIENCE = 3
_NEAR = 0.05
# Each hit or miss counts as much as all before it, so this takes two hits in a row.
_SURE = 0.75


class Account(TypedDict):
    asked: int
    idle: int
    """Decisions since it was last asked."""
    patience: int
    """How many of those it takes before mere doubt is a reason to ask."""


class Spending(TypedDict):
    accounts: dict[str, Account]
    expected: dict[str, Any]
    """What the cheap forecasters alone expect of each rival."""
    hit_rates: dict[str, float]
    surprised: bool


def opened() -> Spending:
    return Spending(accounts={}, expected={}, hit_rates={}, surprised=False)


def after_events(spending: Spending, events: Sequence[Event]) -> Spending:
    """Note how the cheap forecasters did."""
    expected, rates, surprised = dict(spending["expected"]), dict(spending["hit_rates"]), spending["surprised"]
    for event in events:
        if (rival := event["player"]) in expected:
            hit = _near(expected.pop(rival), event["action"])
            surprised |= not hit and rates.get(rival, 0) >= _SURE
            rates[rival] = (rates.get(rival, 0) + hit) / 2
    return {**spending, "expected": expected, "hit_rates": rates, "surprised": surprised}


def plan(
    spending: Spending,
    expected: Mapping[str, Any],
    leads: Mapping[str, Collection[str]],
    rivals: list[str],
    refresh: int,
) -> tuple[Spending, dict[str, str]]:
    """The advisers to ask now, each with the reason. `leads` has the rivals on whom each is ahead."""
    unsure = {rival for rival in rivals if spending["hit_rates"].get(rival, 0) < _SURE}
    accounts, reasons = {}, {}
    for adviser, led in leads.items():
        account = spending["accounts"].get(adviser, Account(asked=0, idle=0, patience=_PATIENCE))
        idle, patience = account["idle"] + 1, account["patience"]
        if account["asked"] < _OPENING:
            reasons[adviser] = "opening"
        elif unsure.intersection(led):
            reasons[adviser] = "ahead"
        elif spending["surprised"]:
            reasons[adviser] = "surprised"
        elif unsure and idle >= patience:
            # Some rivals are just noisy, so each look that brings no lead doubles the wait.
            reasons[adviser], patience = "unsure", min(2 * patience, refresh)
        elif idle >= refresh:
            reasons[adviser] = "refresh"
        asked = adviser in reasons
        accounts[adviser] = Account(asked=account["asked"] + asked, idle=0 if asked else idle, patience=patience)
    return {**spending, "accounts": accounts, "expected": dict(expected), "surprised": False}, reasons


def _near(expected: Any, actual: Any) -> bool:
    if is_number(expected) and is_number(actual):
        return bool(abs(expected - actual) <= _NEAR * abs(actual))
    return bool(expected == actual)
