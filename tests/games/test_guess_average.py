import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import GuessAverage
from tests.support.data import cases


def play(game, *rounds):
    for numbers in rounds:
        game.step(dict(zip(game.players, numbers, strict=True)))
    return game


def test_agrees_with_the_authors_engine():
    for case in cases("guess_average_cases.jsonl"):
        game = play(GuessAverage(ties="lower"), *case["choices"])
        assert [[game.players.index(p) for p in winners] for winners in game.winners] == case["winners"]
        assert game.to_move() == []


@pytest.mark.parametrize(("ties", "winners"), [("both", ["P1", "P2"]), ("lower", ["P1"])])
def test_two_numbers_equally_close(ties, winners):
    assert play(GuessAverage(ties=ties), [7, 9, 2, 12, 20]).winners == [winners]


def test_nobody_wins_with_one_number():
    assert play(GuessAverage(), [30] * 5).winners == [[]]


@given(st.lists(st.integers(1, 12), min_size=5, max_size=5), st.sampled_from(["both", "lower"]))
@example([7, 9, 2, 12, 20], "both")
@example([7, 9, 2, 12, 20], "lower")
@example([9, 7, 2, 12, 20], "lower")
def test_payoff_agrees_with_the_game(numbers, ties):
    game = GuessAverage(ties=ties)
    payoff = game.payoff(game.view("P1"), numbers[0], dict(zip(game.players[1:], numbers[1:], strict=True)))
    assert (payoff > 0.5) == ("P1" in play(game, numbers).winners[0])


@pytest.mark.parametrize("bad", [0, 101, 30.5, "30", True, None, float("nan")])
def test_an_illegal_move_changes_nothing(bad):
    game = GuessAverage()
    with pytest.raises(IllegalMove, match="P5 cannot play that"):
        play(game, [1, 2, 3, 4, bad])
    assert (game.round, game.history) == (1, [])


def test_metrics():
    game = play(GuessAverage(seats=2, rounds=2, ratio=0.5), [10, 30], [30, 10])
    assert game.metrics("P2") == {"win_rate": 0.5, "return": 1, "adaptation_index": 0}
    assert game.metrics("P1")["adaptation_index"] is None


@pytest.mark.parametrize("options", [{"seats": 1}, {"rounds": 10**6}, {"ties": "upper"}, {"low": 100}])
def test_bad_options_are_named(options):
    with pytest.raises(BadInput, match=next(iter(options))):
        GuessAverage(**options)
