"""A buyer and a supplier bargain over several issues, by alternating offers (Rubinstein, 1982) with a deadline.

In each round each side moves once: it offers terms, accepts the other's latest offer, or walks away, and may add a
message. A side's score for a deal is a weighted sum over the issues, from 0 to 100. The two want opposite things on
every issue but weigh the issues differently, so there are trades that suit both. Each has a limit, which is the score
of no deal, and gains what a deal scores above that. Weights and limits are private.

The scripted negotiators follow the tactics of Faratin, Sierra and Jennings (1998). Each accepts an offer that meets its
present demand, and otherwise answers with one that does. With the last word it accepts anything above its limit.
"""

import math
from collections.abc import Callable, Mapping
from random import Random
from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Rounds, Share, checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.game import Game, Metrics
from som_agents.games.offer import KINDS, Offer, Terms
from som_agents.games.scripted import Script
from som_agents.games.spaces import Number, Space, listed
from som_agents.games.view import Private, View

Counters = Literal["random", "even", "cheapest"]
"""Where it concedes: anywhere, on all issues alike, which hides its weights, or first where that costs it least."""

_Conceded = Callable[[View, list[float]], float]
"""From the view and the scores of the offers received, to the share of the way from 100 to its limit."""

ISSUES = {
    "price": (200, 400, "price per unit"),
    "delivery": (2, 30, "days until delivery"),
    "warranty": (36, 0, "months of warranty"),
    "payment": (90, 0, "days to pay"),
    "order": (100, 1000, "smallest order"),
    "deposit": (0, 50, "percent paid in advance"),
}
"""For each issue, the best value for the buyer, the best for the supplier, and its meaning."""


class Preferences(TypedDict):
    issues: dict[str, list[int]]
    """For each issue: its worst value, its best value, and the points that lie between them."""
    limit: int


def score(preferences: Preferences, terms: Mapping[str, Any]) -> float:
    parts = sorted(preferences["issues"].items())
    return float(sum(points * (terms[name] - worst) / (best - worst) for name, (worst, best, points) in parts))


def preferences_in(view: View) -> Preferences:
    if "limit" not in (variables := view["private"].get("variables", {})):
        raise BadInput("It needs its private preferences in the game negotiation, and this view has none.")
    return Preferences(issues=variables["issues"], limit=variables["limit"])


class Negotiation(Game):
    """Bargain over price, delivery and more, with private priorities and a deadline.

    Args:
        seats: Always 2.
        rounds: The deadline. Each side moves once in a round.
        issues: How many issues there are, from price alone to six.
        opener: Who moves first in each round. P1 is the buyer, and P2 the supplier.
        preferences: With a number, every game has the same weights and limits, drawn from it, as in repeated deals
            with one supplier. Without it each game has its own.
        message_chars: The length of the longest message. With 0 there are no messages.

    Example:
        >>> game = Negotiation(issues=2)
        >>> _ = game.step({"P1": {"kind": "offer", "price": 300, "delivery": 16}})
        >>> game.step({"P2": {"kind": "accept"}})[0]["result"]
        'A deal: price 300, delivery 16.'
    """

    name = "negotiation"
    variables_retell_history = True
    secrets = True
    seats: Annotated[int, Field(ge=2, le=2)] = 2
    rounds: Rounds = 8
    issues: Annotated[int, Field(ge=1, le=6)] = 3
    opener: Literal["buyer", "supplier"] = "buyer"
    preferences: int | None = None
    message_chars: Annotated[int, Field(ge=0, le=2000)] = 160

    def start(self) -> None:
        rng = self.rng if self.preferences is None else derive_rng("preferences", self.preferences)
        self.names = list(ISSUES)[: self.issues]
        self.wants = {player: self._draw(rng, side) for side, player in enumerate(self.players)}
        self.order = self.players if self.opener == "buyer" else self.players[::-1]
        self.standing: dict[str, Terms] = {}
        self.deal: Terms | None = None
        self.turns, self.ended = 0, False

    def _draw(self, rng: Random, side: int) -> Preferences:
        shares = [0.15 + rng.expovariate(1) for _ in self.names]
        points = [max(1, round(100 * share / sum(shares))) for share in shares]
        points[points.index(max(points))] += 100 - sum(points)
        ends = [ISSUES[name][:2] if side else ISSUES[name][1::-1] for name in self.names]
        issues = {name: [*end, point] for name, end, point in zip(self.names, ends, points, strict=True)}
        return Preferences(issues=issues, limit=rng.randint(25, 48))

    def public_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name != "preferences"}

    def rules(self) -> str:
        issues = "; ".join(
            f"{name} ({ISSUES[name][2]}, best for the buyer at {ISSUES[name][0]} and for the supplier at "
            f"{ISSUES[name][1]})"
            for name in self.names
        )
        return (
            f"A buyer, P1, and a supplier, P2, bargain over: {issues}. In each of {self.rounds} rounds the "
            f"{self.opener} moves, and then the other. A move offers a value for every issue, accepts the other's "
            "latest offer, or walks away. Each side scores a deal from 0 to 100 by its own secret weights, and gains "
            "what that is above its secret limit. With no deal both gain 0. Gain as much as you can."
        )

    def to_move(self) -> list[str]:
        return [] if self.ended else [self.order[self.turns % 2]]

    def legal(self, player: str) -> Space:
        issues = {name: Number(*sorted(self.wants[player]["issues"][name][:2])) for name in self.names}
        opens = self.turns == 0 and player == self.order[0]
        kinds = [kind for kind in KINDS if kind != "accept" or not opens]
        return Offer(issues, kinds=kinds, message_chars=self.message_chars)

    def private(self, player: str) -> Private:
        wants = self.wants[player]
        parts = "; ".join(
            f"{name} from 0 points at {worst} to {points} at {best}"
            for name, (worst, best, points) in wants["issues"].items()
        )
        notes = f"Your score is the sum of: {parts}. Your limit is {wants['limit']}: a deal below it is a loss."
        return Private(notes=notes, variables=dict(wants))

    def variables(self, player: str) -> dict[str, Any]:
        other = next(p for p in self.players if p != player)
        offered = {f"offered_{name}": self.standing.get(other, {}).get(name) for name in self.names}
        return {"rounds_left": self.rounds - self.round, **offered}

    def situation(self) -> str:
        offers = "".join(f" {player}'s latest offer: {listed(terms)}." for player, terms in self.standing.items())
        return f"Round {min(self.round, self.rounds)} of {self.rounds}.{offers}"

    def resolve(self, actions: dict[str, Any]) -> str:
        ((player, action),) = actions.items()
        self.turns += 1
        self.round += self.turns % 2 == 0
        self.ended = action["kind"] != "offer" or self.round > self.rounds
        if action["kind"] == "offer":
            self.standing[player] = {name: action[name] for name in self.names}
        if action["kind"] == "accept":
            self.deal = next(terms for other, terms in self.standing.items() if other != player)
            return f"A deal: {listed(self.deal)}."
        return "No deal." if self.ended else ""

    def metrics(self, player: str) -> Metrics:
        gains = {p: score(wants, self.deal) - wants["limit"] if self.deal else 0.0 for p, wants in self.wants.items()}
        return {
            "gain": gains[player],
            "share_of_best": gains[player] / self._best_gain(player),
            "deal_rate": float(self.deal is not None),
            "joint_gain": sum(gains.values()),
            "return": gains[player],
        }

    def _best_gain(self, player: str) -> float:
        """The most that the player could gain while the other gets its limit, if terms need not be whole."""
        own, other = self.wants[player], next(wants for p, wants in self.wants.items() if p != player)
        best, owed = 100.0 - own["limit"], float(other["limit"])
        for cost, worth in sorted(
            ((own["issues"][name][2], other["issues"][name][2]) for name in self.names), key=lambda p: p[0] / p[1]
        ):
            share = min(1, owed / worth)
            best, owed = best - share * cost, owed - share * worth
        return best

    @classmethod
    def gain_from_deal(cls, view: View, terms: Mapping[str, Any]) -> float:
        preferences = preferences_in(view)
        return score(preferences, terms) - preferences["limit"]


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
