"""Runs on a real Ray cluster of two nodes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import psutil
import pytest
from ray.cluster_utils import Cluster

from som_agents import BadInput, RunIncomplete, SomError, backtest, run
from som_agents.arena.cluster.pool import privately
from som_agents.games import GuessAverage
from tests.support.models import TINY_MODEL
from tests.support.server import late_and_billed

pytestmark = pytest.mark.usefixtures("no_charts")
slow = pytest.mark.slow

SMALL = {"game": "guess-average:rounds=4,seats=3", "agents": ["k-level", "reflexion"], "opponents": ["direct"]}
OWN_METHOD = """
from random import Random
from own_constants import SALT

def stubborn():
    return lambda view, seed: view.legal.sample(Random(SALT + view.round))
"""


@pytest.fixture(scope="module")
def cluster():
    node = {"num_cpus": 1, "object_store_memory": 80_000_000}
    with privately():
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


@pytest.fixture
def experiment(server):
    return SMALL | {"games": 3, "model": "openai:gpt-4o", "base_url": server.url}


def csv_of(results):
    return (results.folder / "moves.csv").read_text()


def workers():
    """This test's own actors."""
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            found += [child] * "".join(child.cmdline()).startswith("ray::MatchWorker")
        except psutil.Error:
            continue
    return found


@slow
def test_two_nodes_give_the_moves_of_one_process_also_when_a_worker_is_killed(
    cluster, experiment, server, tmp_path, caplog
):
    experiment |= {"warmup": 1, "concurrency": 4}
    alone = run(experiment)
    server.requests.clear()
    server.latency, server.most_in_flight = 0.03, 0
    seen, nodes = [], set()

    def kill_one(moves):
        seen.append((moves[0].match, moves[0].event))
        if len(seen) == 6:
            nodes.update(worker.ppid() for worker in workers())
            assert not [file for worker in workers() for file in worker.open_files() if str(tmp_path) in file.path]
            workers()[0].kill()

    spread = run(experiment, ray=cluster.address, out=tmp_path, on_moves=kill_one)
    assert csv_of(spread) == csv_of(alone)
    assert len(nodes) == 2 and "A Ray worker died" in caplog.text
    assert len(seen) == len(set(seen))
    assert spread.usage["calls"] == alone.usage["calls"] >= len(server.requests) - 4
    assert server.most_in_flight == 4


@slow
def test_the_budget_holds_across_workers_and_the_run_resumes_anywhere(cluster, experiment, server, tmp_path):
    whole = run(experiment)
    budget = whole.usage["cost"] / 3
    server.requests.clear()
    with pytest.raises(RunIncomplete, match="budget") as stopped:
        run(experiment, ray=cluster.address, out=tmp_path, budget=budget)
    assert 0.8 * budget < stopped.value.results.usage["cost"] <= 1.05 * budget
    with pytest.raises(RunIncomplete, match="budget"):
        run(experiment, out=tmp_path, budget=2 * budget)
    assert csv_of(run(experiment, ray=cluster.address, out=tmp_path)) == csv_of(whole)
    assert len(server.requests) == whole.usage["calls"]


@slow
def test_workers_get_the_key_share_the_rate_limit_and_report_retries(cluster, server, monkeypatch, caplog):
    monkeypatch.setenv("DRIVERS_KEY", "only-on-the-driver")
    model = {"model": "m", "base_url": server.url, "api_key_env": "DRIVERS_KEY", "requests_per_minute": 600}
    arrivals = []
    server.fault = lambda body: arrivals.append(time.monotonic()) or ("503" if len(arrivals) == 1 else None)
    run(SMALL, agents=["direct"], games=2, models={"m": model}, model="m", ray=cluster.address)
    assert server.keys == {"Bearer only-on-the-driver"}
    assert arrivals[-1] - arrivals[0] > 0.1 * (len(arrivals) - 6)
    assert "Retrying" in caplog.text


@slow
def test_a_backtest_scores_the_same_on_ray(cluster, server):
    log = [{"who": who, "day": day, "bid": day * n} for day in range(1, 5) for n, who in enumerate("AB", 1)]
    how = {"actor": "who", "action": "bid", "round": "day", "model": "openai:gpt-4o", "base_url": server.url}
    here, there = (backtest(log, "k-level:label=K", ray=ray, **how) for ray in (False, cluster.address))
    assert here.cells == there.cells and there.usage["calls"] == 6


@slow
def test_a_bad_key_stops_the_run(cluster, experiment, server):
    server.fault = lambda body: (401, "Incorrect API key")
    with pytest.raises(RunIncomplete, match="Check the API key"):
        run(experiment, ray=cluster.address)


@slow
def test_a_match_that_fails_on_the_driver_spends_no_more(cluster, experiment, server):
    def refuse_game_1(moves):
        if moves[0].match.endswith(".1"):
            raise ValueError("not this one")

    with pytest.raises(RunIncomplete, match=r"1 of 2 matches failed\. ValueError: not this one"):
        run(experiment, agents=["direct"], games=2, ray=cluster.address, on_moves=refuse_game_1)
    assert len(server.requests) == 3 * (4 + 1)


@slow
def test_a_players_error_on_a_worker_keeps_its_name_and_its_place(cluster, experiment, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_fault.py").write_text("def gives_up():\n    return lambda view, seed: 1 // (2 - view.round)")
    with pytest.raises(RunIncomplete, match=r"ZeroDivisionError: .* as P1, in round 2"):
        run(experiment, agents=["python:class=own_fault.gives_up"], games=1, ray=cluster.address)


@slow
def test_workers_need_none_of_the_drivers_files(cluster, experiment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    files = {
        "own_method.py": OWN_METHOD,
        "own_constants.py": "SALT = 7",
        "words.csv": "lake,pond\ncat,lynx",
        "prompts.toml": 'system = "Be brief. {rules}"',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    experiment |= {
        "game": ["guess-average:rounds=2", f"undercover:words={tmp_path / 'words.csv'}"],
        "agents": ["direct:prompts=prompts.toml"],
        "opponents": ["python:class=own_method.stubborn"],
        "concurrency": 1,
    }
    alone = run(experiment)

    def delete_files_and_worker(moves):
        if (tmp_path / "words.csv").exists():
            for name in files:
                (tmp_path / name).unlink()
            workers()[0].kill()

    assert csv_of(run(experiment, ray=cluster.address, on_moves=delete_files_and_worker)) == csv_of(alone)


@slow
def test_a_worker_loads_a_local_model(cluster):
    experiment = {"game": "guess-average:rounds=2,seats=2", "agents": ["direct"], "opponents": ["direct"], "games": 1}
    experiment["model"] = TINY_MODEL
    assert csv_of(run(experiment, ray=cluster.address)) == csv_of(run(experiment))


UNDER_UV_RUN = """
import ray._private.runtime_env.uv_runtime_env_hook as uv
uv._get_uv_run_cmdline = lambda: ["uv", "run", "som-agents"]
uv.hook = lambda _: exit("Ray was about to upload the working folder.")
from som_agents.cli import main
main()
"""


@slow
def test_a_bare_flag_starts_a_cluster_of_its_own_and_uploads_no_folder(server, tmp_path):
    command = [sys.executable, "-c", UNDER_UV_RUN, "run", "--ray", "k-level-table-7", "--json", "--out", tmp_path]
    command += ["--games", "1", "--rounds", "1", "--agent", "direct", "--base-url", server.url, "--concurrency", "1"]
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=clean).stdout
    assert json.loads(printed)["usage"]["calls"] == len(server.requests) == 6


@slow
def test_requests_that_time_out_on_workers_are_paid_from_the_budget(cluster, server):
    model, bill = late_and_billed(server)
    model["models"]["m"]["timeout"] = 3  # Or a busy worker gives up before its request has arrived.
    with pytest.raises(RunIncomplete, match="budget") as stopped:
        run(SMALL, **model, budget=0.02, ray=cluster.address)
    assert 0.005 < bill() <= 0.02 and stopped.value.results.usage["estimated_cost"] > 0.005


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agents": ["human"]}, "human cannot play on Ray"),
        ({"game": GuessAverage()}, "GuessAverage object"),
        ({"agents": ["python:class=__main__.stubborn"]}, "into a module"),
        ({"ray": "no address"}, "HOST:PORT"),
    ],
)
def test_what_cannot_run_on_ray_is_refused_before_a_folder_is_made(
    experiment, tmp_path, monkeypatch, settings, message
):
    monkeypatch.setattr("__main__.stubborn", lambda: lambda view, seed: 1, raising=False)
    with pytest.raises(BadInput, match=message):
        run(experiment, out=tmp_path / "run", **{"ray": True} | settings)
    assert not (tmp_path / "run").exists()


def test_a_dead_address_fails_at_once(experiment):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SomError, match="Is its head node up"):
            run(experiment, ray=f"127.0.0.1:{unused.getsockname()[1]}")


def test_a_missing_extra_names_the_install_command(experiment, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(BadInput, match=r"som-agents\[ray\]"):
        run(experiment, ray=True)
