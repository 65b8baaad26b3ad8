import pytest

from som_agents.catalog import PlayerSpec
from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import GuessAverage, Negotiation, check_game
from som_agents.games.negotiation import score

BEST_FOR_BUYER = {"kind": "offer", "price": 200, "delivery": 2, "warranty": 36}


def demands(spec, offers, **options):
    """What each of the supplier's answers scores for it, as a share of the way from its best to its limit."""
    game, supplier = Negotiation(rounds=5, **options), PlayerSpec.parse(spec).build(None)
    wants, found = game.wants["P2"], []
    for offer in offers:
        game.step({"P1": offer})
        (event,) = game.step({"P2": supplier(game.view("P2"), 0)})
        move = event["action"]
        found.append((100 - score(wants, move)) / (100 - wants["limit"]) if move["kind"] == "offer" else move["kind"])
    return found


@pytest.mark.parametrize("options", [{}, {"issues": 6, "opener": "supplier", "message_chars": 0}])
def test_it_keeps_the_protocol_and_its_secrets(options):
    check_game(Negotiation(**options))


def test_a_deal_is_the_offer_that_was_accepted():
    game = Negotiation(issues=1)
    for player, move in [("P1", {"price": 220}), ("P2", {"price": 300}), ("P1", "accept")]:
        game.step({player: move})
    assert not game.to_move()
    for player in game.players:
        limit = game.wants[player]["limit"]
        assert (
            game.metrics(player)["gain"] == 50 - limit == Negotiation.gain_from_deal(game.view(player), {"price": 300})
        )
    limits = sum(wants["limit"] for wants in game.wants.values())
    assert game.metrics("P1")["share_of_best"] == pytest.approx(game.metrics("P1")["gain"] / (100 - limits))


@pytest.mark.parametrize("moves", [[{"price": 220}, "walk"], [{"price": 220}, {"price": 300}]])
def test_a_walk_away_or_the_deadline_leaves_both_with_nothing(moves):
    game = Negotiation(issues=1, rounds=1)
    events = [game.step({player: move})[0] for player, move in zip(game.players, moves, strict=True)]
    assert (events[-1]["result"], game.to_move(), game.metrics("P1")["return"]) == ("No deal.", [], 0)


def test_the_first_move_cannot_accept():
    with pytest.raises(IllegalMove, match="no offer to accept"):
        Negotiation().step({"P1": {"kind": "accept"}})


def test_preferences_can_stay_the_same_from_game_to_game_and_stay_secret():
    assert Negotiation(preferences=4).new(1).wants == Negotiation(preferences=4).new(2).wants
    assert Negotiation().new(1).wants != Negotiation().new(2).wants
    assert "preferences" not in Negotiation(preferences=4).view("P1")["options"]


@pytest.mark.parametrize("counters", ["random", "even", "cheapest"])
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("time-based:exponent=1", [0, 0.25, 0.5, 0.75, 1]),
        ("time-based:exponent=3", [0, 0.02, 0.12, 0.42, 1]),
        ("firm:concedes=0.5", [0.5] * 5),
        ("mirror:rate=1", [0] * 5),
    ],
)
def test_demands_against_a_buyer_who_never_moves(spec, counters, expected):
    assert demands(f"{spec},counters={counters}", [BEST_FOR_BUYER] * 5) == pytest.approx(expected, abs=0.05)


def test_the_mirror_gives_a_point_for_a_point():
    limit = Negotiation(issues=1).wants["P2"]["limit"]
    found = demands("mirror", [{"price": price} for price in (200, 220, 260, 300)], issues=1)
    assert found == [0, pytest.approx(10 / (100 - limit)), pytest.approx(30 / (100 - limit)), "accept"]


def test_a_negotiator_refuses_another_game():
    with pytest.raises(BadInput, match="private preferences"):
        PlayerSpec.parse("firm").build(None)(GuessAverage().view("P1"), 0)
