"""When an adviser's forecasts, which cost model calls, are worth asking for."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

from typing_extensions import TypedDict

from som_agents.games.spaces import is_number
from som_agents.games.view import Event

_OPENING = 2
_PATIENCE = 3
_BEYOND_LUCK = 10
_CLEAR_LEAD = 3
_MOST_SAVED = 6
_NEAR = 0.05
# Each hit or miss counts as much as all before it, so this takes two hits in a row.
_SURE = 0.75


class Account(TypedDict):
    asked: int
    idle: int
    """Decisions since it was last asked."""
    patience: int
    """How many of those it takes before mere doubt is a reason to ask."""
    lead: float
    """Its best recent odds against the cheap forecasters. They fade, but outlast a rival's change of strategy."""


class Spending(TypedDict):
    accounts: dict[str, Account]
    expected: dict[str, Any]
    """What the cheap forecasters alone expect of each rival."""
    hit_rates: dict[str, float]
    surprised: bool
    credit: float
    """Each decision earns 1, or 2 while an adviser has a clear lead. Asking one takes its cost."""


def opened() -> Spending:
    return Spending(accounts={}, expected={}, hit_rates={}, surprised=False, credit=0)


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
    odds: Mapping[str, Mapping[str, float]],
    costs: Mapping[str, float],
    refresh: int,
) -> tuple[Spending, dict[str, str]]:
    """The advisers to ask now, each with the reason.

    `odds` has, by adviser and then by rival, the adviser's weight ÷ that of all the cheap forecasters.
    """
    unsure = [rival for rival in next(iter(odds.values()), {}) if spending["hit_rates"].get(rival, 0) < _SURE]
    accounts, reasons, saving = dict(spending["accounts"]), {}, False
    for adviser, by_rival in odds.items():
        account = accounts.get(adviser, Account(asked=0, idle=0, patience=_PATIENCE, lead=0))
        accounts[adviser] = {**account, "lead": max(_lead([by_rival[rival] for rival in unsure]), account["lead"] / 2)}
    earned = 2 if any(account["lead"] > _CLEAR_LEAD for account in accounts.values()) else 1
    credit = min(spending["credit"] + earned, max(sum(costs.values()), _MOST_SAVED))
    for adviser in sorted(odds, key=lambda name: -max(odds[name].values())):
        account = accounts[adviser]
        reason = _reason(account, bool(unsure), spending["surprised"], refresh)
        # The best adviser comes first, and if it is ahead but too dear, the credit is saved for it.
        affordable = credit >= costs[adviser] and not saving
        if not reason or not (affordable or reason in ("opening", "refresh")):
            accounts[adviser] = {**account, "idle": account["idle"] + 1}
            saving |= reason == "ahead"
            continue
        reasons[adviser], credit = reason, max(0, credit - costs[adviser])
        # Some rivals are just noisy, so each look that doubt alone prompted doubles the wait.
        patience = account["patience"] * (2 if reason == "unsure" else 1)
        accounts[adviser] = {**account, "asked": account["asked"] + 1, "idle": 0, "patience": min(patience, refresh)}
    return {**spending, "accounts": accounts, "expected": dict(expected), "surprised": False, "credit": credit}, reasons


def _lead(odds: Sequence[float]) -> float:
    """Among several rivals, a lucky hit on one of them is to be expected."""
    return max(median_low(odds), max(odds) / _BEYOND_LUCK) if odds else 0


def _reason(account: Account, unsure: bool, surprised: bool, refresh: int) -> str | None:
    if account["asked"] < _OPENING:
        return "opening"
    if account["idle"] + 1 >= refresh:
        return "refresh"
    if unsure and account["lead"] > 1:
        return "ahead"
    if surprised:
        return "surprised"
    return "unsure" if unsure and account["idle"] + 1 >= account["patience"] else None


def _near(expected: Any, actual: Any) -> bool:
    if is_number(expected) and is_number(actual):
        return bool(abs(expected - actual) <= _NEAR * abs(actual))
    return bool(expected == actual)
