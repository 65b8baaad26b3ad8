import pytest

from som_agents import BadInput, check_game
from som_agents.catalog import make_game
from som_agents.games import GuessAverage
from som_agents.games.matrix import Matrix
from som_agents.games.outside.bots import axelrod


def test_each_seat_is_paid_from_its_own_side_of_the_table():
    game = make_game("matrix:payoffs=[[[1,2],[3,4],[5,6]],[[7,8],[9,10],[11,12]]],moves=[[a,b],[x,y,z]],rounds=2")
    check_game(game)
    assert Matrix.payoff(game.view("P2"), "z", {"P1": "a"}) == 6
    game.step({"P1": "b", "P2": "x"})
    game.step({"P1": "a", "P2": "z"})
    assert (game.metrics("P1"), game.metrics("P2")["return"]) == ({"score_per_round": 6, "return": 12}, 14)


def test_noise_changes_about_its_share_of_the_moves():
    game = Matrix(noise=0.1, rounds=500)
    while game.to_move():
        game.step({"P1": "C", "P2": "C"})
    assert 75 < sum(event["action"] == "D" for event in game.history) < 125


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"payoffs": [[1, 2], [3]]}, "rows of equal length"),
        ({"payoffs": [[1, 2, 3], [4, 5, 6]]}, "symmetric"),
        ({"payoffs": []}, "needs payoffs"),
        ({"payoffs": [[1, float("nan")], [3, 4]]}, "payoffs"),
        ({"moves": ["a", "a"]}, "2 different moves"),
        ({"seats": 3}, "two seats"),
        ({"game": "chicken", "payoffs": [[1]]}, "not both"),
    ],
)
def test_a_bad_table_is_refused(options, cause):
    with pytest.raises(BadInput, match=cause):
        Matrix(**options)


@pytest.mark.slow
def test_axelrods_strategies_play_as_in_its_own_matches():
    axelrod()  # Our import of the library is the quicker.
    import axelrod as library

    for first, second in [("Detective", "Win-Stay Lose-Shift"), ("EvolvedLookerUp2_2_2", "Alternator")]:
        game, scripts = Matrix(rounds=30), {"P1": axelrod(strategy=first), "P2": axelrod(strategy=second)}
        while game.to_move():
            game.step({player: script(game.view(player), 0) for player, script in scripts.items()})
        players = [next(s for s in library.strategies if name in (s.name, s.__name__))() for name in (first, second)]
        assert [e["action"] for e in game.history] == [
            m.name for pair in library.Match(players, 30).play() for m in pair
        ]
    assert axelrod(strategy="Defector")(Matrix(game="stag-hunt").view("P2"), 0) == "hare"
    with pytest.raises(BadInput, match="two moves"):
        axelrod()(GuessAverage().view("P1"), 0)
    with pytest.raises(BadInput, match="Unknown Axelrod strategy"):
        axelrod(strategy="TitForTot")
