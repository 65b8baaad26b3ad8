from itertools import pairwise

import pytest

from som_agents.games import Number, Offer
from som_agents.graphs import Forecast, Forecaster
from tests.support.purchasing import buyer, view


def price(amount, **more):
    return {"kind": "offer", "price": amount, **more}


def prices(top=1000, low=0, **more):
    return Offer({"price": Number(low, top), **more})


def buying(terms):
    return 450 - terms["price"] - terms.get("days", 0)


def selling(terms):
    return terms["price"] - 300 + terms.get("days", 0)


def talks(*moves, legal=None, opener="acme", rounds=None, **fields):
    return view(moves, opener=opener, legal=legal or prices(), rounds=rounds, **fields)


def counters(outlook):
    return [(r["action"]["price"], r["chance"]) for r in outlook["replies"]["acme"] if "price" in r["action"]]


SIDES = pytest.mark.parametrize(
    ("utility", "asks"), [(buying, [500, 495, 450, 448, 440, 439]), (selling, [200, 205, 260, 262, 290, 291])]
)


@SIDES
@pytest.mark.parametrize("days", [{}, {"days": Number(2, 30)}], ids=["price", "price and days"])
def test_it_takes_no_concession_back_and_expects_none_to_be(utility, asks, days):
    consultant, moves, legal = buyer(utility=utility), [], prices(**days)
    for ask in asks:
        moves.append(price(ask, **dict.fromkeys(days, 20)))
        decision = consultant.consult(talks(*moves, legal=legal, rounds=8))
        if decision["action"]["kind"] != "offer":
            break
        moves.append(decision["action"])
        replies = decision["trace"]["bargaining"]["replies"]["acme"]
        assert all(utility(r["action"]) >= utility(moves[-2]) for r in replies if r["action"]["kind"] == "offer")
    assert len(moves) > 4
    assert all(utility(later) <= utility(earlier) for earlier, later in pairwise(moves[1::2]))


def test_on_request_it_takes_a_concession_back():
    now = talks(price(500), price(440), price(445), price(440), price(445), rounds=8)
    assert buyer(utility=buying).consult(now)["action"].get("price", 440) >= 440
    cheap = talks(
        price(400, days=30), price(260, days=2), price(400, days=30), legal=prices(400, 200, days=Number(2, 30))
    )
    assert [buying(buyer(utility=buying, retract=r).consult(cheap)["action"]) > 188 for r in (False, True)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("top", [500, 10**7])
@pytest.mark.parametrize("days", [{}, {"days": Number(2, 30)}], ids=["price", "price and days"])
def test_a_first_offer_comes_from_the_table_or_our_limit_and_not_from_the_range(top, days):
    def first(utility, *theirs):
        moves = [price(ask, **dict.fromkeys(days, 20)) for ask in theirs]
        return buyer(utility=utility).consult(talks(*moves, legal=prices(top, **days)))["action"]["price"]

    assert 200 <= first(buying, 500) < 450
    assert 200 <= first(buying) < 450
    assert 300 < first(selling, 220) <= 500
    assert 300 < first(selling) <= 500


@pytest.mark.parametrize(
    ("utility", "moves", "opener", "offers"),
    [(buying, [price(500)], "acme", [50, 350, 450]), (selling, [price(500), price(300)], "us", [500, 420, 330])],
)
def test_the_range_does_not_set_the_chances(utility, moves, opener, offers):
    narrow, wide = (
        buyer(utility=utility).what_if(talks(*moves, legal=prices(top), opener=opener), list(map(price, offers)))
        for top in (500, 50_000)
    )
    chances = [outlook["acceptance"] for outlook in narrow]
    assert chances == pytest.approx([outlook["acceptance"] for outlook in wide], abs=0.01)
    assert chances[0] < 0.05 < chances[1] < 0.4 < chances[2]
    middle = sum(amount * chance for amount, chance in counters(wide[1])) / sum(p for _, p in counters(wide[1]))
    assert 0.3 < (middle - moves[-1]["price"]) / (offers[1] - moves[-1]["price"]) < 0.5


def test_a_limit_far_below_the_listing_still_leaves_room_to_concede():
    move = buyer(utility=lambda terms: 200 - terms["price"]).consult(talks(price(500)))["action"]
    assert 100 < move["price"] < 200


def test_a_question_draws_no_concession():
    now = talks(price(500), price(300), "Can you collect it today?")
    assert buyer(utility=buying).consult(now)["action"] == price(300)


def test_one_who_never_haggles_is_no_longer_expected_to():
    consultant = buyer(utility=buying)
    refused = [move for bid in (300, 340, 380) for move in (price(500), price(bid))]
    for deal in range(3):
        consultant.consult(talks(*refused, price(500), "walk", episode=deal, to_move=[]))
    (outlook,) = consultant.what_if(talks(price(500)), [price(380)])
    assert outlook["acceptance"] < 0.05
    assert sum(chance for amount, chance in counters(outlook) if amount > 480) > 0.8


def test_a_forecaster_with_no_opinion_changes_no_move():
    class Silent(Forecaster):
        def forecast(self, view, opponent, state):
            return None

    now = talks(price(500), price(300), "Can you collect it today?")
    assert buyer(utility=buying, forecasters=[Silent()]).consult(now)["action"] == price(300)


@SIDES
def test_a_walk_away_that_a_users_forecaster_foresees_counts_in_the_plan(utility, asks):
    class Touchy(Forecaster):
        prior = 1000

        def forecast(self, view, opponent, state):
            ours = [event["action"] for event in view.history if event["player"] == view.seat]
            return Forecast([{"kind": "walk"}]) if ours and utility(ours[-1]) > 40 else None

    consultant, now = buyer(utility=utility, forecasters=[Touchy()]), talks(price(asks[0]), rounds=8)
    assert 0 < utility(consultant.consult(now)["action"]) <= 40
    assert consultant.what_if(now, [price(375)])[0]["value"] < 3


def test_a_counter_offer_that_a_users_forecaster_foresees_counts_too():
    class Caves(Forecaster):
        prior = 1000

        def forecast(self, view, opponent, state):
            return Forecast([price(270)])

    (outlook,) = buyer(utility=buying, forecasters=[Caves()]).what_if(talks(price(500)), [price(250)])
    assert counters(outlook)[0][0] == pytest.approx(270, abs=3)
    assert outlook["value"] > 170
