"""Two tiny games that prove the protocol: one played in turns, one with secrets."""

from som_agents.games import Choice, Game, Number
from som_agents.games.scripted import random_move


class Nim(Game):
    name = "test-nim"
    stones: int = 5

    def start(self):
        self.left = self.stones

    def rules(self):
        return "Take one or two stones in turn. Whoever takes the last one wins."

    def to_move(self):
        return [self.players[len(self.history) % 2]] if self.left else []

    def legal(self, player):
        return Number(1, max(1, min(2, self.left)), name="take")

    def variables(self, player):
        return {"left": self.left}

    def resolve(self, actions):
        ((self.last, taken),) = actions.items()
        self.left -= taken
        self.round += 1
        return f"{self.left} left."

    def metrics(self, player):
        return {"return": float(player == self.last)}

    @classmethod
    def after(cls, view, action):
        left = view.players[view.seat]["variables"]["left"] - action
        entry = {"variables": {"left": left}, "legal": Number(1, max(1, min(2, left)), name="take")}
        following = view.supposing(action).replace(players=dict.fromkeys(view.players, entry))
        return following if left else following.replace(to_move=[])


class HighCard(Game):
    name = "test-high-card"
    secrets = True
    seats: int = 3

    def start(self):
        self.cards = dict(zip(self.players, self.rng.sample(range(700, 800), self.seats), strict=True))
        self.bets = []

    def rules(self):
        return "Everyone holds a secret card, and bets or folds twice. The highest card takes the bets."

    def to_move(self):
        return self.players if self.round <= 2 else []

    def legal(self, player):
        return Choice(["bet", "fold"])

    def private(self, player):
        return {"notes": f"Your card is {self.cards[player]}."}

    def resolve(self, actions):
        self.bets += [player for player, action in actions.items() if action == "bet"]
        self.round += 1
        return ""

    def metrics(self, player):
        pot = len(self.bets) if self.cards[player] == max(self.cards.values()) else 0
        return {"return": pot - self.bets.count(player)}


def play_out(game, seed=0, steps=None):
    """Play random moves to the end, or for so many steps."""
    while game.to_move() and steps != 0:
        game.step({p: random_move(game.view(p), seed * 100 + game.players.index(p)) for p in game.to_move()})
        steps = steps and steps - 1
    return game
