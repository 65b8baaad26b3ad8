import pytest

from som_agents.games import SurvivalAuction
from som_agents.games.errors import IllegalMove
from som_agents.graphs.moves import best_response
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
    assert best_response(SurvivalAuction(seats=3).view("P1"), {"P2": 20, "P3": 41}).value == 42
