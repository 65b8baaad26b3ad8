import json
from collections import Counter
from functools import cache
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import GuessAverage, View
from som_agents.games.board import minimax, ranked, ranked_chances
from som_agents.games.connect_four import WIN, ConnectFour, column_scores
from som_agents.games.tic_tac_toe import TicTacToe, open_views
from tests.support.games import play_out

GAMES = st.sampled_from([TicTacToe, ConnectFour])


def four(*rows):
    return "/".join(["......."] * (6 - len(rows)) + list(rows))


def mover(game):
    return game.view(game.to_move()[0])


@cache
def game_tree():
    """For each position: the value of each move, and the position or the mover's outcome that it leads to."""
    tree = {}
    for view in open_views():
        reached = (TicTacToe.after(view, move) for move in view.legal["options"])
        results = [TicTacToe.outcome(v) if v.over else TicTacToe.vector(v.as_seen_by("P2")) for v in reached]
        tree[TicTacToe.vector(view)] = (TicTacToe.move_values(view), results)
    return tree


def test_the_solver_knows_every_board():
    assert len(game_tree()) == 4520
    assert sum(values.count(max(values)) > 1 for values, _ in game_tree().values()) == 2114
    for values, results in game_tree().values():
        assert values == [-max(game_tree()[r][0]) if isinstance(r, tuple) else r for r in results]


@pytest.mark.parametrize(
    ("choose", "flipped", "literal"),
    [
        (lambda values, means: fmean(means), -0.3616, 0.3752),
        (lambda values, means: means[0], -0.0631, 0.5563),
        (
            lambda values, means: fmean(m for v, m in zip(values, means, strict=True) if v == max(values)),
            0.7188,
            0.9512,
        ),
        (lambda values, means: max(means), 0.8748, 0.9967),
    ],
    ids=["random", "first free cell", "minimax", "best response"],
)
def test_exact_mean_outcomes_against_ranked(choose, flipped, literal):
    @cache
    def mean(board, sign, reading):
        values, results = game_tree()[board]
        means = [mean(r, -sign, reading) if isinstance(r, tuple) else sign * r for r in results]
        if sign > 0:
            return choose(values, means)
        return sum(chance * m for chance, m in zip(ranked_chances(values, 0.95, reading), means, strict=True))

    for reading, expected in (("flipped", flipped), ("literal", literal)):
        assert fmean(mean((0,) * 9, sign, reading) for sign in (1, -1)) == pytest.approx(expected, abs=5e-5)


def test_scripts_draw_their_moves_with_those_chances():
    view = mover(TicTacToe(board="X../.O./..X"))
    for script, reading in ((ranked(), "flipped"), (ranked(reading="literal"), "literal")):
        drawn = Counter(str(script(view, seed)) for seed in range(1500))
        shares = [drawn[str(move)] / 1500 for move in view.legal["options"]]
        assert shares == pytest.approx(ranked_chances(TicTacToe.move_values(view), 0.95, reading), abs=0.035)
    assert {tuple(minimax()(view, seed)) for seed in range(60)} == {(0, 1), (1, 0), (1, 2), (2, 1)}


@given(st.lists(st.integers(-1, 1), min_size=1, max_size=9), st.floats(0, 1), st.sampled_from(["flipped", "literal"]))
def test_ranked_has_a_move_at_any_skill(values, skill, reading):
    assert sum(ranked_chances(values, skill, reading)) == pytest.approx(1)


def test_searching_players_need_a_board():
    with pytest.raises(BadInput, match="not a board game"):
        minimax()(GuessAverage().view("P1"), 0)


def test_a_game_is_scored_by_its_outcome_and_its_optimal_moves():
    game = TicTacToe(starter="X")
    for player, move in zip(["P1", "P2"] * 3, [[0, 0], [0, 1], [1, 1], [0, 2], [2, 2]], strict=False):
        game.step({player: move})
    assert game.metrics("P1") == {"outcome": 1, "optimal_moves": 1, "return": 1}
    assert game.metrics("P2") == {"outcome": -1, "optimal_moves": 0.5, "return": -1}
    assert game.history[-1]["result"] == "X has won."


def test_either_player_may_start_and_a_taken_cell_is_illegal():
    assert {TicTacToe().new(seed).to_move()[0] for seed in range(20)} == {"P1", "P2"}
    with pytest.raises(IllegalMove):
        TicTacToe(board="X../.../...").step({"P2": [0, 0]})


@settings(max_examples=30)
@given(GAMES, st.integers(0, 10_000))
def test_look_ahead_from_a_view_agrees_with_the_game(kind, seed):
    game = kind().new(seed)
    while game.to_move():
        view = View.of(json.loads(json.dumps(mover(game))))
        play_out(game, seed, steps=1)
        supposed, real = kind.after(view, game.history[-1]["action"]), game.view(view.seat)
        assert supposed.replace(history=[]) == real.replace(history=[])
    assert kind.outcome(supposed) == game.metrics(view.seat)["outcome"] >= 0


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (TicTacToe, {"board": "XX./.../..."}, "more than once in a row"),
        (TicTacToe, {"board": "XXX/OOO/..."}, "went on after a win"),
        (TicTacToe, {"board": "XXX/OO./OO."}, "went on after a win"),
        (TicTacToe, {"board": "XXX/OO./..."}, "that game is over"),
        (TicTacToe, {"board": "X../..."}, "looks like"),
        (TicTacToe, {"board": "Z../.../..."}, "looks like"),
        (TicTacToe, {"board": "X../.../...", "starter": "X"}, "turn of O"),
        (TicTacToe, {"seats": 3}, "seats"),
        (ConnectFour, {"board": four("X......", ".O.....")}, "floats"),
        (ConnectFour, {"board": four("O......", "O......", "X......", "X......")}, "no order of turns"),
    ],
)
def test_an_impossible_board_is_refused(kind, options, cause):
    with pytest.raises(BadInput, match=cause):
        kind(**options)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"board": "X../.../...", "mark": "X"}, "cannot be the turn of X"),
        ({"board": "O../.../...", "mark": "X"}, "not those of the board"),
        ({}, "needs the variables"),
    ],
)
def test_an_impossible_view_is_refused(variables, cause):
    view = TicTacToe(starter="X").view("P1")
    players = {player: {**entry, "variables": variables} for player, entry in view.players.items()}
    with pytest.raises(BadInput, match=cause):
        TicTacToe.vector(view.replace(players=players))


def test_a_symmetric_form_keeps_its_move_optimal():
    database = TicTacToe.solved(3)
    assert len(dict(database)) == 904
    assert database == TicTacToe.solved(3) != TicTacToe.solved(4)
    for position in database:
        for board, (row, column) in TicTacToe.symmetries(*position):
            values = game_tree()[board][0]
            assert board[3 * row + column] == 0
            assert values[board[: 3 * row + column].count(0)] == max(values)
    assert len(dict(TicTacToe.symmetries((1, 2, 0, 0, 0, 0, 0, 0, 0), [0, 2]))) == 8


@pytest.mark.parametrize(
    ("board", "best"),
    [
        (four("OO.....", "XXX...O"), [3]),
        (four("......O", "X.....O", "XX....O"), [6]),
        (four("..OO...", "..XX..."), [1, 4]),
    ],
    ids=["wins", "blocks", "forks"],
)
def test_the_bounded_search(board, best):
    assert ConnectFour.best_moves(mover(ConnectFour(board=board, starter="X"))) == best


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(4, 24))
def test_the_search_finds_the_wins_and_losses_that_the_rules_give(seed, moves):
    def forced(view, move, depth):
        reached = ConnectFour.after(view, move)
        if reached.over or depth == 1:
            return ConnectFour.outcome(reached)
        rival = reached.as_seen_by(reached.to_move[0])
        return -max(forced(rival, reply, depth - 1) for reply in rival.legal["options"])

    game = play_out(ConnectFour().new(seed), seed, steps=moves)
    if game.to_move():
        vector = ConnectFour.vector(view := mover(game))
        scores = column_scores(vector, 3)
        assert {m: int(score / WIN) for m, score in scores.items()} == {m: forced(view, m, 3) for m in scores}
        mirrored, _ = ConnectFour.symmetries(vector, 0)[1]
        assert column_scores(mirrored, 3) == {6 - column: score for column, score in scores.items()}
