"""Faults of a provider, over real HTTP."""

import socket

import pytest

from som_agents import BadInput, RunIncomplete, chat_model, play, run
from som_agents.games import GuessAverage
from som_agents.graphs import direct
from tests.support.server import FAULTS, FakeServer, failing

pytestmark = pytest.mark.usefixtures("quick_retries", "no_report")

SHORT = "guess-average:rounds=2,seats=3"


def on(server, **settings):
    return {"model": "m", "models": {"m": {"model": "fake", "base_url": server.url, **settings}}}


def csv_of(results):
    return (results.folder / "moves.csv").read_text()


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_waited_out(fault, server, caplog):
    clean = play(SHORT, "direct", "random", **on(server))
    faults = [fault, fault]
    server.fault = lambda body: faults.pop() if faults else None
    troubled = play(SHORT, "direct", "random", **on(server, timeout=2))
    assert csv_of(troubled) == csv_of(clean)
    # A reply that is cut off is paid for, so it counts as a call.
    counts = (4, 0, 0) if fault == "cut-off" else (2, 2, 0)
    assert (troubled.usage["calls"], troubled.usage["retries"], troubled.usage["fallbacks"]) == counts
    assert ("Retrying in" in caplog.text) == (fault != "cut-off")


def seven_by_seven(folder, timeout, **size):
    with FakeServer() as good, FakeServer(fault=failing(0.2)) as bad:
        clean = run("k-level-table-1", out=folder / "clean", concurrency=32, **size, **on(good))
        troubled = run("k-level-table-1", out=folder / "troubled", concurrency=96, **size, **on(bad, timeout=timeout))
    assert csv_of(troubled) == csv_of(clean)
    assert (len(troubled.cells), troubled.usage["fallbacks"]) == (49, 0)
    assert troubled.usage["retries"] > clean.usage["calls"] / 7


@pytest.mark.slow
def test_the_papers_table_in_small_survives_a_failing_server(tmp_path):
    seven_by_seven(tmp_path, timeout=5, games=1, game="guess-average:seats=2,rounds=2")


@pytest.mark.slow
def test_the_papers_table_in_full_survives_a_failing_server(tmp_path):
    seven_by_seven(tmp_path, timeout=20)


def test_retry_after_is_honoured(server, caplog):
    refusals = [(429, "Slow down", ("Retry-After", "1"))]
    server.fault = lambda body: refusals.pop() if refusals else None
    play(SHORT, "direct", "random", **on(server))
    assert "Retrying in 1.0 s" in caplog.text


@pytest.mark.parametrize(
    "setting", ["temperature", "top_p", "seed", "response_format", "max_tokens", "max_completion_tokens"]
)
def test_a_rejected_setting_is_dropped_with_one_notice(setting, server, caplog):
    server.fault = lambda body: (400, f"Unsupported parameter: '{setting}'") if setting in body else None
    results = play(SHORT, "direct", "direct", **on(server))
    assert caplog.text.count(f"rejects {setting}") == 1
    assert {"temperature", "top_p", "seed", "max_tokens"} - set(server.requests[-1]) <= {setting}
    assert (results.usage["calls"], results.usage["fallbacks"]) == (6, 0)


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((401, "Incorrect API key provided: hunter2-hunter2"), "Check the API key"),
        ((429, "You exceeded your current quota (insufficient_quota)"), "quota is spent"),
        ((404, "No such model"), "Check the model's name"),
    ],
)
def test_a_bad_key_or_a_spent_quota_stops_the_run_at_once(refusal, advice, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter2-hunter2")
    server.fault = lambda body: refusal
    with pytest.raises(RunIncomplete, match=advice) as stop:
        play(SHORT, "direct", "direct", games=50, concurrency=2, **on(server, api_key_env="MY_KEY"))
    assert len(server.requests) <= 2 and server.keys == {"Bearer hunter2-hunter2"}
    stored = b"".join(path.read_bytes() for path in stop.value.results.folder.iterdir())
    assert "hunter2" not in str(stop.value) and b"hunter2" not in stored


def test_an_outage_is_no_fallback_and_loses_only_its_own_match(server, tmp_path):
    server.fault = lambda body: "500" if "game expert" in body["messages"][-1]["content"] else None
    experiment = {"game": SHORT, "agents": ["direct", "persona"], "opponents": ["random"], "games": 1}
    with pytest.raises(RunIncomplete, match="1 of 2 matches failed") as stop:
        run(experiment, out=tmp_path, **on(server))
    assert [cell["games"] for cell in stop.value.results.cells] == [1, 0]
    assert stop.value.results.usage["fallbacks"] == 0
    server.fault = None
    assert run(experiment, out=tmp_path, **on(server)).usage["calls"] == 2


def test_a_lasting_outage_stops_the_run(server):
    server.fault = lambda body: "503"
    with pytest.raises(RunIncomplete, match="failed 10 times in a row"):
        play(SHORT, "direct", "random", games=100, concurrency=1, **on(server))
    assert len(server.requests) == 30


def test_a_server_that_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(RunIncomplete, match=f"Cannot reach fake at {url}"):
            play(SHORT, "direct", "random", model="fake", base_url=url)


def test_a_prompt_that_is_too_long(server):
    server.fault = lambda body: (400, "request (900 tokens) exceeds the available context size (512 tokens)")
    with pytest.raises(RunIncomplete, match=r"too long.*history_tokens"):
        play(SHORT, "direct", "random", **on(server))
    assert len(server.requests) == 1


def test_unusable_replies_become_flagged_legal_moves(server):
    server.script = lambda body: "What an interesting game."
    results = play(SHORT, "direct", "random", **on(server))
    assert list(results.moves().query("seat == 0")["fallback"]) == [True, True]
    assert results.cells[0]["fallback_share"] == {"agent": 1, "opponents": 0}
    assert "could explain the result" in str(results)


def test_each_model_has_its_own_server_and_key(monkeypatch):
    monkeypatch.setenv("KEY_A", "aaa")
    with FakeServer() as a, FakeServer() as b:
        models = {
            "a": {"model": "x", "base_url": a.url, "api_key_env": "KEY_A"},
            "b": {"model": "y", "base_url": b.url},
        }
        results = play(SHORT, "direct", "direct:model=b", model=["a", "b"], models=models)
    assert [cell["model"] for cell in results.cells] == ["a", "b"]
    assert (len(a.requests), a.keys, len(b.requests), b.keys) == (2, {"Bearer aaa"}, 10, {"Bearer unused"})
    assert results.comparisons[0]["agent"] == "direct on a"


def test_a_rate_limit_becomes_the_models_limiter(server):
    model = chat_model("fake", base_url=server.url, requests_per_minute=600)
    assert model.rate_limiter.requests_per_second == 10
    assert direct(model).invoke({"view": GuessAverage().view("P1")})["decision"]["action"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("openai:gpt-4o", "Set OPENAI_API_KEY"),
        ("opnai:gpt-4o", "Did you mean 'openai'"),
        ("org/model", "local:org/model"),
    ],
)
def test_a_model_that_cannot_be_made(model, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        play(SHORT, "direct", "random", model=model, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
