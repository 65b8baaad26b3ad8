import csv
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from som_agents import Results
from som_agents.cli.commands import app
from tests.support.data import DATA
from tests.support.models import TINY_MODEL

slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("no_charts")

COMMAND = [sys.executable, "-m", "som_agents"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(line, *more):
    return CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)


def test_play_shows_each_prediction_beside_the_real_move(server, tmp_path):
    server.script = lambda body: "Answer: 33"
    result = cli("play guess-average:rounds=2 --agent k-level --vs level0-fix --base-url", server.url)
    assert result.exit_code == 0
    assert result.stdout.count("40   predicted 33") == 8
    with next(tmp_path.glob("runs/*/moves.csv")).open(newline="") as file:
        first = next(csv.DictReader(file))
    assert [first[key] for key in ("round", "seat", "agent", "action", "fallback")] == ["1", "0", "k-level", "33", "0"]


def test_json_is_all_that_is_printed(server):
    result = cli("play guess-average:rounds=2 --agent k-level:k=3 --vs direct --games 2 --json --base-url", server.url)
    printed = json.loads(result.stdout)
    (cell,) = printed["cells"]
    assert (cell["agent"], cell["opponent"], cell["games"]) == ("k-level:k=3", "direct", 2)
    assert (
        cell["metrics"]["win_rate"]["low"] <= cell["metrics"]["win_rate"]["mean"] <= cell["metrics"]["win_rate"]["high"]
    )
    assert [printed["usage"][key] for key in ("calls", "replayed", "fallbacks")] == [56, 0, 0]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("play guess-avg --agent random --vs random", 2, "Did you mean 'guess-average'"),
        ("play guess-average --agent direct --vs random --model openai:gpt-4o", 2, "Set OPENAI_API_KEY"),
        ("play guess-average --agent direct --vs random --base-url /v1", 2, "must look like"),
        pytest.param("play matrix --agent direct --vs random --model local:./nowhere", 1, "./nowhere", marks=slow),
        ("play survival-auction --agent random --vs lastbids-fix", 2, "last target"),
        ("play guess-average --agent random --vs random --games 0", 2, "games"),
        ("run k-level-tabel-1", 2, "Did you mean 'k-level-table-1'"),
        ("run missing.toml", 2, "Cannot read missing.toml"),
        ("explain missing.json", 2, "Cannot read missing.json"),
    ],
)
def test_bad_input_gets_a_short_message(line, status, message, server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)  # Should a check fail, the request still stays here.
    result = cli(line)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in " ".join(result.stderr.split())


def test_the_working_folder_is_not_taken_for_a_password(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))
    assert f"Cannot read {tmp_path / 'missing.toml'}" in cli("run", tmp_path / "missing.toml").stderr
    (tmp_path / "p.toml").write_text('move = "A {default}"')
    agent = f"direct:prompts='{tmp_path / 'p.toml'}'"
    cli("play guess-average:rounds=1 --vs random --out first --base-url", server.url, "--agent", agent)
    assert cli("run first/repeat.toml").exit_code == 0


def test_learn_sends_the_key_that_is_named_for_its_server(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY", "a key for this server")
    (log := tmp_path / "log.csv").write_text("who,bid\n" + "".join(f"Ann,{n % 4}\n" for n in range(9)))
    monkeypatch.setattr("som_agents.logs.language_model.with_hidden_variables", lambda _, learned: learned)
    result = cli("learn --actor who --action bid --model m --api-key-env GATEWAY --base-url", server.url, log)
    assert result.exit_code == 0 and server.keys == {"Bearer a key for this server"}


def test_noise_is_marked_in_the_terminal_and_a_share_missed_stays_a_share():
    printed = cli("play matrix:noise=0.3,rounds=12 --agent strategist:llm=false --vs random --games 2 --out run").stdout
    assert "noise changed it from" in printed
    errors = Results("run").cells[0]["prediction_error_by_round"].values()
    assert max(each["high"] for each in errors) == 1


def test_list_and_a_dry_run():
    assert all(name in cli("list").stdout for name in ("survival-auction", "k-level", "respond=model", "som-table-1"))
    printed = cli("run k-level-table-6 --games 1 --dry-run --show-prompts --rounds 1 --model openai:gpt-4o").stdout
    assert "What is your bid?" in printed and "cost $" in printed


@slow
def test_the_demo_finds_the_secret_rule_and_its_one_cause(server):
    printed = cli("demo --out shown --base-url", server.url).stdout
    assert "The rule found:  80 if stock <= 3 else 45" in printed and "The graph is now: stock → price" in printed
    assert (
        "Predicted action with stock = 1" in cli("explain shown/rival.json --set stock=1 --base-url", server.url).stdout
    )


def test_explain_sets_a_node(server):
    server.script = lambda body: '{"reasoning": "thirst", "answer": 3}'
    result = cli("explain --set health=2 --base-url", server.url, DATA / "opponent-model-v1.json")
    assert "Predicted action with health = 2: 3" in result.stdout


def test_a_reply_stays_text_in_the_terminal_and_the_csv(server, tmp_path):
    reply = json.dumps({"reasoning": "\x1b[2J[blink]x", "answer": "=1+1 [/b]\x1b]0;x\x07"})
    server.script = lambda body: reply if "What is your clue" in body["messages"][-1]["content"] else None
    result = cli("play undercover --agent cot --vs random --out run --base-url", server.url)
    assert "\x1b" not in result.stdout and "[blink]x" in result.stdout and "=1+1 [/b]" in result.stdout
    assert ",'=1+1" in (tmp_path / "run" / "moves.csv").read_text(encoding="utf-8")


@slow
def test_a_real_model_plays_with_no_fallback():
    result = cli(
        "play survival-auction:rounds=1,seats=3 --agent k-level:reasoning_chars=30 --vs direct --json --model",
        TINY_MODEL,
    )
    usage = json.loads(result.stdout)["usage"]
    assert (usage["calls"], usage["fallbacks"], usage["cost"]) == (5, 0, 0)


@slow
def test_help_and_a_run_against_an_api_import_nothing_heavy(server):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    assert not imported("--help") & {"langgraph", "pydantic", "numpy"}
    playing = imported("play", "guess-average:rounds=1", "--agent", "k-level", "--vs", "cot", "--base-url", server.url)
    assert "langgraph" in playing and not playing & {"torch", "transformers", "pandas", "sklearn"}
    # Nor what only another method or a chart needs.
    assert not playing & {"networkx", "matplotlib", "scipy"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("kills", [2, 20])
@slow
def test_a_killed_run_resumes_to_the_same_moves_and_repeats_only_calls_in_flight(server, tmp_path, kills):
    line = f"play guess-average --agent k-level --vs reflexion --games {kills // 2} --concurrency 4"
    line += f" --base-url {server.url}"
    cli(f"{line} --out unbroken")
    needed, rng = len(server.requests), random.Random(0)
    server.requests.clear()
    server.latency = 0.02
    for stop in [signal.SIGINT, *[signal.SIGKILL] * kills]:
        before, moment = len(server.requests), len(server.requests) + rng.randint(1, needed // (kills + 2))
        with subprocess.Popen(
            [*COMMAND, *line.split(), "--out", "broken"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            while len(server.requests) < moment and process.poll() is None:
                time.sleep(rng.uniform(0, 0.02))
            process.send_signal(stop)
            errors = process.stderr.read().decode()
        assert len(server.requests) > before and "Traceback" not in errors
        assert process.returncode == (1 if stop == signal.SIGINT else -stop)
    assert cli(f"{line} --out broken").exit_code == 0
    assert (tmp_path / "broken/moves.csv").read_bytes() == (tmp_path / "unbroken/moves.csv").read_bytes()
    assert needed <= len(server.requests) <= needed + 4 * (kills + 1)
