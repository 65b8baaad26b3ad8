from random import Random

import pytest

from som_agents.games import Choice, Number, Offer, View
from som_agents.opponents.negotiators.table import Table
from tests.support.purchasing import MOVE, buyer, gain, offer, view

ASKED, BID = {"price": 380, "days": 20}, {"price": 260, "days": 10}


def history(*moves):
    return [{"round": n // 2 + 1, "player": player, "action": action} for n, (player, action) in enumerate(moves)]


def after(*moves, legal=MOVE):
    players = {"us": {"legal": legal}, "acme": {"legal": legal}}
    return View(rules="We buy.", seat="us", players=players, history=history(*moves), to_move=["us"])


@pytest.mark.parametrize(
    ("action", "kind", "standing"),
    [
        ("How soon do you need it?", "talk", ASKED),
        ({"message": "How soon?"}, "talk", ASKED),
        (None, "talk", ASKED),
        ({"kind": "reject"}, "reject", ASKED),
        ({"kind": "offer", "price": 340}, "offer", {"price": 340, "days": 20}),
        ({"kind": "reject", "price": 340, "days": None}, "offer", {"price": 340, "days": 20}),
        ({"price": 430.5}, "offer", {"price": 430.5, "days": 20}),
        ({"kind": "accept", "price": 300}, "offer", {"price": 300, "days": 10}),
        ({"kind": "accept", "price": 260}, "accept", ASKED),
        ("walk", "walk", ASKED),
    ],
)
def test_what_stands_after_a_move(action, kind, standing):
    table = Table(history(("acme", ASKED), ("us", BID), ("acme", action)), MOVE.issues)
    assert (table.moves[-1].kind, table.standing) == (kind, {"acme": standing, "us": BID})
    assert bool(table.ending) == (kind in ("accept", "walk"))


def test_thanks_leave_a_deal_closed_and_an_offer_opens_talks_again():
    closed = Table(
        history(("us", BID), ("acme", "accept"), ("us", "accept"), ("acme", BID), ("us", "Bye")), MOVE.issues
    )
    assert (closed.ending.player, closed.ending.terms) == ("acme", BID)
    reopened = Table(history(("us", BID), ("us", "walk"), ("acme", "accept")), MOVE.issues)
    assert (reopened.ending, reopened.standing["acme"]) == (None, BID)


def test_after_the_end_it_confirms_it():
    assert buyer().consult(after(("us", BID), ("acme", "accept")))["action"] == {"kind": "accept"}
    assert buyer().consult(after(("acme", BID), ("us", "No."), ("acme", "walk")))["action"] == {"kind": "walk"}


@pytest.mark.parametrize(
    ("terms", "value"),
    [
        ({"price": 150, "freight": "sea"}, 350),
        ({"price": 299.5, "freight": "sea"}, 200.5),
        ({"price": 430, "freight": "sea"}, -1e100),
        ({"price": 210, "freight": "drone"}, -1e100),
        ({"price": 210}, -1e100),
    ],
)
def test_terms_outside_the_range_can_be_taken_only_in_our_favour_and_open_ones_never(terms, value):
    legal = Offer({"price": Number(200, 400), "freight": Choice(["air", "sea"])})
    consultant, now = buyer(utility=lambda terms: 500 - terms["price"]), after(("acme", terms), legal=legal)
    assert consultant.what_if(now, ["accept"])[0]["value"] == value
    assert (consultant.consult(now)["action"]["kind"] == "accept") <= (value > 0)


@pytest.mark.parametrize("seed", range(10))
def test_any_run_of_ordinary_moves_gets_a_legal_answer_with_no_loss(seed):
    rng, consultant = Random(seed), buyer()
    forms = ["Hello", None, {"message": "Hm"}, {"kind": "reject"}, "accept", "walk", {"days": 12}, {"price": 0}]
    forms += [offer(430, 20), offer(300, 90), offer(310, 8), offer(260, 10), {"price": "a lot"}, offer(1e9, -4)]
    moves = [(rng.choice(["us", "acme", "acme"]), rng.choice(forms)) for _ in range(7)]
    for count in (2, 4, 7):
        move = consultant.consult(now := after(*moves[:count]))["action"]
        table = Table(now.history, MOVE.issues)
        taken = table.ending.terms if table.ending else table.standing.get("acme")
        assert MOVE.allows(move)
        assert move["kind"] == "walk" or gain(taken if move["kind"] == "accept" else move) >= 0


def test_talk_teaches_nothing_of_their_limit():
    consultant = buyer()
    consultant.consult(view([offer(260, 10), "Let me ask my boss."]))
    assert "evidence" not in consultant.profile("acme")
