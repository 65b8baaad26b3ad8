import pytest
from typer.testing import CliRunner

from som_agents import Results
from som_agents.cli.commands import app


@pytest.fixture
def sit_down(tmp_path, server, no_report):
    def play(line, typed):
        arguments = [*line.split(), "--out", str(tmp_path), "--base-url", server.url]
        return CliRunner().invoke(app, arguments, input=typed, catch_exceptions=False)

    return play


def own_moves(folder):
    return list(Results(folder).moves().query("agent == 'human'")["action"])


def test_a_slip_is_asked_again_and_predictions_come_only_afterwards(sit_down, server, tmp_path):
    server.script = lambda body: "Answer: 77"
    result = sit_down("play guess-average:rounds=2,seats=2 --agent human --vs k-level", "1oo\n500\n30\ntwenty\n")
    assert (result.exit_code, own_moves(tmp_path)) == (0, [30, 20])
    assert result.stderr.count("That cannot be played") == 2 and "predict" not in result.stderr
    assert result.stdout.count("P2 (k-level): 77") == 2
    assert "4 model calls;" in result.stdout


def test_a_game_left_halfway_goes_on_without_asking_again(sit_down, tmp_path):
    line = "play guess-average:rounds=3,seats=2 --agent random --vs human"
    assert sit_down(line, "11\n").exit_code == 1
    assert sit_down(line, "22\n33\n").exit_code == 0
    assert own_moves(tmp_path) == [11, 22, 33]


def test_a_person_sees_their_own_word_and_may_not_say_it(sit_down, tmp_path):
    game = 'undercover:rounds=1,words=[["sun","sunflower"]]'
    result = sit_down(f"play {game} --agent human --vs random", "sunflower\nit is 2 bright\np1\nplayer 3\n")
    assert own_moves(tmp_path) == ["it is 2 bright", "P3"]
    assert "Your secret word" in result.stderr and "must not contain" in result.stderr


def test_cells_may_be_typed_with_a_space(sit_down, tmp_path):
    every_cell = "".join(f"{row} {column}\n" for row in range(3) for column in range(3))
    assert sit_down("play tic-tac-toe --agent human --vs minimax", every_cell).exit_code == 0
    assert len(own_moves(tmp_path)) >= 2
