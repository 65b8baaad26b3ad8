import math
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from som_agents import run
from som_agents.results.statistics import holm, interval, paired_p_value, pairs_needed
from som_agents.results.tables import figure

pytestmark = pytest.mark.usefixtures("no_report")

TRIALS = 2000
DAYS, ODDS = np.array([4, 5, 7, 10]), np.array([0.35, 0.15, 0.1, 0.4])
# A draw of n games, its true mean, and the metric's bounds.
METRICS = {
    "win rate": (lambda rng, n: rng.binomial(10, rng.beta(2, 3, n)) / 10, 0.4, (0, 1)),
    "rare wins": (lambda rng, n: rng.binomial(10, 0.05, n) / 10, 0.05, (0, 1)),
    "won or lost": (lambda rng, n: rng.binomial(1, 0.3, n), 0.3, (0, 1)),
    "outcome": (lambda rng, n: rng.choice([-1, 0, 1], n, p=[0.15, 0.2, 0.65]), 0.5, (-1, 1)),
    "survival": (lambda rng, n: rng.choice(DAYS, n, p=ODDS), DAYS @ ODDS, (1, 10)),
    "skewed ratio": (lambda rng, n: rng.lognormal(0, 0.7, n), math.exp(0.245), (0, math.inf)),
}

every_metric = pytest.mark.parametrize("metric", METRICS)


@every_metric
@pytest.mark.parametrize("games", [10, pytest.param(40, marks=pytest.mark.slow)])
def test_intervals_cover_the_truth_about_95_percent_of_the_time(metric, games):
    draw, truth, bounds = METRICS[metric]
    rng = np.random.default_rng(0)
    intervals = [interval(draw(rng, games).tolist(), bounds) for _ in range(TRIALS)]
    assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.99


@pytest.mark.slow
@every_metric
@pytest.mark.parametrize("games", [5, 10])
def test_an_agent_differs_from_itself_at_most_about_5_percent_of_the_time(metric, games):
    draw, rng = METRICS[metric][0], np.random.default_rng(1)
    p_values = [paired_p_value((draw(rng, games) - draw(rng, games)).tolist()) for _ in range(TRIALS)]
    assert np.mean(np.array(p_values) < 0.05) <= 0.06


def test_equal_results_do_not_give_a_false_certainty():
    assert interval([1.0] * 10, (0, 1)) == (pytest.approx(0.722, abs=1e-3), 1)
    assert interval([4.0] * 10, (1, 10))[1] > 5
    assert interval([3.0]) == (None, None)


def test_the_test_and_its_correction():
    differences = [0.1, 0.3, -0.1, 0.4, 0.2]
    assert paired_p_value(differences) == pytest.approx(ttest_1samp(differences, 0).pvalue)
    assert paired_p_value([1] * 5 + [0]) == pytest.approx(2 / 32)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_comparisons_say_in_words_what_is_supported():
    agents = ["level0-var:start=30", "level0-var:start=30.0", "level0-var:start=60"]
    same, apart, _ = run(game="guess-average", agents=agents, opponents="level0-var").comparisons
    assert not same["supported"] and "is not supported" in same["verdict"]
    assert "level0-var:start=30 is ahead of level0-var:start=60" in apart["verdict"]
    assert apart["difference"]["low"] > 0 and f"by {figure(apart['difference'])} in" in apart["verdict"]


def test_games_with_no_adaptation_index_are_left_out_and_counted():
    results = run(game="survival-auction", agents="random", opponents="random", games=30)
    index = results.cells[0]["metrics"]["adaptation_index"]
    assert index["left_out"] == (results.games()["survival_round"] <= 5).sum() == 30 - index["n"] > 0


def test_a_clear_result_is_never_ranked_below_a_noisy_one():
    clear, noisy = [62 - 24] * 6, [11.5 + noise for noise in (-4, 3, 1, -2, 5, -3)]
    corrected = holm([paired_p_value(clear), paired_p_value(noisy), *[1.0] * 10])
    assert corrected[0] <= corrected[1] < 0.05
    assert paired_p_value([38] * 6) <= paired_p_value([38, 38, 38, 38, 38, 38.01])


@pytest.mark.slow
@every_metric
@pytest.mark.parametrize("games", [6, 10])
def test_among_many_equal_agents_any_difference_is_found_at_most_about_5_percent_of_the_time(metric, games):
    draw, rng, found = METRICS[metric][0], np.random.default_rng(2), []
    for _ in range(300):
        pairs = combinations([draw(rng, games) for _ in range(5)], 2)
        found.append(min(holm([paired_p_value((a - b).tolist()) for a, b in pairs])) < 0.05)
    assert np.mean(found) <= 0.07


def test_the_games_said_to_be_needed_settle_a_real_gap_about_four_times_in_five():
    rng = np.random.default_rng(3)
    seen = rng.normal(size=10)
    needed = pairs_needed((0.4 + (seen - seen.mean()) / seen.std(ddof=1)).tolist(), 1)
    assert 0.75 <= np.mean([paired_p_value(rng.normal(0.4, 1, needed).tolist()) < 0.05 for _ in range(500)]) <= 0.87
    assert (pairs_needed([38] * 3, 1), pairs_needed([38] * 3, 300), pairs_needed([0, 0], 1)) == (6, 8, None)


def test_too_few_games_are_said_to_be_too_few():
    (found,) = run(
        game="guess-average", agents=["level0-fix:start=30", "all-in"], opponents="level0-fix", games=4
    ).comparisons
    assert found["more_needed"] == 2 and "4 games cannot decide" in found["verdict"]


def test_two_equal_differences_do_not_look_certain():
    agents = ["level0-fix:start=30", "all-in"]
    (found,) = run(game="guess-average:rounds=2", agents=agents, opponents=["all-in"], games=2).comparisons
    assert found["difference"]["low"] < found["difference"]["high"]
