import json
from random import Random

import pytest

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import Choice, Number, Offer, Text
from som_agents.games.spaces import Space
from som_agents.llm.reader import read
from som_agents.llm.schema import json_schema
from tests.support.models import fill

MOVE = Offer({"price": Number(200, 400), "freight": Choice(["air", "sea"])})
OFFER = {"kind": "offer", "price": 310, "freight": "sea"}


@pytest.mark.parametrize(
    ("given", "standard"),
    [
        ({"price": 310.0, "freight": "sea"}, OFFER),
        ({**OFFER, "message": None}, OFFER),
        ({**OFFER, "message": " Our\nlast word."}, {**OFFER, "message": "Our last word."}),
        ({"kind": "accept", "price": None, "freight": None, "message": ""}, {"kind": "accept"}),
        ("walk", {"kind": "walk"}),
    ],
)
def test_a_move_has_one_standard_form(given, standard):
    assert MOVE.check(given) == standard


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        ({**OFFER, "price": 150}, '"price" must be a whole number from 200 to 400, not 150'),
        ({**OFFER, "price": float("nan")}, '"price" must be'),
        ({**OFFER, "colour": "red"}, "'colour' is not one of the issues"),
        ({"kind": "offer", "price": 310}, 'no "freight"'),
        ({"kind": "haggle"}, "not an offer, an acceptance or a walk-away"),
        (310, "not an offer"),
    ],
)
def test_an_illegal_move_is_named(move, cause):
    with pytest.raises(IllegalMove, match=cause):
        MOVE.check(move)


def test_an_opening_move_cannot_accept():
    with pytest.raises(IllegalMove, match="no offer to accept"):
        Offer(MOVE.issues, kinds=["offer", "walk"]).check({"kind": "accept"})


@pytest.mark.parametrize("issues", [{}, {"kind": Number(0, 1)}, {"note": Text()}, {"price": 3}, ["price"]])
def test_issues_are_named_numbers_or_choices(issues):
    with pytest.raises(BadInput):
        Offer(issues)


@pytest.mark.parametrize("space", [MOVE, Offer(MOVE.issues, kinds=["offer"], message_chars=0, name="bid")])
def test_it_survives_a_store_that_reorders_keys(space):
    again = Space.of(json.loads(json.dumps(space, sort_keys=True)))
    assert (type(again), again, list(again.issues)) == (Offer, space, ["price", "freight"])


def test_every_reply_that_fits_the_schema_is_a_legal_move():
    replies = [json.dumps({"answer": fill(json_schema(MOVE), Random(seed))}) for seed in range(40)]
    assert {read(reply, MOVE)["kind"] for reply in replies} == {"offer", "accept", "walk"}


def test_a_loose_reply_is_read():
    assert read('I will hold. {"Kind": "Offer", "price": "$310", "freight": "sea"}', MOVE) == OFFER
