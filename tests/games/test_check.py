"""`check_game` passes sound games, and names the fault in games broken on purpose."""

import random
from typing import ClassVar

import numpy as np
import pytest

from examples.price_war import PriceWar
from som_agents.catalog import GAMES
from som_agents.games import BrokenGame, Number, OpenSpiel, TextArena, check_game
from tests.support.games import HighCard, Nim


class SharedPrice(PriceWar):
    """Sound: what every seat's notes repeat is no secret."""

    def start(self):
        super().start()
        self.market = self.rng.randint(10, 20)

    def situation(self):
        return f"The market price is {self.market}."

    def private(self, player):
        return {"notes": f"The market price is {self.market}, and your cost {self.costs[player]}."}


class Showdown(PriceWar):
    """Sound: the secrets come out when the game is over."""

    rounds: int = 1

    def resolve(self, actions):
        return f"{super().resolve(actions)} The costs were {self.costs}."


OURS = [game for game in GAMES.values() if game not in (OpenSpiel, TextArena)]


@pytest.mark.parametrize("game", [*OURS, Nim, HighCard, PriceWar, SharedPrice, Showdown])
def test_sound_games_pass(game):
    check_game(game, games=3)


class AnyNumber(Number):
    def check(self, value):
        return value


class TakesAnyPrice(PriceWar):
    def legal(self, player):
        return AnyNumber(1, 20, name="price")


class Clamps(PriceWar):
    def step(self, actions):
        return super().step({shop: min(price or 1, 20) for shop, price in actions.items()})


class ChargesForRefusals(PriceWar):
    def step(self, actions):
        self.history = [*self.history, {"id": len(self.history), "round": 1, "player": "P1", "action": 1}]
        self._public = None
        return super().step(actions)


class NeverEnds(PriceWar):
    def to_move(self):
        return self.players


class GlobalRandom(PriceWar):
    def start(self):
        super().start()
        self.costs["P1"] = random.randint(2, 8)


class SeedsTheGlobalGenerator(PriceWar):
    def start(self):
        super().start()
        random.seed(self.rng.random())

    def resolve(self, actions):
        return f"{super().resolve(actions)} Weather: {random.random()}."


class UnseededResult(PriceWar):
    def metrics(self, player):
        return {"return": np.random.default_rng().random()}


class SharesState(PriceWar):
    days: ClassVar[list] = []

    def resolve(self, actions):
        self.days.append(1)
        return f"{super().resolve(actions)} Day {len(self.days)}."


class CostInVariables(PriceWar):
    def variables(self, player):
        return {"cost": self.costs[player]}


class CostInNotes(PriceWar):
    def private(self, player):
        (rival,) = set(self.players) - {player}
        return {"notes": f"Your cost is {self.costs[player]}, and theirs {self.costs[rival]}."}


class CostInLegalMoves(PriceWar):
    def legal(self, player):
        return Number(self.costs[player] + 1, 20, name="price")


class CostAnnounced(PriceWar):
    def resolve(self, actions):
        return f"{super().resolve(actions)} P2 made {actions['P2']} - {self.costs['P2']} on each."


class CardInSituation(HighCard):
    def situation(self):
        return f"Cards: {self.cards}."


class LiveNotes(PriceWar):
    def start(self):
        super().start()
        self.log = []

    def private(self, player):
        return {"notes": self.log}

    def resolve(self, actions):
        self.log.append(actions)
        return super().resolve(actions)


class Crashes(PriceWar):
    def resolve(self, actions):
        return actions["P3"]


class NoReturn(PriceWar):
    def metrics(self, player):
        return {"profit": 1}


class SetInView(PriceWar):
    def variables(self, player):
        return {"seen": set(self.prices)}


BROKEN = {
    "illegal-move": [TakesAnyPrice, Clamps, ChargesForRefusals],
    "endless": [NeverEnds],
    "unseeded": [GlobalRandom, SeedsTheGlobalGenerator, UnseededResult, SharesState],
    "leak": [CostInVariables, CostInNotes, CostInLegalMoves, CostAnnounced, CardInSituation, LiveNotes],
    "protocol": [Crashes, NoReturn, SetInView],
}


@pytest.mark.parametrize(("rule", "game"), [(rule, game) for rule, games in BROKEN.items() for game in games])
def test_a_broken_game_is_named_with_its_rule(rule, game):
    with pytest.raises(BrokenGame, match=game.name) as caught:
        check_game(game, games=3, most_steps=200)
    assert caught.value.rule == rule
