import json
import re
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import som_agents
from som_agents import BadInput, LearnedModel, learn
from som_agents.cli.commands import app
from som_agents.games import GuessAverage, SurvivalAuction
from som_agents.graphs import som
from som_agents.logs import language_model
from tests.support.data import DATA
from tests.support.embeddings import WordEmbeddings
from tests.support.logs import COLUMNS, auction_log
from tests.support.models import ScriptedModel

FLAGS = [part for name, column in COLUMNS.items() for part in (f"--{name}", column)]
SAMPLE = DATA / "learned-model-v1.json"


@pytest.fixture(scope="module")
def log():
    return auction_log(20, 10, noise=3)


@pytest.fixture(scope="module")
def learned(log):
    return learn(log, **COLUMNS)


def test_it_reports_its_error_on_the_later_episodes(log, learned):
    later = log[log.game > 16]
    steps = later.groupby(["game", "player"]).bid.diff().abs()
    test = learned.report["test"]
    assert (learned.report["rows"], test["rows"]) == (400, steps.count())
    assert test["last_value_error"] == pytest.approx(steps.mean())
    assert 1.5 < test["error"] < 3.2, "the noise alone has a mean size of 2.4"


def test_a_single_episode_is_scored_on_its_later_rounds():
    log = auction_log(1, 15)
    test = learn(log.sample(frac=1, random_state=0), actor="player", action="bid", round="round").report["test"]
    assert test["last_value_error"] == pytest.approx(log.groupby("player").bid.diff().abs()[log["round"] > 12].mean())


def test_with_no_rounds_each_players_later_actions_are_held_out():
    log = pd.concat([auction_log(1, 20, ["Ann"]), auction_log(1, 5, ["Bo"])])[["player", "balance", "bid"]]
    model = learn(log, actor="player", action="bid")
    assert model.report["test"]["rows"] == 4 + 1
    assert "others_last_action" not in model.to_networkx()


def test_the_test_log_changes_nothing_but_the_score():
    first, second = (learn(auction_log(4), test=auction_log(4, seed=seed), **COLUMNS) for seed in (1, 2))
    assert first.data["equation"] == second.data["equation"]
    assert first.report["test"]["rows"] == 24, "games that start again under the same numbers are new games"
    assert first.report["test"]["error"] != second.report["test"]["error"]


def test_nothing_from_a_round_or_later_reaches_its_forecasts():
    rng, rounds = np.random.default_rng(0), np.arange(120) // 2
    shocks = rng.normal(0, 10, 61).cumsum()
    log = pd.DataFrame({"game": 1, "round": rounds, "player": ["A", "B"] * 60, "x": rng.random(120)})
    log["bid"] = shocks[rounds] + rng.normal(0, 1, 120)
    model = learn(log, **COLUMNS)
    assert model.report["test"]["error"] > 4, "the other player's bid would give each shock away"
    changed = log.assign(bid=log.bid.where(rounds < 30, 999), x=log.x.where(log.index <= 60, 5))
    before, after = (model.forecast(rows.assign(game=2))[["forecast", "low", "high"]] for rows in (log, changed))
    assert before[:61].equals(after[:61])
    assert (before.forecast[62:] != after.forecast[62:]).all()


def test_intervals_hold_the_share_that_they_promise(learned):
    new = auction_log(40, 10, noise=3, seed=5)
    for coverage in (0.5, 0.8):
        found = learned.forecast(new, coverage=coverage)
        assert new.bid.between(found.low, found.high).mean() == pytest.approx(coverage, abs=0.07)


def test_a_saved_model_forecasts_rows_that_go_on_from_its_log(tmp_path, log, learned):
    learned.save(tmp_path / "model.json")
    row = {"game": 20, "round": 11, "player": "ann", "balance": 200, "thirst": 1, "weather": 20}
    found = LearnedModel.load(tmp_path / "model.json").forecast([row, row | {"game": 21, "player": "a stranger"}])
    assert found.history.tolist() == [10, 0]
    assert found.forecast.tolist() == pytest.approx([92, 92], abs=4)
    assert found.forecast[0] == learned.forecast(pd.concat([log, pd.DataFrame([row])])).forecast.iloc[-1]


def test_effects_tell_the_causes_from_the_weather(learned):
    effects = {edge[0]: data["effect"] for *edge, data in learned.to_networkx().edges(data=True)}
    assert effects["balance"] > effects["thirst"] > 0.5 > 0.05 > effects["weather"]
    assert f">{effects['balance']:.0%}<" in learned.to_svg()


def test_trees_find_a_rule_that_no_line_fits():
    log = auction_log(20, 10)
    log["bid"] = np.where((log.thirst == 1) & (log.balance > 200), 90, 20)
    assert learn(log, **COLUMNS).report["test"]["error"] < 0.5 * (log.bid - 20).mean()


def test_a_choice_is_learned_from_what_the_other_did():
    beats, rng, rows = {"rock": "Paper", "paper": "Scissors", "scissors": "Rock"}, np.random.default_rng(0), []
    for round, (last, move) in enumerate(zip(moves := rng.choice(list(beats), 81), moves[1:], strict=False)):
        rows += [[1, round, "dice", move], [1, round, "copycat", beats[last]]]
    log = pd.DataFrame(rows, columns=["game", "round", "player", "bid"])
    model = learn(log, **COLUMNS)
    found = model.forecast(log)[log.player == "copycat"][1:]
    assert (found.forecast.str.lower() == found.bid.str.lower()).mean() > 0.95
    assert model.report["kind"] == "choice"
    assert model.report["test"]["error"] < model.report["test"]["last_value_error"]
    assert model.explain(player="copycat", set={"others_last_action": "rock"}).action.lower() == "paper"


def test_a_column_that_gives_the_action_away_is_pointed_out(caplog):
    log = auction_log(4).assign(paid=lambda rows: rows.bid)
    learn(log, **COLUMNS)
    assert "--after paid" in caplog.text
    assert "paid" not in learn(log, ignore=["Paid"], **COLUMNS).to_networkx()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (auction_log(1, 3), "has 6 rows with a bid, and 8 are needed"),
        (auction_log(20).assign(bid=lambda rows: "offer " + rows.bid.astype(str)), "a choice of at most 50 options"),
    ],
)
def test_a_log_that_cannot_teach_is_refused(log, message):
    with pytest.raises(BadInput, match=message):
        learn(log, **COLUMNS)


@pytest.mark.parametrize("bid", [0, 7, "fold"])
def test_a_player_who_never_changes_is_forecast_exactly(bid):
    assert learn(auction_log(6, 5).assign(bid=bid), **COLUMNS).report["test"]["error"] == 0


def test_explain_needs_no_model(learned):
    found = learned.explain(player="bo", set={"balance": "300", "Thirst": 0})
    assert found.action == pytest.approx(120, abs=4)
    assert found.steps[-1]["source"] == "equation"
    assert found.steps[-1]["interval"][0] < found.action < found.steps[-1]["interval"][1]


def test_a_model_adds_hidden_variables_and_leaves_the_forecasts(monkeypatch):
    urgency = {"name": "urgency", "definition": "how badly it needs water", "scale": "calm to desperate"}

    def script(prompt, schema):
        if "is proposed" in prompt:
            return {"answer": "no match"}
        if "as causal chains" in prompt:
            return {"answer": [{"observations": ["thirst"], "steps": [urgency]}]}
        if found := re.search(r'thirst = (\d).*hidden variable "urgency"', prompt.rpartition("Now:")[2], re.DOTALL):
            return {"reasoning": "", "answer": ["calm", "uneasy", "desperate"][int(found[1])]}
        return None

    monkeypatch.setattr(language_model, "DEFAULT_EMBEDDER", WordEmbeddings())
    log, chat = auction_log(5), ScriptedModel(script=script)
    model = learn(log, model=chat, **COLUMNS)
    assert model.data["equation"]["advisers"] == ["next-token"]
    assert model.report["test"]["error"] < 2, "a model that guesses at random earns no weight"
    assert model.to_networkx().edges["thirst", "urgency"]["effect"] > 0.3
    assert model.report["model"]["error"] > model.report["model"]["equation_error"]
    assert model.explain().after["urgency"] in ("calm", "uneasy", "desperate")
    with pytest.raises(BadInput, match="needs a model"):
        model.explain(set={"urgency": "none at all"})
    assert "source" not in model.explain(chat, set={"urgency": "wild"}, embedder=WordEmbeddings()).steps[-1]


def test_a_runs_own_moves_give_an_agent_its_starting_memory(tmp_path):
    rivals = ["monotrend-fix", "level0-fix"]
    som_agents.play("guess-average:seats=3,rounds=6", "level0-var", rivals, games=5, out=tmp_path)
    model = learn(tmp_path / "moves.csv", actor="seat", action="action", episode="match", round="round")
    model.save(path := tmp_path / "model.json")
    assert "last_target" in model.to_networkx()
    game = GuessAverage(seats=3, rounds=6)
    for number in (40, 35):
        game.step({"P1": 42, "P2": number, "P3": 40})
    for options, memory in [({"load": path}, {}), ({}, model.to_memory()), ({"load": path, "frozen": True}, {})]:
        agent = som(ScriptedModel(), embedder=WordEmbeddings(), variant="static", **options)
        result = agent.invoke({"view": game.view("P1"), "memory": memory})
        assert result["decision"]["predictions"] == pytest.approx({"P2": 30, "P3": 40}, abs=1)
        assert result["decision"]["trace"]["inference"]["P2"][-1]["source"] == "equation"
        assert LearnedModel.from_memory(result["memory"]).data["equation"] == model.data["equation"]


def test_a_game_must_share_something_with_the_log(learned, caplog):
    agent = som(ScriptedModel(), load=learned, embedder=WordEmbeddings())
    with pytest.raises(BadInput, match="needs other columns"):
        agent.invoke({"view": GuessAverage().view("P1")})
    assert agent.invoke({"view": SurvivalAuction().view("P1")})["decision"]["predictions"]["P2"] == pytest.approx(
        52, abs=8
    )


def test_a_learned_file_of_format_1_still_forecasts():
    row = {"game": 9, "round": 1, "player": "Ann", "balance": 250, "thirst": 2, "weather": 20}
    assert LearnedModel.load(SAMPLE).forecast([row]).forecast[0] == pytest.approx(124, abs=8)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("members", 0, "offset"), float("nan"), "equation.members.0.offset"),
        (("members", 0, "terms", "luck"), [0, 1], "luck"),
        (("members", 0, "trees"), [["balance", -1, [2]]], "do not fit"),
        (("record", "pooled"), [1.0], "do not fit"),
        (("capped_by",), ["luck"], "luck"),
    ],
)
def test_a_damaged_equation_is_refused_with_the_cause(learned, place, value, cause):
    data = deepcopy(learned.data)
    part = data["equation"]
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    with pytest.raises(BadInput, match=f"damaged.*{cause}"):
        LearnedModel(data)


def test_the_commands_work_from_a_log_to_its_forecasts(tmp_path, monkeypatch):
    monkeypatch.setenv("SOM_MODEL", "local:/no/such/model")
    log, out, run = str(tmp_path / "log.csv"), str(tmp_path / "model.json"), CliRunner().invoke
    auction_log(4, players=("=Ann", "Bo")).to_csv(log, index=False)
    assert run(app, ["learn", log, *FLAGS, "--out", log]).exit_code == 2
    assert "same as last time" in run(app, ["learn", log, *FLAGS]).stdout
    report = json.loads(run(app, ["learn", log, *FLAGS, "--out", out, "--json"]).stdout)
    assert report["rows"] == 32 and report["test"]["error"] < report["test"]["last_value_error"]
    assert "fitted equation" in run(app, ["explain", out, "--player", "Bo", "--set", "thirst=2"]).stdout
    header, first, *rest = run(app, ["forecast", out, log]).stdout.splitlines()
    assert (header, len(rest)) == ("row,game,round,player,bid,forecast,low,high,history", 31)
    assert first.startswith("2,1,1,'=Ann,")
