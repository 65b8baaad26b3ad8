"""What the figures of every table say, in a terminal and in the report."""

import pytest

from som_agents import Results, RunIncomplete, run
from som_agents.report.templating import environment
from som_agents.results.summary import better, caveats
from som_agents.results.tables import figure, number
from tests.support.server import FakeServer


@pytest.mark.parametrize(
    ("mean", "low", "high", "text"),
    [
        (0.06, 0, 0.3, "0.06 [0.00, 0.30]"),
        (0, 0, 0.037, "0.00 [0.00, 0.04]"),
        (0.00019, -0.00005, 0.0003, "0.00019 [-0.00005, 0.00030]"),
        (2.931, 2.929, 2.933, "2.931 [2.929, 2.933]"),
        (1000.2, 1000.05, 1000.4, "1,000.2 [1,000.0 to 1,000.4]"),
        (185012, 68411, 302395, "185,012 [68,411 to 302,395]"),
        (0.3, 0.3, 0.1 + 0.2, "0.30 [0.30, 0.30]"),
    ],
)
def test_a_figure_keeps_the_digits_that_matter(mean, low, high, text):
    assert figure({"mean": mean, "low": low, "high": high, "n": 5}) == text


def test_a_small_value_is_not_zero():
    assert [number(value) for value in (0.004, -0.03, -1e-17, 0)] == ["0.0040", "-0.030", "0.00", "0.00"]


@pytest.mark.parametrize(
    "game", ["guess-average", "survival-auction", "undercover", "matrix", "negotiation", "tic-tac-toe"]
)
def test_it_is_known_which_way_each_metric_of_our_games_is_better(game, no_report):
    (cell,) = run(game=game, agents="random", opponents="random", games=1).cells
    assert all(map(better, [*cell["metrics"], *cell["undefined"]]))


def test_a_cell_with_a_failed_game_also_says_why_the_others_stopped(tmp_path):
    with FakeServer() as server, pytest.raises(RunIncomplete):
        faults = iter([(400, "Refused by the content filter: content_filter")])
        server.fault = lambda body: next(faults, (401, "Bad key"))
        model = {"model": "openai:gpt-4o", "base_url": server.url, "concurrency": 1}
        run(game="guess-average:rounds=1", agents="direct", opponents="random", games=9, out=tmp_path, **model)
    finished, failed, stopped = caveats(Results(tmp_path).cells[0])
    assert finished == "Only 0 of 9 games have finished." and failed.startswith("1 game failed and is left out.")
    assert stopped.startswith("Stopped early.") and "Bad key" in stopped
    assert "Not yet begun" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_to_repeat_a_mixed_run_comes_with_a_warning(tmp_path):
    how = {"game": "guess-average:rounds=1", "opponents": "random", "out": tmp_path}
    run(agents=[lambda view, seed: 1], games=1, **how)
    assert "will not repeat" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    run(agents=[lambda view, seed: 2], games=2, allow_changes=True, **how)
    assert "will not repeat" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_forecast_loses_the_digits_that_it_cannot_vouch_for():
    forecast = environment().filters["forecast"]
    assert [forecast(value) for value in (-6.82798, 12345.678, 29, "C")] == ["-6.828", "12345.68", "29", "C"]
