"""A game of your own: two shops undercut each other, and each knows only its own cost.

python examples/price_war.py
som-agents play python:class=examples.price_war.PriceWar --agent k-level --vs direct
"""

import sys

import som_agents
from som_agents.games import Game, Number, check_game


class PriceWar(Game):
    name = "price-war"
    secrets = True
    rounds: int = 5  # Annotated fields are the game's options.
    buyers: int = 100

    def start(self):
        self.costs = {shop: self.rng.randint(2, 8) for shop in self.players}
        self.profits = dict.fromkeys(self.players, 0.0)
        self.prices = {}

    def rules(self):
        return (
            f"{self.seats} shops set a price at the same time, for {self.rounds} days. Each day {self.buyers} buyers "
            "go to the cheapest shop, and split evenly on a tie. Each shop has a secret cost. Make the most profit."
        )

    def to_move(self):
        return self.players if self.round <= self.rounds else []

    def legal(self, player):
        return Number(1, 20, name="price")

    def variables(self, player):
        return {"last_price": self.prices.get(player), "lowest_price": min(self.prices.values(), default=None)}

    def private(self, player):
        return {"notes": f"Each sale costs you {self.costs[player]}."}

    def resolve(self, actions):
        cheapest = [shop for shop, price in actions.items() if price == min(actions.values())]
        for shop in cheapest:
            self.profits[shop] += (actions[shop] - self.costs[shop]) * self.buyers / len(cheapest)
        self.prices = actions
        self.round += 1
        return f"The buyers went to {' and '.join(cheapest)}."

    def metrics(self, player):
        return {"return": self.profits[player]}


if __name__ == "__main__":
    game = PriceWar(rounds=int(sys.argv[1])) if sys.argv[1:] else PriceWar()
    check_game(game)
    print(som_agents.play(game, agent="k-level", vs="direct"))
