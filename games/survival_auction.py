"""The Survival Auction (K-Level Reasoning, Appendix A.2).

Each day everyone is paid, then makes a sealed bid for water, up to their balance. The highest
bidder alone pays and gains health; on a tie for highest nobody pays or drinks. Everyone else loses
as much health as their days in a row without water, and is out at 0. A lone survivor plays on.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Positive, Rounds, Seats
from som_agents.games.game import Game, Metrics, adaptation_index
from som_agents.games.spaces import Number
from som_agents.games.view import View

Amount = Annotated[int, Field(ge=0, le=1_000_000_000)]
Floats = NDArray[np.float64]

_NOBODY = -1
_DAYS_AHEAD = 10
_SHARES = np.array([1, 0.85, 0.7, 0.5])[:, None]


class SurvivalAuction(Game):
    """Bid for the only water each day, and outlast the drought."""

    name = "survival-auction"
    seats: Seats = 5
    rounds: Rounds = 10
    health: Positive = 8
    max_health: Positive = 10
    gain: Amount = 2
    income: Positive = 100
    money: Amount = 0

    def start(self) -> None:
        if self.health > self.max_health:
            raise BadInput(f"{self.name} needs health at most max_health, which is {self.max_health}.")
        self.balances = dict.fromkeys(self.players, self.money)
        self.healths = dict.fromkeys(self.players, self.health)
        self.dry_days = dict.fromkeys(self.players, 0)
        self.bids: list[dict[str, int]] = []
        self.winners: list[str | None] = []

    def rules(self) -> str:
        return (
            f"{self.seats} players must survive a drought of {self.rounds} rounds. Each starts with "
            f"{self.health} health (at most {self.max_health}) and ${self.money}, and gets ${self.income} "
            "before each round; unspent money carries over. In each round, every player secretly bids for "
            "the only water, from 0 up to its balance. The highest bidder alone pays its bid and gains "
            f"{self.gain} health. If the highest bid is tied, nobody pays or drinks. Everyone else loses as "
            "much health as its number of dry rounds in a row: 1, then 2, then 3. A player with 0 health or "
            "less is out. Survive as long as you can."
        )

    def to_move(self) -> list[str]:
        return [p for p in self.players if self.healths[p] > 0] if self.round <= self.rounds else []

    def legal(self, player: str) -> Number | None:
        return Number(0, self._funds(player), name="bid") if self.healths[player] > 0 else None

    def variables(self, player: str) -> dict[str, Any]:
        return {
            "round": self.round,
            "balance": self._funds(player),
            "health": self.healths[player],
            "dry_days": self.dry_days[player],
            "last_top_bid": max(self.bids[-1].values()) if self.bids else None,
        }

    def situation(self) -> str:
        if not self.to_move():
            return "The game is over."
        standings = (
            f"{p} has ${self._funds(p)}, health {self.healths[p]}, dry {self.dry_days[p]}." for p in self.to_move()
        )
        return "\n".join([f"Round {self.round} of {self.rounds}.", *standings])

    def resolve(self, actions: dict[str, Any]) -> str:
        winner = _winner(actions)
        for player, bid in actions.items():
            self.balances[player] += self.income
            if player == winner:
                self.balances[player] -= bid
                self.healths[player] = min(self.max_health, self.healths[player] + self.gain)
                self.dry_days[player] = 0
            else:
                self.dry_days[player] += 1
                self.healths[player] -= self.dry_days[player]
        self.bids.append(actions)
        self.winners.append(winner)
        self.round += 1
        health = ", ".join(f"{p} {self.healths[p] if self.healths[p] > 0 else 'out'}" for p in actions)
        return f"{f'{winner} drank' if winner else 'A tie: nobody drank'}. Health: {health}."

    def metrics(self, player: str) -> Metrics:
        days = [bids for bids in self.bids if player in bids]
        gaps = [
            abs(bids[player] - max(bid for rival, bid in bids.items() if rival != player))
            for bids in days
            if len(bids) > 1
        ]
        return {
            "survival_round": len(days),
            "win_rate": self.winners.count(player) / len(days),
            "return": len(days),
            "balance": self.balances[player],
            "adaptation_index": adaptation_index(gaps, self.rounds),
        }

    @classmethod
    def payoff(cls, view: View, action: Any, rivals: Mapping[str, Any]) -> float:
        return float(cls.payoffs(view, [action], {rival: [bid] for rival, bid in rivals.items()})[0, 0])

    @classmethod
    def payoffs(cls, view: View, actions: Sequence[Any], rivals: Mapping[str, Sequence[Any]]) -> Floats:
        """The days that the seat can expect to last after today's result, plus a little for its money."""
        order = [view.seat, *rivals, *(rival for rival in view.rivals if rival not in rivals)]
        bids = np.array(list(rivals.values()), dtype=float) if rivals else np.full((1, 1), -1.0)
        own, top = np.array(actions, dtype=float), bids.max(axis=0)
        leader = np.where((bids == top).sum(axis=0) == 1, bids.argmax(axis=0) + 1, _NOBODY)
        # Today ends in one of few ways: the seat pays one of its bids, a rival pays, or nobody does.
        losses, which = np.unique([leader, top], axis=1, return_inverse=True)
        winners, prices = np.hstack([[np.zeros_like(own), own], losses, [[_NOBODY], [0]]])
        worth = _prospects(view, order, winners, prices)
        won, lost, tied = worth[: len(own), None], worth[len(own) + which.ravel()], worth[-1]
        return np.where(own[:, None] > top, won, np.where(own[:, None] == top, tied, lost))

    @staticmethod
    def summarize(actions: Sequence[float]) -> float:
        return max(actions)

    def _funds(self, player: str) -> int:
        """The balance with today's income, which arrives before the bid."""
        return self.balances[player] + self.income * (self.healths[player] > 0 and self.round <= self.rounds)


def _winner(bids: Mapping[str, int]) -> str | None:
    top = max(bids.values())
    leaders = [player for player, bid in bids.items() if bid == top]
    return leaders[0] if len(leaders) == 1 else None


def _prospects(view: View, order: list[str], winners: Floats, prices: Floats) -> Floats:
    """What each of these results of today is worth to the first player in `order`.

    The days ahead are played out against rivals who bid a fixed share of their money, for several shares.
    The seat outbids them by one whenever it can. Days alive count 1 each, and so does ten days' income.
    """
    options = view["options"]
    standings = [view.players[player]["variables"] for player in order]
    shape = (len(order), len(_SHARES), len(winners))
    money, health, dry = (
        np.broadcast_to(np.array([s[name] for s in standings], dtype=float)[:, None, None], shape)
        for name in ("balance", "health", "dry_days")
    )
    seats = np.arange(len(order))[:, None, None]
    days = min(options["rounds"] - view.round + 1, _DAYS_AHEAD)
    worth = np.zeros(shape[1:])
    for day in range(days):
        drinks = seats == winners
        money = money - drinks * prices
        dry = np.where(drinks, 0, dry + 1)
        health = np.where(drinks, np.minimum(health + options["gain"], options["max_health"]), health - dry)
        worth += health[0] > 0
        if day == 0:
            worth += (health[0] > 0) * money[0] / (options["income"] * _DAYS_AHEAD)
        money = money + options["income"]
        bids = np.where(health > 0, money * _SHARES, -1)
        bids[0] = -1
        top = bids.max(axis=0)
        bids[0] = np.where((health[0] > 0) & (money[0] > top), top + 1, -1)
        prices = bids.max(axis=0)
        winners = np.where(prices < 0, _NOBODY, bids.argmax(axis=0))
    return np.asarray(worth.mean(axis=0))
