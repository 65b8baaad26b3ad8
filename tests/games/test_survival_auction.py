import pytest

from som_agents.core.errors import IllegalMove
from som_agents.games import SurvivalAuction
from som_agents.planning.best_response import best_response
from tests.support.data import cases


def bid(game, bids):
    game.step({p: amount for p, amount in zip(game.players, bids, strict=True) if amount is not None})


def test_agrees_with_the_authors_engine():
    for case in cases("survival_auction_cases.jsonl"):
        game = SurvivalAuction()
        for bids, winners, balances, healths in zip(*map(case.get, ("bids", "winners", "balance", "hp")), strict=True):
            bid(game, bids)
            assert [seat for seat, p in enumerate(game.players) if p == game.winners[-1]] == winners
            for player, amount, balance, health in zip(game.players, bids, balances, healths, strict=True):
                if amount is not None:
                    assert (game.balances[player], game.healths[player]) == (balance, health)
        assert game.to_move() == []


def test_a_bid_above_the_balance_is_illegal():
    with pytest.raises(IllegalMove, match="101 is not a whole number from 0 to 100"):
        bid(SurvivalAuction(), [101, 0, 0, 0, 0])


def test_dying_together_scores_the_last_day_of_bidding():
    game = SurvivalAuction()
    while game.to_move():
        bid(game, [5] * 5)
    assert game.metrics("P1")["survival_round"] == 4
    assert game.metrics("P1")["adaptation_index"] is None


def test_a_lone_survivor_plays_on():
    game = SurvivalAuction(seats=2)
    while game.to_move():
        game.step({player: int(player == "P1") for player in game.to_move()})
    assert [game.metrics(p)["survival_round"] for p in game.players] == [10, 4]
    assert game.view("P1").rivals == []


def test_the_best_response_outbids_by_one():
    assert best_response(SurvivalAuction().view("P1"), {"P2": 20, "P3": 41, "P4": 3, "P5": 7}).value == 42


def test_the_best_response_pays_anything_to_live_and_nothing_when_alone():
    assert best_response(SurvivalAuction(seats=2, health=1).view("P1"), {"P2": 99}).value == 100
    game = SurvivalAuction(seats=2, health=1)
    bid(game, [1, 0])
    assert best_response(game.view("P1"), {}).value == 0


def test_the_best_response_keeps_its_money_once_it_is_safe():
    assert best_response(SurvivalAuction(seats=2, rounds=2).view("P1"), {"P2": 50}).value <= 50


def test_a_table_of_payoffs_agrees_with_single_ones():
    view, bids, rivals = (
        SurvivalAuction(seats=3, health=3).view("P1"),
        [0, 40, 90],
        {"P2": [40, 70, 5], "P3": [9, 70, 95]},
    )
    table = SurvivalAuction.payoffs(view, bids, rivals)
    for row, own in enumerate(bids):
        for column in range(3):
            assert table[row, column] == SurvivalAuction.payoff(view, own, {p: b[column] for p, b in rivals.items()})
