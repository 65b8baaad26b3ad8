import io
from statistics import fmean

import numpy as np
import pytest
import torch

from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage
from som_agents.games.connect_four import ConnectFour
from som_agents.games.tic_tac_toe import TicTacToe, open_boards, open_views
from som_agents.retrieval import encoder
from som_agents.retrieval.boards import BoardStore, nearest, store_for
from som_agents.retrieval.encoder import read_encoder, trained_encoder
from tests.support.data import DATA

INPUTS = np.eye(3, dtype=np.float32)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Gets a tiny encoder through a cache of its own."""
    monkeypatch.setenv("SOM_CACHE", str(tmp_path))
    monkeypatch.setattr(encoder, "STEPS", 3)
    return lambda moves=(0, 0, 1): trained_encoder(INPUTS, list(moves), 2, 0, "Training")(INPUTS)


@pytest.mark.slow
def test_the_default_encoder_finds_best_moves_outside_its_database(tmp_path, monkeypatch):
    monkeypatch.setenv("SOM_CACHE", str(tmp_path))
    stored = dict(TicTacToe.solved(7))
    views = [view for view in open_views(open_boards()[::3]) if TicTacToe.vector(view) not in stored]
    views = [view for view in views if TicTacToe.best_moves(view) != view.legal["options"]]

    def share(encoding):
        store = BoardStore(TicTacToe, encoding, 7)
        return fmean(store.search(view, 1)[0].action in TicTacToe.best_moves(view) for view in views)

    assert share("raw") < 0.7 < 0.95 <= share("symmetric")


def test_equation_6_pulls_equal_moves_together_and_pushes_others_to_the_margin():
    codes = torch.tensor([[0.0, 0.0], [3.0, 4.0]])

    def loss(moves, margin):
        # Two of the four pairs are of a board with itself.
        return 2 * encoder.contrastive_loss(codes, torch.tensor(moves), margin).item()

    assert [loss([1, 1], 7), loss([1, 2], 7), loss([1, 2], 4)] == pytest.approx([25, 4, 0], abs=1e-4)


def test_trains_once_with_progress_and_again_for_other_data(train, capsys):
    generator = torch.get_rng_state()
    codes = train()
    assert "Training: 100%" in capsys.readouterr().err
    assert (train() == codes).all()
    assert not capsys.readouterr().err
    assert (train(moves=(0, 1, 1)) != codes).any()
    assert torch.equal(generator, torch.get_rng_state())


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
        lambda data: archive(hidden=np.array([{}])),
        lambda data: archive(**{name: array * np.nan for name, array in np.load(io.BytesIO(data)).items()}),
    ],
    ids=["empty", "cut", "one bit", "pickle", "not numbers"],
)
def test_a_damaged_cache_is_rebuilt(train, tmp_path, caplog, damage):
    codes = train()
    (path,) = tmp_path.glob("encoders/*")
    path.write_bytes(damage(path.read_bytes()))
    assert (train() == codes).all()
    assert "damaged" in caplog.text
    assert (read_encoder(path, 3, 2)(INPUTS) == codes).all()


def test_works_without_a_cache(train, tmp_path, caplog):
    (tmp_path / "encoders").write_text("A file is in the way.")
    assert train().shape == (3, 2)
    assert "SOM_CACHE" in caplog.text


def test_reads_format_1():
    assert read_encoder(DATA / "encoder-v1.npz", 3, 2)(INPUTS).tolist() == [[1, 1], [0, 2], [0, 1]]


def test_a_search_for_too_many_gives_every_position_with_a_legal_move():
    view = TicTacToe(board="XO./OX./XO.", starter="X").view("P1")
    found = BoardStore(TicTacToe, "raw", 0).search(view, 5000)
    assert {board for board, _, _ in found} == {board for board, move in TicTacToe.solved(0) if move[1] == 2}
    assert [n.similarity for n in found] == sorted((n.similarity for n in found), reverse=True)


def test_games_take_turns_with_the_databases():
    stores = [store_for(TicTacToe().new(0, number).view("P1"), "raw", 10, 2) for number in (1, 2, 3, "warm-up 1")]
    assert [store.moves for store in stores] == [dict(TicTacToe.solved(seed)) for seed in (10, 11, 10, 10)]


@pytest.mark.slow
def test_nearest_copies_a_stored_move_for_either_mark_and_needs_a_database():
    game = ConnectFour(board="......./" * 5 + "...X...")
    view = game.view("P2")
    assert nearest(encoder="raw")(view, 0) == store_for(view, "raw", 0, 1).moves[ConnectFour.vector(view)]
    with pytest.raises(BadInput, match="guess-average has none"):
        nearest()(GuessAverage().view("P1"), 0)
