"""Generated suppliers for a purchasing agent, and the ways in which applications log a deal with one.

They share no code with the agent or the game `negotiation`, and meet the agent only through views.
"""

from dataclasses import dataclass, field
from itertools import product
from random import Random

import numpy as np

from som_agents.games import Choice, Number, Offer, View

ISSUES = {
    "price": range(200, 401, 1),
    "days": range(2, 31),
    "warranty": range(24, -1, -1),
    "freight": ["air", "rail", "sea"],
    "credit": range(6, -1, -1),
}
"""Each issue's values, from the buyer's best to its worst."""
TACTICS = ("boulware", "linear", "conceder", "firm", "mirror")
COUNTERS = ("random", "closest", "cheapest", "even", "ideal")
"""Where it concedes. "even" moves all issues alike and "ideal" never moves, so neither shows its weights."""
QUIRKS = ("none", "curved", "noisy", "moody", "walks", "bluffs", "no-horizon", "no-last-view")


@dataclass
class Deal:
    """One negotiation's record."""

    events: list = field(default_factory=list)
    gain: float = 0.0


class Supplier:
    """A supplier, the buyer's utility against it, and a way of logging rounds, all drawn from one number."""

    def __init__(self, number):
        self.rng = rng = Random(f"supplier {number}")
        self.tactic, self.counters = TACTICS[number % 5], COUNTERS[(number + number // 5) % 5]
        self.quirk = QUIRKS[number % 8]
        self.names = ["price", *rng.sample(list(ISSUES)[1:], rng.choice([1, 2, 2, 3, 3, 4]))]
        self.move = Offer({name: _space(ISSUES[name]) for name in self.names})
        self.turns, self.opens, self.own_rounds = rng.choice([6, 8, 8, 10]), rng.random() < 0.35, rng.random() < 0.25
        self.weights, self.buyer_weights = self._weights(), self._weights()
        self.limit, self.buyer_limit = rng.uniform(0.35, 0.65), rng.uniform(0.15, 0.35)
        self.exponent = {"boulware": rng.uniform(2.5, 6), "conceder": rng.uniform(0.3, 0.6)}.get(self.tactic, 1)
        self.rate = rng.uniform(0.6, 1.2)
        bend = [rng.choice([0.5, 2]) if self.quirk == "curved" else 1 for _ in self.names]
        self.values = [
            np.linspace(0, 1, len(ISSUES[name])) ** power for name, power in zip(self.names, bend, strict=True)
        ]
        if "freight" in self.names:
            self.values[self.names.index("freight")] = np.array(rng.choice([[0, 0.3, 1], [0, 1, 0.6], [0, 0.8, 1]]))
        steps = [range(0, len(values), 1 + len(values) // 50) for values in self.values]
        self.grid = np.array(list(product(*steps)))
        self.shares = self.grid / self.grid.max(0)
        self.worths = sum(
            w * v[self.grid[:, i]] for i, (w, v) in enumerate(zip(self.weights, self.values, strict=True))
        )
        self.gains = 100 * ((1 - self.shares) @ self.buyer_weights - self.buyer_limit)
        self.best = float(self.gains[self.worths >= self.limit].max())
        """What a buyer who knew everything could gain, if the supplier came all the way to its limit."""

    def _weights(self):
        """With a top priority that is clear, as one that is a hair ahead of the next cannot be told from it."""
        while True:
            weights = np.array([self.rng.gammavariate(1.5, 1) for _ in self.names])
            weights /= weights.sum()
            if np.diff(np.sort(weights))[-1] > 0.08 and weights.min() > 0.04:
                return weights

    def indices(self, terms):
        return np.array([ISSUES[name].index(terms[name]) for name in self.names])

    def terms(self, indices):
        return {name: ISSUES[name][index] for name, index in zip(self.names, indices.tolist(), strict=True)}

    def worth(self, terms):
        return sum(w * v[i] for w, v, i in zip(self.weights, self.values, self.indices(terms), strict=True))

    def gain(self, terms):
        """The buyer's, over no deal."""
        shares = (ISSUES[name].index(terms[name]) / (len(ISSUES[name]) - 1) for name in self.names)
        return 100 * (
            1 - self.buyer_limit - sum(w * s for w, s in zip(self.buyer_weights.tolist(), shares, strict=True))
        )

    def reply(self, turn, offers, mood):
        worths = [self.worth(terms) for terms in offers]
        conceded = {"firm": 1, "mirror": self.rate * (max(worths) - worths[0]) / (1 - self.limit) if worths else 0}
        progress = min(1, conceded.get(self.tactic, (turn / (self.turns - 1)) ** self.exponent))
        demand = min(1, 1 - progress * (1 - self.limit - mood) + (self.quirk == "noisy") * self.rng.gauss(0, 0.03))
        if worths and worths[-1] >= demand - 1e-9:
            return {"kind": "accept"}
        if worths and self.quirk == "walks" and worths[-1] < self.limit - 0.25 and self.rng.random() < 0.3:
            return {"kind": "walk"}
        asked = demand + (self.quirk == "bluffs") * 0.4 * (1 - demand)
        return {"kind": "offer", **self.terms(self._counter(asked - 1e-9, offers))}

    def _counter(self, asked, offers):
        enough = np.flatnonzero(self.worths >= asked)
        if self.counters == "ideal":
            return self.grid[self.worths.argmax()]
        if self.counters == "closest" and offers:
            ours = self.indices(offers[-1]) / self.grid.max(0)
            return self.grid[enough[((self.shares[enough] - ours) ** 2).sum(1).argmin()]]
        if self.counters == "even":
            ideal = self.grid[self.worths.argmax()]
            line = (np.round(share * ideal).astype(int) for share in np.linspace(0, 1, 101))
            return next(point for point in line if self.worth(self.terms(point)) >= asked)
        if self.counters == "cheapest":
            return self.grid[enough[self.shares[enough].sum(1).argmin()]]
        near = enough[self.worths[enough] <= self.worths[enough].min() + 0.04]
        return self.grid[near[self.rng.randrange(len(near))]]

    def view(self, events, episode, over=False):
        rounds = {} if self.quirk == "no-horizon" else {"rounds": self.turns * (1 + self.own_rounds)}
        players = {"us": {"legal": self.move}, "acme": {"legal": self.move}}
        return View(
            rules="We buy a part.",
            seat="us",
            players=players,
            history=events,
            to_move=[] if over else ["us"],
            options=rounds,
            episode=episode,
        )

    def negotiate(self, buyer, episode):
        """One deal with `buyer`, a function from a view to a move."""
        deal, offers, latest = Deal(), [], {}
        mood = (self.quirk == "moody") * self.rng.gauss(0, 0.04)
        for step in range(2 * self.turns):
            player = "acme" if step % 2 != self.opens else "us"
            action = self.reply(step // 2, offers, mood) if player == "acme" else buyer(self.view(deal.events, episode))
            deal.events.append(
                {"round": (step if self.own_rounds else step // 2) + 1, "player": player, "action": action}
            )
            if action["kind"] == "accept":
                deal.gain = self.gain(latest["us" if player == "acme" else "acme"])
            if action["kind"] != "offer":
                break
            latest[player] = action
            offers += [action] * (player == "us")
        return deal

    def time_based_buyer(self, exponent):
        """Concedes on all issues alike, down to no gain at its last turn, and accepts what is as good as its offer."""
        line = [self.terms(np.round(share * self.grid.max(0)).astype(int)) for share in np.linspace(0, 1, 201)]

        def buyer(view):
            turn = sum(event["player"] == "us" for event in view.history)
            wanted = self.gain(line[0]) * (1 - (turn / (self.turns - 1)) ** exponent)
            if view.history and self.gain(view.history[-1]["action"]) >= wanted:
                return {"kind": "accept"}
            return {"kind": "offer", **[terms for terms in line if self.gain(terms) >= wanted][-1]}

        return buyer


def _space(values):
    return Number(min(values), max(values)) if isinstance(values, range) else Choice(values)
