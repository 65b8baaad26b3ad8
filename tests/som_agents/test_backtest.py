"""Backtests score every agent on the same rows, and show none of them the future."""

import json
import math
import random
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from som_agents import BadInput, Results, RunIncomplete, backtest, play, run
from som_agents.arena.recording import Episode, Recording, Step
from som_agents.backtesting.rows import choose_rows
from som_agents.catalog import METHODS
from som_agents.cli.commands import app
from som_agents.games import Number
from som_agents.graphs import Forecast, Forecaster, direct
from som_agents.report import write_report
from som_agents.results.statistics import by_unit, estimate, paired_p_value
from tests.support.embeddings import WordEmbeddings
from tests.support.games import Nim
from tests.support.models import ScriptedModel

pytestmark = pytest.mark.usefixtures("no_report")

COLUMNS = {"actor": "who", "action": "bid", "episode": "game", "round": "day"}


def bids(games=2, days=5, seed=0):
    """Each bids twice its cost."""
    rng = random.Random(seed)
    places = [(game, day, who) for game in range(games) for day in range(1, days + 1) for who in ("Ann", "Bo")]
    return [{"game": g, "day": d, "who": w, "cost": (c := rng.randint(10, 30)), "bid": 2 * c} for g, d, w in places]


class Markup(Forecaster):
    def __init__(self, times=2):
        self.times = times

    def forecast(self, view, opponent, state):
        bid = self.times * view.players[opponent]["variables"]["cost"]
        return Forecast([bid - 1, bid, bid + 1])


class Spy(Forecaster):
    def __init__(self):
        self.seen = {}

    def forecast(self, view, opponent, state):
        self.seen.setdefault((view["episode"], view.round), json.dumps(view))


def views_of(log, **settings):
    backtest(log, spy := Spy(), **COLUMNS | settings)
    return spy.seen


def error(cell):
    return cell["metrics"]["prediction_error"]["mean"]


def test_the_error_is_that_of_each_action_and_the_control_repeats_the_last():
    log = [row for row in bids(games=8) if row["day"] <= 2 + row["game"] % 3]
    results = backtest(log, Markup(), **COLUMNS)
    ours, control = results.cells
    changes = pd.DataFrame(log).groupby(["game", "who"])["bid"].diff().abs().dropna()
    assert (control["agent"], control["rows"], ours["rows"]) == ("same as last time", len(changes), len(changes))
    assert (error(ours), error(control)) == (0, pytest.approx(changes.mean()))
    assert [ours["metrics"][name]["mean"] for name in ("coverage", "interval_width")] == [1, 2]
    assert list(control["prediction_error_by_round"]) == ["2", "3", "4"]
    assert "markup is ahead of same as last time" in results.comparisons[0]["verdict"]
    assert results.predictions().groupby("agent")["error"].mean()["same as last time"] == pytest.approx(changes.mean())


@pytest.mark.parametrize("memory", ["fresh", "carry"])
def test_no_view_depends_on_its_own_rounds_actions_or_on_anything_later(memory):
    log = bids()
    changed = [row | {"bid": -1234.5} if (row["game"], row["day"]) >= (1, 3) else row for row in log]
    changed = [row | {"cost": 7} if (row["game"], row["day"]) > (1, 3) else row for row in changed]
    changed.append({"game": 1, "day": 5, "who": "Newcomer", "cost": 1, "bid": 1})
    before, after = (views_of(rows, memory=memory) for rows in (log, changed))
    assert [key for key in before if before[key] != after[key]] == [("1", 4), ("1", 5)]
    assert ("1", 3) in before


@pytest.mark.parametrize("whose", ["own", "another's"])
def test_a_column_that_holds_an_action_of_its_round_is_withheld(whose):
    log = bids(games=1, days=20)
    for ann, bo in zip(log[::2], log[1::2], strict=True):
        ann["answers"], bo["answers"] = (ann["bid"], bo["bid"]) if whose == "own" else (None, ann["bid"])
    results = backtest(log, spy := Spy(), **COLUMNS)
    assert "answers" not in "".join(spy.seen.values()) and re.search("answers.*left out", " ".join(results.notes))


def test_a_column_that_is_known_only_afterwards_is_seen_a_round_late():
    log = bids(games=1)
    known = json.loads(views_of(log, after="cost")["0", 3])["players"]["Bo"]["variables"]
    assert known == {"day": 3, "last_cost": log[3]["cost"]}


def test_without_rounds_a_slow_actors_later_rows_stay_hidden():
    log = [{"who": who, "bid": n} for n, who in enumerate("AAAABAB")]
    backtest(log, spy := Spy(), actor="who", action="bid")
    assert [event["action"] for event in json.loads(spy.seen[1, 3])["history"]] == [0, 1]


def test_memory_cannot_carry_between_episodes_that_overlap_in_time():
    log = [row | {"day": f"2024-01-{row['day']:02}"} for row in bids()]
    with pytest.raises(BadInput, match="would see the future"):
        backtest(log, Markup(), **COLUMNS, memory="carry")


def test_a_choice_is_scored_by_its_misses_and_its_log_loss():
    class Leaning(Forecaster):
        def forecast(self, view, opponent, state):
            return Forecast(["Up", "Down"], [3, 1])

    log = [{"who": "Ann", "move": move} for move in ["Up", "Up", "Up", "Up", "Down"]]
    results = backtest(log, [Leaning(), "strategist:llm=false"], actor="who", action="move")
    metrics = results.cells[0]["metrics"]
    assert [found["metric"] for found in results.comparisons] == ["prediction_error"] * 3 + ["log_loss"]
    assert metrics["prediction_error"]["mean"] == 0.25
    assert metrics["log_loss"]["mean"] == pytest.approx(-(3 * math.log(0.75) + math.log(0.25)) / 4)


def test_a_missing_prediction_counts_as_the_controls_and_is_reported():
    silent, control = backtest(bids(), Spy(), **COLUMNS).cells
    assert error(silent) == error(control) and "no prediction for 100% of the rows" in silent["warnings"][0]


def test_a_method_that_predicts_nothing_is_probed_on_a_sample_within_a_budget(server, tmp_path):
    settings = COLUMNS | {"model": "openai:gpt-4o", "base_url": server.url, "rules": "Bid for tea.", "max": "cost"}
    settings |= {"sample": 6, "out": tmp_path}
    guess = backtest(bids(), ["direct", "k-level"], dry_run=True, **settings)
    assert not server.requests and "no difference between agents can be supported" in guess["warnings"][0]
    with pytest.raises(RunIncomplete, match="budget"):
        backtest(bids(), ["direct", "k-level"], budget=guess["usage"]["cost"] / 5, **settings)
    results = backtest(bids(), ["direct", "k-level"], **settings)
    assert results.usage["replayed"] > 0 and len(server.requests) == guess["usage"]["calls"] == 3 + 6
    assert [(cell["rows"], cell["probed"]) for cell in results.cells] == [(6, True), (6, False), (6, False)]
    assert results.predictions().groupby(["episode", "round", "player"]).size().tolist() == [3] * 6
    assert results.cells[0]["metrics"]["calls_per_game"]["mean"] > 0
    assert "Bid for tea." in server.requests[0]["messages"][0]["content"]
    with pytest.raises(BadInput, match="the recorded data changed"):
        backtest(bids(seed=1), ["direct", "k-level"], **settings)


@pytest.mark.parametrize("method", [name for name in METHODS if not name.endswith(("-cot", "next-token"))])
def test_every_method_predicts_as_an_observer(method):
    model = ScriptedModel()
    has_embedder = method in ("som", "strategist")
    agent = METHODS[method](model, embedder=WordEmbeddings()) if has_embedder else method
    cell = backtest(bids(days=2), agent, model=model, memory="carry", **COLUMNS).cells[0]
    assert (cell["rows"], cell["warnings"]) == (6, [])


def test_a_stored_run_gives_the_errors_that_its_agent_made():
    played = run(game="guess-average:rounds=5", agents="strategist:llm=false", opponents="lastbids-var", games=2)
    again = backtest(played, "strategist:llm=false").cells[0]
    then, now = (cell["prediction_error_by_round"] for cell in (played.cells[0], again))
    assert list(now) == ["2", "3", "4", "5"] and "action_error" in again["metrics"]
    assert [now[n]["mean"] for n in now] == pytest.approx([then[n]["mean"] for n in now], abs=1)


def test_a_run_of_your_own_game_needs_that_game_or_is_read_from_its_moves():
    played = play(Nim(), "random", "random", games=3)
    with pytest.raises(BadInput, match="Name it with --game"):
        backtest(played, Spy())
    as_game = backtest(played, "k-level", model=ScriptedModel(), game=Nim())
    assert set(as_game.predictions()["player"]) == {"P2"} and not as_game.cells[0]["warnings"]
    as_log = backtest(
        played.folder / "moves.csv", Spy(), actor="player", action="action", episode="match", round="round"
    )
    assert set(as_log.predictions()["player"]) == {"P1", "P2"}


def test_the_command_takes_your_own_forecaster_and_says_how_to_repeat_itself(tmp_path):
    pd.DataFrame(bids()).to_csv(tmp_path / "bids.csv", index=False)
    flags = [word for key, column in COLUMNS.items() for word in (f"--{key}", column)]
    agent = f"python:class={__name__}.Markup,times=1,label=At cost"
    first = CliRunner().invoke(
        app, ["backtest", str(tmp_path / "bids.csv"), *flags, "--agent", agent, "--out", str(tmp_path / "a"), "--json"]
    )
    found = json.loads(first.stdout)
    assert found["cells"][0]["agent"] == "At cost" and 10 < error(found["cells"][0]) < 30
    CliRunner().invoke(app, [*shlex.split(found["repeat"]["command"])[1:], "--out", str(tmp_path / "b")])
    assert Results(tmp_path / "b").cells == found["cells"]
    assert "At cost" in write_report(Results(tmp_path / "b")).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("agent", "settings", "cause"),
    [
        ("random", {}, "random can only move"),
        (lambda view, seed: 1, {}, "can only move"),
        (Markup(), {"ignore": "cost"}, "markup.*KeyError"),
        (Markup(), {"sample": 0}, "A sample is a number of rows"),
        (Markup(), {"warmup": 1}, "Unknown setting"),
        (Markup(), {"max": "budget"}, "Unknown number or column"),
        (Markup(), {"action": None}, "'action' is missing"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(tmp_path, agent, settings, cause):
    with pytest.raises(BadInput, match=cause):
        backtest(bids(), agent, out=tmp_path / "out", **COLUMNS | settings)
    assert not (tmp_path / "out").exists()


def test_a_graph_that_predicts_nothing_and_has_no_probe_is_not_passed_off_as_a_forecaster():
    assert "no prediction for 100%" in backtest(bids(), direct(ScriptedModel()), **COLUMNS).cells[0]["warnings"][0]


@pytest.mark.parametrize(("rounds", "persistence"), [(40, 0.5), (200, 0.8)])
@pytest.mark.slow
def test_intervals_of_one_long_episode_allow_for_errors_that_persist(rounds, persistence):
    steps = [Step([{"player": "Ann", "kind": "bid", "action": 0}], {"Ann": Number(0, 9)}) for _ in range(rounds + 1)]
    assert choose_rows([Recording("bid", "who", [Episode(1, steps)], {})], None, 0)[0] == "block"
    noise = np.random.default_rng(0).normal(size=(rounds + 50, 1000))
    for t in range(1, len(noise)):
        noise[t] += persistence * noise[t - 1]
    trials = [[(step.unit, x) for step, x in zip(steps[1:], series, strict=True)] for series in noise[50:].T.tolist()]
    assert np.mean([found["low"] <= 0 <= found["high"] for found in (estimate(t, pooled=True) for t in trials)]) >= 0.91
    assert np.mean([paired_p_value(list(by_unit(t, pooled=True).values())) < 0.05 for t in trials]) <= 0.08


def test_a_forecast_may_pass_a_range_that_was_only_guessed():
    log = [{"game": 1, "day": day, "who": "Ann", "cost": c, "bid": 2 * c} for day, c in enumerate([2, 3, 400, -9, 5])]
    assert backtest(log, [Markup()], **COLUMNS).cells[0]["metrics"]["prediction_error"]["mean"] == 0
    with pytest.raises((BadInput, RunIncomplete), match=r"799 is.* 500"):
        backtest(log, [Markup()], max=500, **COLUMNS)


def test_the_share_missed_in_a_round_has_an_interval_within_0_and_1():
    log = [row | {"bid": "ab"[row["cost"] % 2]} for row in bids()]
    rounds = backtest(log, ["strategist:llm=false"], **COLUMNS).cells[1]["prediction_error_by_round"]
    assert rounds and all(0 <= found["low"] < found["high"] <= 1 for found in rounds.values())


def test_a_stopped_backtest_scores_the_rows_that_it_reached_and_says_how_many(server, tmp_path):
    how = COLUMNS | {"model": "openai:gpt-4o", "base_url": server.url, "out": tmp_path}
    server.fault = lambda body: (401, "Bad key") if len(server.requests) > 12 else None
    with pytest.raises(RunIncomplete) as stop:
        backtest(bids(games=1, days=30), "direct", **how)
    partial, so_far = stop.value.results, stop.value.results.predictions().query("agent == 'direct'")
    assert "24 of 58" in str(partial) and error(partial.cells[0]) == pytest.approx(so_far["error"].mean())
    server.fault = None
    whole = backtest(bids(games=1, days=30), "direct", **how)
    assert whole.predictions().head(24).equals(so_far) and whole.usage["calls"] == 29 - 12


def test_rows_keep_the_logs_own_dates_and_names():
    log = [{"Lot": "North", "Date": f"2024-03-0{day}", "Firm": "Ann", "Bid": day, "Sky": "Clear"} for day in (1, 2, 3)]
    results = backtest(log, Spy(), actor="firm", action="bid", episode="lot", round="date")
    assert results.predictions().loc[0, ["episode", "period", "opponent"]].tolist() == ["North", "2024-03-02", "Firm"]
    assert results.moves().loc[1, ["game", "kind", "variables"]].tolist() == ["Bid", "Bid", {"Sky": "Clear"}]
    assert "2024-03-03" in str(results) and results.plot("error_by_round").axes[0].format_xdata(3) == "2024-03-03"


def test_a_game_with_nothing_to_score_is_named():
    played = run(game=["guess-average:rounds=2", "undercover"], agents="random", opponents="random", games=1)
    assert any(note.startswith("undercover against random is left out") for note in backtest(played).notes)


def test_moves_that_noise_flipped_are_replayed_as_they_were():
    played, spy = play("matrix:rounds=20,noise=0.3", "random", "random"), Spy()
    backtest(played, spy)
    history = json.loads(spy.seen[1, 20])["history"]
    assert [event["action"] for event in history] == list(played.moves()["action"])[:38]


def test_a_second_bid_of_a_day_is_not_scored_by_the_first_ones_cost():
    costs = [(day, 20 + (7 * day + 31 * lot) % 53) for day in range(12) for lot in range(1 + day % 2)]
    log = [{"day": day, "firm": "Ada", "cost": cost, "bid": 2 * cost} for day, cost in costs]

    class Double(Forecaster):
        def forecast(self, view, opponent, state):
            return Forecast([2 * view.players[opponent]["variables"]["cost"]])

    rows = backtest(log, [Double()], actor="firm", action="bid", round="day", before="cost", max=999).predictions()
    assert rows[rows.agent == "double"]["error"].tolist() == [0] * 11
