"""What a stored run says of itself: names, seats, causes, how to repeat it, and never a secret."""

import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import tomllib

import pytest
from typer.testing import CliRunner

from som_agents import BadInput, Results, RunIncomplete, chat_model, estimate, play, run
from som_agents.cli.commands import app
from som_agents.core.secrets import redact
from som_agents.core.text_files import replacing
from som_agents.graphs import k_level
from som_agents.results.store import Store
from tests.support.data import DATA
from tests.support.models import ScriptedModel

GAME = "guess-average:rounds=2,seats=2"


def test_labels_name_agents_opponents_and_models_everywhere(server, no_report):
    graphs = [{"player": k_level(ScriptedModel(), k=k), "label": f"K={k}"} for k in (1, 2)]
    results = run(
        game=GAME,
        agents=['direct:label="Direct, plain"', *graphs],
        opponents="level0-fix:label=Naive,start=50",
        model=["a,label=Small", "big"],
        models={"big": {"model": "b", "label": "Large"}},
        base_url=server.url,
        games=1,
    )
    names = [("Direct, plain", "Small"), ("K=1", None), ("K=2", None), ("Direct, plain", "Large")]
    assert [(cell["agent"], cell["model"]) for cell in results.cells] == names
    shown = str(results) + (results.folder / "moves.csv").read_text() + results.table().to_csv()
    assert all(
        " on " in found["agent"] + found["other"] for found in results.comparisons if "Direct" in found["verdict"]
    )
    assert "Direct, plain on Large" in shown and "Naive" in shown and "label=" not in shown and "start=50" not in shown


def test_a_label_keeps_the_papers_figure(no_report):
    paper = {"source": "A paper", "game": "guess-average", "metric": "win_rate", "values": {"random": {"all-in": 0.5}}}
    assert play(GAME, "random:label=R", "all-in:label=A", paper=[paper]).cells[0]["paper"]["win_rate"]["value"] == 0.5


def test_two_model_objects_of_one_name_are_two_rows(server, no_report):
    models = [chat_model("same", base_url=server.url, temperature=t) for t in (0, 1)]
    cells = play(GAME, "direct", "random", model=models).cells
    assert [cell["model"] for cell in cells] == ["same", "same #2"]
    assert sorted(body["temperature"] for body in server.requests) == [0, 0, 1, 1]


def test_every_seat_has_its_roles_predictions_and_fallbacks(no_report):
    spies = play("undercover", "random", "random", games=6)
    assert sum(seat["roles"].get("undercover", 0) for seat in spies.cells[0]["seats"]) == 6
    assert (spies.seats().query("role == 'undercover'")["undercover_win_rate"].notna()).all()
    mute = k_level(ScriptedModel(script=lambda *_: "No."), k=1)
    results = play("guess-average:rounds=2,seats=3", "level0-fix", ["strategist:llm=false", mute])
    _, predictor, failing = results.cells[0]["seats"]
    assert "prediction_error" in predictor["metrics"] and (predictor["fallbacks"], failing["fallbacks"]) == (0, 2)
    assert [(found["round"], found["player"]) for found in results.matches()[0]["fallbacks"]] == [(1, "P3"), (2, "P3")]


def test_a_failed_game_says_where_and_its_fallbacks_are_counted_once(no_report):
    def gives_up(view, seed):
        return 1 // (3 - view.round) or 1

    with pytest.raises(RunIncomplete, match=r"ZeroDivisionError.*gives_up as P2, in round 3") as stop:
        play("guess-average:seats=2", "direct", gives_up, model=ScriptedModel(script=lambda *_: "No."))
    (cell,) = stop.value.results.cells
    assert (
        cell["seats"][0]["fallbacks"]
        == cell["usage"]["fallbacks"]
        == len(stop.value.results.matches()[0]["fallbacks"])
        == 2
    )


def test_a_run_its_cells_and_its_games_say_why_they_stopped(server, tmp_path, no_report):
    how = {"model": "openai:gpt-4o", "base_url": server.url, "out": tmp_path}
    with pytest.raises(RunIncomplete):
        play(GAME, "direct", "random", budget=1e-6, **how)
    stopped = Results(tmp_path)
    assert stopped.status == stopped.cells[0]["status"] == stopped.matches()[0]["status"]
    assert stopped.status["state"] == "stopped" and "budget" in stopped.status["cause"] and "budget" in str(stopped)
    assert "has finished 0 of 1 game." in str(stopped)
    with Store.open(tmp_path, write=True) as store:
        store.save_meta(status={"state": "running", "cause": None})
    assert "killed" in Results(tmp_path).status["cause"]
    states = set()
    finished = play(GAME, "direct", "random", on_moves=lambda _: states.add(Results(tmp_path).status["state"]), **how)
    assert (states, finished.status) == ({"running"}, {"state": "finished", "cause": None})


def test_the_stored_command_repeats_the_run(server, tmp_path, no_report):
    table = {"model": "openai:gpt-4o", "temperature": None, "options": {"extra_body": {"top_k": 5}}}
    players = {"agents": ['cot:label="Chain, é"', "random"], "opponents": [["level0-var"]]}
    first = run(game=GAME, **players, models={"m": table}, model="m", base_url=server.url, games=2, seed=5)
    CliRunner().invoke(app, [*shlex.split(first.repeat["command"])[1:], "--out", str(tmp_path)])
    assert Results(tmp_path).cells == first.cells
    assert play(GAME, lambda view, seed: 1, "random").repeat["command"] is None


def test_no_secret_is_stored_or_shown(server, tmp_path):
    secrets = ["hunter2-header", "Q1w2e3r4-query", "B0dy-s3cret", "pr0xy-pass", "in-a-spec-99", "T0kenInAPath12345"]
    options = {
        "model_kwargs": {"extra_headers": {"X-Team": secrets[0]}},
        "default_query": {"code": secrets[1]},
        "extra_body": {"anything": [{"at_all": secrets[2]}], "via": f"http://me:{secrets[3]}@127.0.0.1:1"},
    }
    models = {"m": {"model": "openai:gpt-4o", "options": options}}
    models["spare"] = {"model": "x", "base_url": f"{server.url}/{secrets[5]}"}
    agents = ["direct", f"python:class={__name__}.with_a_key,api_key={secrets[4]}"]
    with pytest.raises(RunIncomplete) as stop:
        run(
            game=GAME,
            agents=agents,
            opponents="random",
            model="m",
            models=models,
            base_url=server.url,
            out=tmp_path,
            games=1,
        )
    assert server.requests[0]["anything"] == [{"at_all": secrets[2]}]
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir()).decode(errors="ignore")
    everything = stored + str(stop.value) + str(stop.value.results) + str(stop.value.results.to_dict())
    assert [secret for secret in secrets if secret in everything] == []
    assert "Put back" in stop.value.results.repeat["note"] and tomllib.loads(stop.value.results.repeat["toml"])


def with_a_key(*, api_key):
    def move(view, seed):
        if view.round == 2:
            raise RuntimeError(f"{api_key} was refused")
        return 1

    return move


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_of_each_format_opens_from_a_folder_that_cannot_be_written(tmp_path, monkeypatch, version):
    shutil.copy(DATA / f"run-v{version}.db", tmp_path / "run.db")
    expected, connect = Results(tmp_path).cells, sqlite3.connect

    class WithoutSharedMemory(sqlite3.Connection):
        """As SQLite is there. Permissions alone would not stop the root user."""

        def execute(self, *_):
            raise sqlite3.OperationalError("attempt to write a readonly database")

    def refuse_shared_memory(path, **how):
        has_log = path == tmp_path / "run.db" and path.read_bytes()[18] == 2
        return connect(path, factory=WithoutSharedMemory if has_log else sqlite3.Connection, **how)

    monkeypatch.setattr(sqlite3, "connect", refuse_shared_memory)
    monkeypatch.setattr(os, "access", lambda path, mode, **_: (path, mode) != (tmp_path, os.W_OK))
    assert Results(tmp_path).cells == expected and expected[0]["games"]
    reported = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert (reported.exit_code, [file.name for file in tmp_path.iterdir()]) == (0, ["run.db"])
    assert "is read-only" in reported.stderr


def test_a_finished_run_needs_no_write_ahead_log(tmp_path, no_report):
    play(GAME, "random", "random", out=tmp_path)
    assert (tmp_path / "run.db").read_bytes()[18:20] == b"\1\1"


def test_opening_results_loads_no_langgraph(tmp_path):
    shutil.copy(DATA / "run-v1.db", tmp_path / "run.db")
    program = "import sys, som_agents as s; r = s.Results(sys.argv[1]); str(r), r.matches(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert "som_agents.results.tables" in loaded
    assert not [name for name in loaded if name.startswith(("langgraph", "langchain"))]


def test_a_dry_run_warns_of_a_design_that_cannot_support_a_difference():
    design = {"game": GAME, "agents": ["random", "all-in"], "opponents": "random"}
    assert "With 5 games" in estimate(design, games=5)["warnings"][0] and not estimate(design, games=6)["warnings"]
    assert "With 1 chain," in estimate(design, games=50, memory="carry")["warnings"][0]


@pytest.mark.parametrize(
    "text",
    ["a = " + "{b = " * 30 + "1" + "}" * 30, "a." * 2000 + "a = 1"],
    ids=len,
)
def test_deep_nesting_is_refused(tmp_path, text):
    (tmp_path / "deep.toml").write_text(text)
    with pytest.raises(BadInput, match="limit of 20 levels"):
        run(tmp_path / "deep.toml")


def test_a_game_that_could_never_end_in_time_is_refused():
    with pytest.raises(BadInput, match="allows 50,000 clues"):
        play("undercover:rounds=10000,votes=10000", "random", "random")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
@pytest.mark.slow
def test_a_full_disk_is_one_line_and_a_killed_writer_leaves_nothing(tmp_path):
    program = "from som_agents.cli.console import *\nwith reporting_errors(): print_json({})"
    program = f"import typer\ndef main():\n exec({program!r}, {{}})\ntyper.run(main)"
    with open("/dev/full", "w") as full:  # noqa: PTH123
        ended = subprocess.run([sys.executable, "-c", program], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (1, "Error: Cannot write the output: No space left on device.\n")
    program = "import os, sys; from som_agents.core.text_files import replacing\n"
    program += "with replacing(sys.argv[1]) as file: file.write('half'); os.kill(os.getpid(), 9)"
    with replacing(tmp_path / "moves.csv") as file:
        file.write("whole")
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "moves.csv"]).returncode == -signal.SIGKILL
    (tmp_path / "run").mkdir()
    (draft,) = tmp_path.glob(".*.tmp")
    draft.rename(tmp_path / "run" / draft.name)
    play(GAME, "random", "random", out=tmp_path / "run")
    assert not list(tmp_path.glob("run/.*.tmp")) and (tmp_path / "moves.csv").read_text() == "whole"


def test_ctrl_c_in_report_is_one_line(tmp_path, monkeypatch):
    shutil.copy(DATA / "run-v2.db", tmp_path / "run.db")

    def interrupted_import(*_):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as error:
            raise ImportError("initialization failed") from error

    monkeypatch.setattr("som_agents.results.exports._field", interrupted_import)
    ended = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert (ended.exit_code, ended.stderr, len(list(tmp_path.iterdir()))) == (1, "Stopped.\n", 1)


@pytest.mark.parametrize("name", ["passphrase", "Passcode", "pw", "db_pw", "pass", "pin"])
def test_a_password_that_is_a_plain_word_or_a_number_is_not_stored(name):
    assert redact({"body": {name: "hunter", "effort": "high"}, name: 4711}) == {"body": {"effort": "high"}}
