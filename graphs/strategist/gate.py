"""Whether to think, and with which adviser: only when a forecast is unsure or has just missed, and that matters.

In memory, the lasting *account* has the "credit" in calls for each opponent, the odds of the "advice", and for each of
the "advisers" its "idle" decisions, its "wait", its "lead" and whether it is "ahead". The episode's *thought* is of
one decision.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.games.view import Event, View
from som_agents.graphs.strategist.advisers import Reflection, calls
from som_agents.graphs.strategist.memory import Workspace
from som_agents.opponents.contract import Forecast, Forecaster
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.rules.forecaster import is_near
from som_agents.planning import advice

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
    "waiting": "Thinking might help, but no adviser has earned a call yet.",
}

_CALLS_A_DECISION, _MOST_SAVED, _FEWEST_ACTIONS = 1.5, 12, 2
# An adviser's share of the weight: what leads, and by what factor and amount it must grow otherwise.
_LEADING, _GROWTH, _LEAST_GAIN = 0.4, 1.25, 0.05
_LEADING_AVERAGED = 0.6
"""An averaged forecast starts at half of the weight, so that much shows nothing yet."""

Weights = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Gate:
    advisers: Mapping[str, Forecaster]
    """In the order to try them in."""
    first_waits: Mapping[str, float]
    """Of the built-in ones. The user's own need no credit, and always have a say in our move."""
    refresh: int

    def ask(self, view: View, work: Workspace, made: Mapping[str, Mixture], matters: bool) -> dict[str, Any]:
        """The trace: the advisers that are "asked", each with the cause, and the "thinking" about each opponent."""
        nats = {name: entropy(made.get(name)) for name in view.rivals}
        reasons = {name: _reason(view, name, nats[name], work.thought) for name in nats}
        if not matters and set(reasons.values()) != {"sure"}:
            reasons = dict.fromkeys(reasons, "indifferent")
        asked = self._chosen(work, next((cause for cause in CAUSES if cause in reasons.values()), ""), len(nats))
        reasons = {name: "waiting" if why in CAUSES and not asked else why for name, why in reasons.items()}
        work.thought = {"expected": expected(made)}
        thinking = {
            name: {"thought": why in CAUSES, "why": REASONS[why], "entropy": round(nats[name], 3)}
            for name, why in reasons.items()
        }
        return {"thinking": thinking, "asked": asked, "advisers": {}}

    def settle(self, view: View, work: Workspace, events: Sequence[Event]) -> None:
        """Note what the forecasts missed, and what the advisers' answers have earned."""
        account, thought, leads = work.account, work.thought, work.thought.get("leads", False)
        for name, stake in thought.get("asked", {}).items():
            if name in self.advisers and stake:
                standings = {opponent: work.ensemble.standings(view, opponent) for opponent in view.rivals}
                self._judge(account["advisers"][name], self.advisers[name], stake, standings)
        if (odds := advice.graded(account.get("advice"), view, events, thought.get("advice", {}))) is not None:
            account["advice"] = odds
            leads = odds >= advice.TRUSTED and thought["advice"]["move"] != thought["advice"]["planned"]
            if odds >= advice.TRUSTED:
                account["advisers"][Reflection.name].update(ahead=True, wait=0)
        actions = {event["player"]: event["action"] for event in reversed(events)}
        missed = {
            name: "missed" if nats > UNSURE else "surprised"
            for name, (point, nats) in thought.get("expected", {}).items()
            if name in actions and not is_near(point, actions[name], NEAR)
        }
        work.thought = {"missed": missed, "leads": leads}

    def untested(self, work: Workspace) -> Collection[str]:
        """The advisers that have no say in our move, because their last answer earned nothing or they have given none.

        Only the first in line is heard before it has a record, since at first there is no other knowledge.
        """
        first, known = next(iter(self.first_waits), None), work.account.get("advisers", {})
        doubted = {name for name, own in known.items() if not own["ahead"] and (name != first or own["wait"])}
        return doubted & self.first_waits.keys()

    def _judge(self, own: dict[str, Any], adviser: Forecaster, stake: Weights, standings: Weights) -> None:
        """An adviser is ahead if its hypotheses lead or have gained weight. Otherwise its wait doubles.

        By opponent, `stake` has their weights before the actions, and `standings` has everyone's now.
        """
        heard = [name for name in stake if stake[name] and standings.get(name)]
        before = sum(max(stake[name].values()) for name in heard) / len(stake)
        shares = (max(standings[o].get(name, 0) for name in stake[o]) / sum(standings[o].values()) for o in heard)
        share, leading = sum(shares) / len(stake), _LEADING_AVERAGED if adviser.averaged else _LEADING
        # A lead only fades, since a miss may mean that the opponent has just changed.
        own["lead"] = max(before, own.get("lead", 0) / 2)
        own["ahead"] = own["lead"] > leading or share > min(leading, _GROWTH * before + _LEAST_GAIN)
        wait = min(max(2 * own["wait"], 2 * adviser.cost - 1, 1), self.refresh * adviser.cost)
        own["wait"] = 0 if own["ahead"] else wait

    def _chosen(self, work: Workspace, cause: str, opponents: int) -> dict[str, str]:
        """The first adviser that is ahead. Without one, all whose wait is over, while the credit lasts."""
        names, asked = [name for name in self.advisers if name in work.ensemble.forecasters], {}
        known = work.account.setdefault("advisers", {})
        for name in names:
            known.setdefault(name, {"idle": 0, "wait": self.first_waits.get(name, 0), "ahead": False})
        leader = next((name for name in names if known[name]["ahead"]), None)
        credit = min(work.account.get("credit", 0) + _CALLS_A_DECISION, _MOST_SAVED)
        for name in names:
            own, cost = known[name], calls(self.advisers[name], opponents)
            own["idle"] += 1
            is_due = own["idle"] >= own["wait"] and (name not in self.first_waits or (credit >= cost and not leader))
            is_urgent = name == names[0] and cause in ("surprised", "advice") and not self.first_waits.get(name)
            if is_urgent or (cause not in ("", "advice") and (is_due or name == leader)):
                asked[name], own["idle"], credit = cause, 0, max(credit - cost, -_MOST_SAVED)
        work.account["credit"] = credit
        return asked


def expected(made: Mapping[str, Mixture]) -> dict[str, list[Any]]:
    return {name: [forecast.point, entropy(forecast)] for name, forecast in made.items()}


def entropy(forecast: Mixture | None) -> float:
    """In nats. Numbers are first put in bins as wide as a hit, so that the legal range's fineness plays no part."""
    if forecast is None:
        return 2 * UNSURE
    if forecast.parts or not forecast.ordered:
        return max(map(entropy, forecast.parts.values()), default=forecast.entropy)
    middle, values = forecast.point, np.array(forecast.values, dtype=float)
    width = 2 * NEAR * (abs(middle) or NEAR * np.ptp(values) or 1)
    bins, places = np.unique(np.rint((values - middle) / width), return_inverse=True)
    return Forecast(bins.tolist(), np.bincount(places, forecast.chances).tolist()).entropy


def _reason(view: View, opponent: str, nats: float, thought: Mapping[str, Any]) -> str:
    if opponent in thought.get("missed", {}):
        return str(thought["missed"][opponent])
    if nats > UNSURE:
        return "unsure"
    if sum(event["player"] == opponent for event in view.history[-100 * len(view.players) :]) < _FEWEST_ACTIONS:
        return "new"
    return "advice" if thought.get("leads") else "sure"
