"""The Survival Auction (K-Level Reasoning, Appendix A.2).

Each day everyone is paid, then makes a sealed bid for water, up to their balance. The highest
bidder alone pays and gains health; on a tie for highest nobody pays or drinks. Everyone else loses
as much health as their days in a row without water, and is out at 0. A lone survivor plays on.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Positive, Rounds, Seats
from som_agents.games.game import Game, Metrics, adaptation_index
from som_agents.games.spaces import Number
from som_agents.games.view import Player, View

Amount = Annotated[int, Field(ge=0, le=1_000_000_000)]

# What a day's income is worth in the payoff, in days of health.
_DAYS_FOR_AN_INCOME = 0.3


class SurvivalAuction(Game):
    """Bid for the only water each day, and outlast the drought.

    Args:
        seats: The number of players.
        rounds: The number of days.
        health: Each player's health at the start.
        max_health: The most that it can reach.
        gain: The health that water gives.
        income: The money that arrives before each day's bid.
        money: The money at the start.

    Example:
        >>> SurvivalAuction(seats=2).step({"P1": 60, "P2": 40})[-1]["result"]
        'P1 drank. Health: P1 10, P2 7.'
    """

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
        rows = [f"{p} has ${self._funds(p)}, health {self.healths[p]}, dry {self.dry_days[p]}." for p in self.to_move()]
        return "\n".join([f"Round {self.round} of {self.rounds}.", *rows])

    def resolve(self, actions: dict[str, Any]) -> str:
        winner = _winner(actions)
        for player, bid in actions.items():
            self.balances[player] += self.income - bid * (player == winner)
            standing = self.variables(player)
            self.healths[player], self.dry_days[player] = _after_a_day(standing, player == winner, self.options)
        self.bids.append(actions)
        self.winners.append(winner)
        self.round += 1
        health = ", ".join(f"{p} {self.healths[p] if self.healths[p] > 0 else 'out'}" for p in actions)
        return f"{f'{winner} drank' if winner else 'A tie: nobody drank'}. Health: {health}."

    def metrics(self, player: str) -> Metrics:
        days = [bids for bids in self.bids if player in bids]
        gaps = [abs(bids[player] - max(bids[p] for p in bids if p != player)) for bids in days if len(bids) > 1]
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
    def payoffs(cls, view: View, actions: Sequence[Any], rivals: Mapping[str, Sequence[Any]]) -> NDArray[np.float64]:
        """The days that today adds to how long the seat could last with no water, less a little for its bid."""
        options, own = view["options"], np.array(actions, dtype=float)[:, None]
        top = np.array(list(rivals.values()), dtype=float).max(axis=0) if rivals else np.full(1, -1.0)
        standing, days = view.players[view.seat]["variables"], options["rounds"] - view.round + 1
        before = min(days + 1, _days_left(standing["health"], standing["dry_days"]))
        won, lost = (min(days, _days_left(*_after_a_day(standing, drinks, options))) for drinks in (True, False))
        return 1 - before + np.where(own > top, won - own / options["income"] * _DAYS_FOR_AN_INCOME, lost)

    @classmethod
    def transition(cls, view: View, actions: Mapping[str, Any]) -> dict[str, Player]:
        options, winner, players = view["options"], _winner(actions), dict(view.players)
        for player, bid in actions.items():
            before = view.players[player]["variables"]
            health, dry_days = _after_a_day(before, player == winner, options)
            balance = before["balance"] - bid * (player == winner) + options["income"] * (health > 0)
            variables = {"round": view.round + 1, "balance": balance, "health": health, "dry_days": dry_days}
            players[player] = Player(
                variables=variables | {"last_top_bid": max(actions.values())},
                legal=Number(0, balance, name="bid") if health > 0 else None,
            )
        return players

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


def _after_a_day(standing: Mapping[str, Any], drinks: bool, options: Mapping[str, Any]) -> tuple[int, int]:
    """The health and the days in a row without water."""
    if drinks:
        return min(options["max_health"], standing["health"] + options["gain"]), 0
    return standing["health"] - standing["dry_days"] - 1, standing["dry_days"] + 1


def _days_left(health: int, dry_days: int) -> int:
    """The least n for which the losses of n more dry days, n × dry_days + n(n + 1) / 2, use the health up."""
    return max(0, math.ceil(math.sqrt(max(0, (dry_days + 0.5) ** 2 + 2 * health)) - dry_days - 0.5 - 1e-9))
