"""The RoShamBo bots as scripts, and the benchmark's figures."""

import json
from types import SimpleNamespace

import pytest

import som_agents
from som_agents.arena.experiment import load_experiment
from som_agents.core.errors import BadInput
from som_agents.games import OpenSpiel, View
from som_agents.games.outside.bots import roshambo
from som_agents.games.scripted import random_move

pyspiel = pytest.importorskip("pyspiel")

THROWS = 40


def throws(bot, *, bot_seed=0, rival_seed=0):
    """Yields each of the bot's throws, with the view that it had."""
    game = OpenSpiel(game="matrix_rps", rounds=THROWS)
    while game.to_move():
        view = game.view("P1")
        game.step({"P0": random_move(game.view("P0"), rival_seed), "P1": (throw := bot(view, bot_seed))})
        yield throw, view


@pytest.mark.parametrize("name", pyspiel.roshambo_bot_names())
def test_a_throw_depends_only_on_the_view_and_the_seed(name):
    bot = roshambo(bot=name)
    alone = [list(throws(bot, rival_seed=seed)) for seed in (0, 1)]
    interleaved = zip(*zip(throws(bot, rival_seed=0), throws(bot, rival_seed=1), strict=True), strict=True)
    assert list(map(list, interleaved)) == alone
    throw, view = alone[0][-1]
    assert roshambo(bot=name)(View.of(json.loads(json.dumps(view))), 0) == throw


def test_the_seed_reaches_the_bot():
    bot = roshambo(bot="randbot")
    assert [throw for throw, _ in throws(bot, bot_seed=1)] != [throw for throw, _ in throws(bot, bot_seed=2)]


def test_a_bot_is_stepped_about_once_for_each_throw(monkeypatch):
    seeded = []
    monkeypatch.setattr("ctypes.CDLL", lambda name: SimpleNamespace(srandom=seeded.append))
    list(throws(roshambo(bot="copybot")))
    assert THROWS <= len(seeded) <= THROWS + 3


def test_the_preset_holds_every_bot():
    assert load_experiment("roshambo").opponents == [f"roshambo:bot={name}" for name in pyspiel.roshambo_bot_names()]


def test_population_return_and_exploitability():
    def paper(view, seed):
        return "Paper"

    bots = ["roshambo:bot=rockbot", "roshambo:bot=rotatebot", "roshambo:bot=copybot"]
    results = som_agents.run("roshambo", agents=[paper], opponents=bots, rounds=30, games=2)
    rock, rotate, copy = (cell["metrics"]["return"]["mean"] for cell in results.cells)
    (population,) = results.populations
    assert (rock, rotate) == (30, 0) and copy <= -28
    assert population["metrics"]["population_return"]["mean"] == pytest.approx((30 + copy) / 3)
    assert (population["metrics"]["exploitability"]["mean"], population["worst_opponent"]) == (-copy, bots[2])


@pytest.mark.parametrize(
    ("game", "bot", "reason"),
    [
        ("guess-average", "boom", "only rock-paper-scissors"),
        ("openspiel:game=matrix_rps,rounds=1001", "boom", "at most 1,000"),
        ("openspiel:game=matrix_rps", "greenburg", "Did you mean 'greenberg'"),
    ],
)
def test_a_bot_refuses_what_it_cannot_play(game, bot, reason):
    with pytest.raises(BadInput, match=reason):
        som_agents.play(game, "random", f"roshambo:bot={bot}")
