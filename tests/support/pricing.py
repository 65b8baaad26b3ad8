"""A repeated price game, 36 generated opponents, and scripted models that know an opponent or only claim to."""

from functools import cache
from random import Random

import numpy as np

from som_agents.games import Game, Number
from som_agents.games.formula import Formula
from tests.support.models import ScriptedModel

ROUNDS, PRICES = 12, range(1, 101)
KINDS = [
    "{high}",
    "default(our_last_price, {low})",
    "default(our_last_price - {step}, {high})",
    "{high} if round % 3 == 1 else {low} if round % 3 == 2 else {middle}",
    "max({high} - {step} * round, 20)",
    "default(round(0.5 * our_last_price) + {low}, {middle})",
    "{floor} if ever(our_last_price < last_price) else {high}",
    "anger = 3 if our_last_price < last_price and not anger else max(anger - 1, 0); {floor} if anger else {high}",
    "strikes = min(strikes + (our_last_price < last_price), 3); {floor} if strikes == 3 else {middle}",
    "level = default(round((level + our_last_price) / 2), {low}); level",
    "default({floor} if our_last_price < {middle} else {middle}, {middle})",
    "{middle} + (round * {high}) % 31",
]


class Market(Game):
    """The cheaper shop sells to all. With `loyal` buyers, sales only fall with the gap between the prices."""

    name = "test-market"
    rounds: int = ROUNDS
    loyal: bool = False

    def start(self):
        pass

    def rules(self):
        return "Two shops set a price at the same time."

    def to_move(self):
        return self.players if self.round <= self.rounds else []

    def legal(self, player):
        return Number(PRICES[0], PRICES[-1], name="price")

    def resolve(self, actions):
        self.round += 1
        return ""

    def metrics(self, player):
        return {"return": 0}

    @classmethod
    def payoff(cls, view, action, rivals):
        return profit(action, *rivals.values(), view["options"]["loyal"])

    @classmethod
    def payoffs(cls, view, actions, rivals):
        return profit(np.array(actions)[:, None], np.array(*rivals.values()), view["options"]["loyal"])


def profit(ours, theirs, loyal):
    return ours * (np.maximum(100 - 2 * ours + 1.5 * theirs, 0) / 100 if loyal else (1 + np.sign(theirs - ours)) / 2)


class Opponent:
    """Follows a formula. A position is the round, both last prices and the formula's memory."""

    START = (1, None, None, ())

    def __init__(self, number, loyal=False, twist="{}"):
        rng, self.loyal = Random(number), loyal
        ranges = {"high": (70, 95), "middle": (48, 68), "low": (25, 45), "floor": (5, 18), "step": (2, 6)}
        self.rule = KINDS[number % len(KINDS)].format(**{name: rng.randint(*ends) for name, ends in ranges.items()})
        *state, result = self.rule.split("; ")
        self.rule = "; ".join([*state, twist.format(result)])
        self.act, self.best = cache(self._act), cache(self._best)

    def _act(self, position):
        round, ours, theirs, kept = position
        formula, kept = (
            Formula.parse(self.rule),
            {key: list(value) if isinstance(value, tuple) else value for key, value in kept},
        )
        price = formula.value(formula.follow({"round": round, "our_last_price": ours, "last_price": theirs}, kept))
        kept = tuple((key, tuple(value) if isinstance(value, list) else value) for key, value in kept.items())
        return min(max(int(price), PRICES[0]), PRICES[-1]), kept

    def after(self, position, ours):
        return (position[0] + 1, ours, *self.act(position))

    def _best(self, round, theirs, kept):
        """The most that the remaining rounds can earn once it has chosen its price, and our price that earns it."""
        values = profit(np.array(PRICES), theirs, self.loyal).astype(float)
        if round < ROUNDS:
            values += [self.best(round + 1, *self.act((round + 1, ours, theirs, kept)))[0] for ours in PRICES]
        return values.max(), PRICES[values.argmax()]

    def advice(self, position):
        return self.best(position[0], *self.act(position))[1]

    @property
    def obeying(self):
        """The mean payoff of the best play."""
        return self.best(1, *self.act(self.START))[0] / ROUNDS


class Adviser:
    """A scripted model that believes in one opponent. It fills the parts that it `gives`, and the rest as `others`."""

    def __init__(self, believed, gives=("rule", "forecast", "advice"), others="null"):
        self.believed, self.gives, self.others, self.position = believed, gives, others, believed.START
        self.model = ScriptedModel(script=self.reply)

    def reply(self, prompt, schema):
        price = self.believed.act(self.position)[0]
        if "rule" not in schema["properties"]["answer"].get("properties", {}):
            return (
                {"answer": price}
                if "forecast" in self.gives and schema["properties"]["answer"].get("type") == "integer"
                else None
            )
        rng = Random(prompt)
        known = {
            "rule": {"P2": self.believed.rule},
            "forecast": {"P2": price},
            "advice": self.believed.advice(self.position),
        }
        noise = {
            "rule": {"P2": str(rng.choice(PRICES))},
            "forecast": {"P2": rng.choice(PRICES)},
            "advice": rng.choice(PRICES),
        }
        rest = noise if self.others == "noise" else {"rule": {"P2": None}, "forecast": {"P2": None}, "advice": None}
        return {"reasoning": "I know.", "answer": rest | {part: known[part] for part in self.gives}}


def play(agent, opponent, adviser=None):
    """Our mean payoff, and our decisions."""
    game, position, memory, decisions, earned = Market(loyal=opponent.loyal), opponent.START, {}, [], 0.0
    while game.to_move():
        result = agent.invoke({"view": game.view("P1"), "memory": memory}, context={"seed": 0})
        memory, ours, theirs = result["memory"], result["decision"]["action"], opponent.act(position)[0]
        game.step({"P1": ours, "P2": theirs})
        decisions.append(result["decision"])
        position, earned = opponent.after(position, ours), earned + profit(ours, theirs, opponent.loyal)
        if adviser:
            adviser.position = adviser.believed.after(adviser.position, ours)
    return earned / ROUNDS, decisions
