"""The real `langgraph dev`, through its SDK."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from som_agents.catalog import METHODS
from som_agents.games import GuessAverage
from tests.support.games import play_out
from tests.support.models import TINY_MODEL
from tests.support.server import FakeServer

pytestmark = pytest.mark.slow

CONFIG = Path(__file__).parents[2] / "langgraph.json"
QUIET = {"LANGSMITH_TRACING": "false", "LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    shutil.copy(CONFIG, folder)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=os.environ | QUIET, stdout=log, stderr=log) as dev,
    ):
        try:
            sdk = get_sync_client(url=f"http://127.0.0.1:{port}")
            for _ in range(600):
                assert dev.poll() is None, (folder / "log").read_text()
                try:
                    sdk.assistants.search()
                    break
                except httpx.TransportError:
                    time.sleep(0.5)
            yield sdk
        finally:
            dev.terminate()


@pytest.fixture(scope="module")
def served():
    with FakeServer() as server:
        yield {"model": "fake", "base_url": server.url}


def assistant(client, graph, **settings):
    return client.assistants.create(graph, context=settings)["assistant_id"]


def test_every_method_is_listed():
    assert set(json.loads(CONFIG.read_text())["graphs"]) == {"match", "consultant", *METHODS}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_shows_its_steps_and_runs_on_its_example(client, served, method):
    schemas = client.assistants.get_schemas(assistant(client, method))
    form = {name: field.get("default") for name, field in schemas["context_schema"]["properties"].items()}
    assert "model" in form
    ours = assistant(client, method, **form | served)
    assert method in client.assistants.get_subgraphs(ours, recurse=True)
    assert any(node["id"].endswith("observe") for node in client.assistants.get_graph(ours, xray=True)["nodes"])
    example = schemas["input_schema"]["properties"]["view"]["default"]
    assert client.runs.wait(None, ours, input={"view": example})["decision"]["action"] is not None


def test_k_is_a_setting_that_changes_the_nesting(client, served):
    ours = assistant(client, "k-level", **served, k=3)
    assert "k-level|level-2|level-1" in client.assistants.get_subgraphs(ours, recurse=True)
    assert set(client.runs.wait(None, ours, input={})["decision"]["trace"]["levels"]) == {"1", "2", "3"}


def test_a_thread_keeps_the_agents_memory(client, served):
    ours, thread, game = assistant(client, "reflexion", **served), client.threads.create()["thread_id"], GuessAverage()
    client.runs.wait(thread, ours, input={"view": play_out(game, steps=1).view("P1"), "task": "learn"})
    result = client.runs.wait(thread, ours, input={"view": play_out(game, steps=1).view("P1")})
    assert len(result["memory"]["lessons"]) == 2 and result["decision"]["action"]


def test_a_match_waits_for_a_human_and_asks_again_after_a_slip(client, served):
    ours, thread = assistant(client, "match", **served), client.threads.create()["thread_id"]
    assert client.assistants.get_schemas(ours)["input_schema"]["properties"]["agent"]["default"] == "k-level"
    waiting = client.runs.wait(thread, ours, input={"game": "guess-average:rounds=2,seats=2", "vs": "human"})
    assert "You are P2" in waiting["__interrupt__"][0]["value"]["question"]
    assert (
        "500 is not" in client.runs.wait(thread, ours, command={"resume": "500"})["__interrupt__"][0]["value"]["error"]
    )
    client.runs.wait(thread, ours, command={"resume": "30"})
    final = client.runs.wait(thread, ours, command={"resume": 20})
    assert [step["P2"] for step in final["steps"]] == [30, 20]
    assert "win_rate" in final["metrics"]["P1"] and "P2" in final["decisions"]["P1"]["predictions"]


def test_a_match_shows_its_players_as_subgraphs_and_their_rules_in_its_state(client, served):
    assert set(client.assistants.get_subgraphs(assistant(client, "match", **served))) == {"agent", "opponents"}
    ours = assistant(client, "match", **served, agent="som:rules=true,m=0", vs="rule:formula=10 + 5 * round")
    nodes = {node["id"] for node in client.assistants.get_graph(ours, xray=True)["nodes"]}
    assert {"agent:test", "opponents"} <= nodes
    final = client.runs.wait(None, ours, input={"game": "guess-average:rounds=7,seats=2"})
    assert final["decisions"]["P1"]["predictions"] == {"P2": 45}
    assert "flowchart" in final["mermaid"]["P1"] and "P2: number = " in final["mermaid"]["P1"]


def test_a_local_model_works_under_the_server(client):
    decision = client.runs.wait(None, assistant(client, "direct", model=TINY_MODEL), input={})["decision"]
    assert isinstance(decision["action"], int)


def test_the_consultant_weighs_moves_and_remembers_across_threads(client):
    ours = assistant(client, "consultant")
    form = {
        name: field["default"]
        for name, field in client.assistants.get_schemas(ours)["input_schema"]["properties"].items()
    }
    first = client.runs.wait(None, ours, input=form)
    assert [each["action"] for each in first["what_if"]] == form["moves"]
    assert first["decision"]["action"]["kind"] == "offer"
    second = client.runs.wait(None, ours, input={"view": form["view"] | {"episode": "another deal"}})
    assert [run["profiles"]["P2"]["evidence"]["deals"] for run in (first, second)] == [1, 2]
