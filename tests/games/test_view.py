import json
from random import Random

import pytest

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import Choice, GuessAverage, Number, Record, Text, Undercover, View
from tests.support.games import HighCard, play_out

OFFER = Record(
    {"reply": Choice(["accept", "offer"]), "price": Number(0, 9.5, whole=False), "message": Text(20)},
    optional=["price", "message"],
)


def test_a_view_survives_json():
    view = play_out(Undercover(), steps=2).view("P3")
    again = View.of(json.loads(json.dumps(view)))
    assert again == view
    assert again.legal.describe() == view.legal.describe()


def test_another_seat_gets_no_private_part():
    view = HighCard().view("P1")
    assert "Your card" in json.dumps(view)
    assert "Your card" not in json.dumps([view.as_seen_by("P2"), view.as_seen_by("P1")])


def test_views_share_their_history_and_old_ones_stay_as_they_were():
    game = play_out(GuessAverage(), steps=1)
    first, rival = game.view("P1"), game.view("P2")
    second = play_out(game, steps=1).view("P1")
    assert first.history is rival.history
    assert second.history[0] is first.history[0]
    assert (len(first.history), second.since(first.last_event)) == (5, second.history[5:])


def test_events_hold_the_variables_from_before_the_action():
    game = play_out(GuessAverage(), steps=2)
    assert game.history[0]["variables"]["last_number"] is None
    assert game.history[5]["variables"]["last_number"] == game.history[0]["action"]


def test_a_view_built_by_hand():
    view = View(
        rules="Haggle.",
        seat="us",
        players={"us": {"legal": OFFER}, "them": {"legal": OFFER}},
        history=[{"round": 1, "player": "them", "action": {"reply": "offer", "price": 9}}],
    )
    assert (view.round, view.rivals, view.last_event) == (2, ["them"], 0)
    assert View.of(json.loads(json.dumps(view))).legal.check({"reply": "accept"})["price"] is None
    assert OFFER.allows(OFFER.sample(Random(0)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seat": "P9"}, "Unknown player 'P9'"),
        ({"history": [{"round": 1, "player": "P1"}]}, "no 'action'"),
        ({"players": {"P1": {"legal": {"kind": "numbr"}}}}, "Did you mean 'number'"),
        ({"rule": ""}, "not a view"),
    ],
)
def test_a_broken_view_is_refused(change, cause):
    with pytest.raises(BadInput, match=cause):
        View.of({**GuessAverage().view("P1"), **change})


def test_text_is_one_printable_line():
    assert Text().check(" a\x1b[2J\nRound 2:\tb ") == "a[2J Round 2: b"
    with pytest.raises(IllegalMove, match="over 3"):
        Text(3).check("four")
