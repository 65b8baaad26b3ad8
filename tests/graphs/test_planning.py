from random import Random

import pytest

from som_agents import BadInput
from som_agents.games import Choice, Game, Number, SurvivalAuction, Text, scripted
from som_agents.games.matrix import Matrix
from som_agents.games.view import Player
from som_agents.graphs import strategist
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import Futures, with_our_move
from som_agents.opponents.reactions import Motives, Reciprocity, Responses
from som_agents.planning import rollouts
from som_agents.planning.graph_search import explore
from tests.graphs.test_strategist import CHEAP, play


def ours(view):
    return [event["action"] for event in view.history if event["player"] == "P1"]


def copier(opening):
    return lambda view, seed: (ours(view) or [opening])[-1]


def moves(game, opponent, agent=CHEAP):
    return [decision["action"] for decision in play(agent, game, opponent)[0]]


@pytest.mark.parametrize("opponent", [copier("C"), lambda view, seed: "D" if "D" in ours(view) else "C"])
def test_it_cooperates_with_one_who_would_punish_until_the_last_round(opponent):
    assert "".join(moves(Matrix(rounds=16), opponent)) == "C" * 15 + "D"


def test_it_gives_up_on_a_defector_and_a_horizon_of_one_defects_at_once():
    assert "".join(moves(Matrix(rounds=16), lambda *_: "D")).endswith("D" * 12)
    assert set(moves(Matrix(rounds=4), copier("C"), strategist(llm=False, horizon=1))) == {"D"}


def test_a_decision_shows_the_line_that_it_expects():
    plan = play(CHEAP, Matrix(rounds=8), copier("C"))[0][4]["trace"]["plan"]
    assert plan["line"] == [{"P1": "C", "P2": "C"}] * 3 + [{"P1": "D", "P2": "C"}]
    assert (plan["rounds"], plan["value"]) == (4, pytest.approx(13, abs=1))


def test_labels_their_order_and_the_scale_of_payoffs_change_nothing():
    def played(game, kind, harsh):
        def opponent(view, seed):
            slips = Random(view.round).random() < 0.25
            return harsh if slips or ours(view)[-1:] == [harsh] else kind

        return [move == kind for move in moves(game, opponent)]

    usual = played(Matrix(rounds=25), "C", "D")
    assert played(Matrix(rounds=25, moves=["D", "C"]), "D", "C") == usual
    assert played(Matrix(rounds=25, payoffs=[[-90, -50], [-100, -70]], moves=["x", "y"]), "y", "x") == usual
    assert len(set(usual)) == 2


def test_where_steering_gains_nothing_it_answers_the_coming_round_from_patterns():
    game = Matrix(payoffs=[[0, -1, 1], [1, 0, -1], [-1, 1, 0]], moves=["rock", "paper", "scissors"], rounds=25)
    trace = play(CHEAP, game, copier("rock"))[0][-2]["trace"]
    assert trace["plan"]["rounds"] == 1 and trace["expected_payoff"] > 0.5
    assert not {"copies-us", "after-our-move"} & set(trace["forecasts"]["P2"]["weights"])


class Prices(Game):
    """The cheaper shop sells to all."""

    name = "test-prices"
    rounds: int = 14

    def start(self):
        pass

    def rules(self):
        return ""

    def to_move(self):
        return self.players if self.round <= self.rounds else []

    def legal(self, player):
        return Number(1, 30)

    def resolve(self, actions):
        self.round += 1
        return ""

    def metrics(self, player):
        return {"return": 0}

    @classmethod
    def payoff(cls, view, action, rivals):
        (other,) = rivals.values()
        return action * (1 if action < other else 0.5 if action == other else 0)


def test_it_keeps_prices_up_against_one_who_matches_them():
    def profit(agent):
        prices = moves(Prices(rounds=25), copier(12), agent)
        return sum(Prices.payoff(None, own, {"P2": other}) for own, other in zip(prices, [12, *prices], strict=False))

    assert profit(CHEAP) > 2 * profit(strategist(llm=False, horizon=1))


def test_a_search_that_reaches_its_limit_of_work_says_so(monkeypatch):
    monkeypatch.setattr(rollouts, "WORK", 1)
    decision = CHEAP.invoke({"view": SurvivalAuction().view("P1")})["decision"]
    assert "cut short" in decision["trace"]["plan"]["limit"]
    assert decision["trace"]["plan"]["limit"] in decision["reasoning"]


class Offers(Prices):
    """We name a price, and then the buyer says whether it buys."""

    name = "test-offers"

    def to_move(self):
        return [self.players[len(self.history) % 2]] if self.round <= self.rounds else []

    def legal(self, player):
        return Number(1, 500, name="price") if player == "P1" else Number(0, 500, name="amount")

    def resolve(self, actions):
        self.round += "P2" in actions
        return ""

    @classmethod
    def payoff(cls, view, action, rivals):
        return action * rivals["P2"]


def test_in_turns_it_learns_the_reply_to_each_move():
    game = Offers(rounds=9)
    for price in (40, 210, 90, 260, 120, 20, 180):
        game.step({"P1": price})
        game.step({"P2": 300 - price})
    decision = CHEAP.invoke({"view": game.view("P1")})["decision"]
    assert decision["action"] == pytest.approx(150, abs=8)
    assert decision["predictions"]["P2"] == pytest.approx(300 - decision["action"], abs=2)


class Pond(Prices):
    """Taking all the fish pays most today, and leaves none to breed."""

    name = "test-pond"

    def start(self):
        self.fish = 1

    def legal(self, player):
        return Choice(["all", "some"])

    def variables(self, player):
        return {"fish": self.fish}

    def resolve(self, actions):
        self.fish, self.round = self.transition(self.view("P1"), actions)["P1"]["variables"]["fish"], self.round + 1
        return ""

    @classmethod
    def payoff(cls, view, action, rivals):
        return view.players[view.seat]["variables"]["fish"] * (3 if action == "all" else 2)

    @classmethod
    def transition(cls, view, actions):
        fish = view.players["P1"]["variables"]["fish"] * (actions["P1"] == "some")
        return {name: Player(variables={"fish": fish}, legal=entry["legal"]) for name, entry in view.players.items()}


@pytest.mark.parametrize("seats", [2, 3], ids=["exact", "sampled"])
def test_it_plans_through_a_users_transition(seats):
    assert moves(Pond(rounds=5, seats=seats), lambda *_: "some") == ["some"] * 4 + ["all"]


def test_a_payoff_that_is_no_number_is_named():
    class Broken(Prices):
        @classmethod
        def payoff(cls, view, action, rivals):
            return float("nan") if action == 7 else 1

    with pytest.raises(BadInput, match="not a finite number for the number 7"):
        CHEAP.invoke({"view": Broken().view("P1")})


@pytest.mark.parametrize("seed", range(5))
def test_the_auctions_transition_is_its_own_next_round(seed):
    game = SurvivalAuction().new(seed)
    while game.round < game.rounds and (movers := game.to_move()):
        view = game.view("P1")
        actions = {player: scripted.random_move(game.view(player), 10 * seed + i) for i, player in enumerate(movers)}
        game.step(actions)
        assert {p: Futures(view).after(view, actions).players[p] for p in movers} == {
            p: game.view("P1").players[p] for p in movers
        }


def test_a_variable_that_has_always_been_our_last_move_follows_a_supposed_one():
    class Told(Prices):
        def variables(self, player):
            return {"their_last": self.history[-2]["action"] if self.history else None, "day": self.round, "tax": 3}

    game = Told()
    for price in (5, 9, 4):
        game.step({"P1": price, "P2": 20})
    view = game.view("P1")
    after = Futures(view).after(view, {"P1": 11, "P2": 20})
    assert after.players["P2"]["variables"] == {"their_last": 11, "day": 5, "tax": 3}


class Follow(Offers):
    """P2 plays first, and then P1 is paid for matching it."""

    name = "test-follow"
    space = Choice(["a", "b"])

    def to_move(self):
        return [self.players[1 - len(self.history) % 2]] if self.round <= self.rounds else []

    def legal(self, player):
        return self.space

    def resolve(self, actions):
        self.round += "P1" in actions
        return ""

    @classmethod
    def payoff(cls, view, action, rivals):
        return int(action in rivals.values())


def followed(game, leader):
    memory, decisions = {}, []
    while game.to_move():
        game.step({"P2": leader(game.view("P2"), 0)})
        result = CHEAP.invoke({"view": game.view("P1"), "memory": memory})
        memory, decisions = result["memory"], [*decisions, result["decision"]]
        game.step({"P1": result["decision"]["action"]})
    return decisions


@pytest.mark.parametrize("space", [Choice(["a", "b"]), Choice(list("abcdefgh")), Number(1, 10**6)])
def test_playing_second_it_answers_the_move_that_was_made(space):
    game = Follow(rounds=5)
    game.space = space
    decisions = followed(game, lambda view, seed: space.sample(Random(view.round)))
    assert ours(game.view("P1")) == [event["action"] for event in game.history[::2]]
    assert {decision["trace"]["expected_payoff"] for decision in decisions} == {1}
    assert "as played" in decisions[0]["reasoning"]


def test_playing_second_it_returns_a_favour_until_the_last_round():
    class Favours(Follow):
        @classmethod
        def payoff(cls, view, action, rivals):
            return 3 * ("a" in rivals.values()) + (action == "b")

    assert "".join(decision["action"] for decision in followed(Favours(rounds=8), copier("a"))) == "aaaaaaab"


class Sides(Prices):
    name = "test-sides"

    def legal(self, player):
        return Choice(["a", "b"])


def test_a_payoff_may_depend_on_our_last_move():
    class Sowing(Sides):
        @classmethod
        def payoff(cls, view, action, rivals):
            return (action == "b") + 3 * (ours(view)[-1:] == ["a"]) + 0.1 * ("a" in rivals.values())

    assert "".join(moves(Sowing(rounds=6), lambda *_: "a")) == "aaaaab"


def test_a_matrix_whose_payoff_is_overridden_is_not_taken_to_be_fixed():
    class Rotation(Matrix):
        name = "test-rotation"

        @classmethod
        def payoff(cls, view, action, rivals):
            return (action == "D") + 3 * (ours(view)[-1:] == ["C"]) + 0.1 * ("C" in rivals.values())

    assert "".join(moves(Rotation(rounds=4), lambda *_: "C")) == "CCCD"


def test_a_payoff_may_depend_on_the_round():
    class Closing(Sides):
        @classmethod
        def payoff(cls, view, action, rivals):
            return (3 * ("a" in rivals.values()) + (action == "b")) * (view.round <= 6)

    assert "".join(moves(Closing(rounds=12), copier("a")))[3:6] == "aab"


def test_a_payoff_that_raises_is_named_and_one_for_our_seat_alone_will_do():
    class OneSided(Sides):
        @classmethod
        def payoff(cls, view, action, rivals):
            return (action == "b") + (rivals["P2"] == "a")

    assert moves(OneSided(rounds=1), lambda *_: "a") == ["b"]
    with pytest.raises(BadInput, match="payoff of test-sides failed in round 1, with KeyError: 'P2'"):
        CHEAP.invoke({"view": OneSided().view("P2")})


def test_moves_that_it_cannot_plan_are_named():
    class Speeches(Prices):
        def legal(self, player):
            return Text(20)

    with pytest.raises(BadInput, match="plans a Number or a Choice"):
        CHEAP.invoke({"view": Speeches().view("P1")})


@pytest.mark.parametrize("kind", ["together", "in turns", "narrowed", "cells"])
def test_a_position_has_the_forecasts_of_every_future_that_leads_to_it(kind):
    class Paid(Follow if kind == "in turns" else Sides):
        @classmethod
        def payoff(cls, view, action, rivals):
            return 3 * (options[0] in rivals.values()) + (action == options[1])

    rng, game = Random(kind), Paid()
    options = {"narrowed": ["a", "b", "c"], "cells": [[0, 1], [1, 0]]}.get(kind, ["a", "b"])
    game.legal = lambda player: Choice(options)
    while game.round < 9 or "P1" not in game.to_move():
        game.step({player: rng.choice(options) for player in game.to_move()})
    view = game.view("P1").replace(private={"legal": Choice(["c", "a"])} if kind == "narrowed" else {})
    ensemble = Ensemble([Reciprocity(), Motives(), Responses()], {}, {}, {})
    ensemble.learn(view, view.history)
    positions, place, futures = explore(view, ensemble), 0, Futures(view)
    for _ in range(40):
        row, column = rng.randrange(2), rng.randrange(len(options))
        expected = ensemble.forecast(with_our_move(view, positions.ours[row]), "P2").chances
        assert positions.weights @ positions.chances[:, place, row] == pytest.approx(expected, abs=0.01)
        view = futures.after(view, {"P1": positions.ours[row], "P2": options[column]})
        place = positions.following[place, row, column]
