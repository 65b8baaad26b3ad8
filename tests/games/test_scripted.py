from statistics import fmean, stdev

import pytest

from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage, SurvivalAuction, scripted


def moves(script, seed=0, **options):
    """The script's moves in seat 2, against a rival who always says 90."""
    game = GuessAverage(seats=2, **options)
    while game.to_move():
        game.step({"P1": 90, "P2": script(game.view("P2"), seed)})
    return [choices["P2"] for choices in game.choices]


def test_fixed_players():
    assert moves(scripted.level0_fix(), rounds=3) == [40, 40, 40]
    assert moves(scripted.monotrend_fix()) == [40, 35, 30, 25, 20, 15, 10, 5, 1, 1]
    assert moves(scripted.lastbids_fix(), rounds=4) == [40, 52, 56, 58]
    assert moves(scripted.all_in(), rounds=2) == [100, 100]


def test_level0_var_has_a_standard_deviation_of_five_and_truncates():
    numbers = moves(scripted.level0_var(), rounds=2000)
    assert fmean(numbers) == pytest.approx(39.5, abs=0.3)
    assert stdev(numbers) == pytest.approx(5, abs=0.3)


def test_monotrend_var_draws_its_step_once():
    games = {tuple(moves(scripted.monotrend_var(), seed, rounds=3)) for seed in range(50)}
    assert games == {(40, 40 - step, 40 - 2 * step) for step in range(1, 6)}


def test_lastbids_var_follows_the_target():
    assert moves(scripted.lastbids_var(sd=0), rounds=3) == [40, 52, 56]
    assert moves(scripted.lastbids_var(), 1) != moves(scripted.lastbids_var(), 2)


def test_lastbids_refuses_a_game_with_no_target():
    with pytest.raises(BadInput, match="last target"):
        scripted.lastbids_fix()(SurvivalAuction().view("P1"), 0)
