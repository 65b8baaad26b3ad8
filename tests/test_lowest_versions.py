"""The lower bounds in pyproject.toml hold. It downloads several GB, most of it torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("SOM_TEST_LOWEST"), reason="Set SOM_TEST_LOWEST=1 to install them."),
]

ROOT = Path(__file__).parents[1]
LOCAL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = "guess-average:rounds=2,seats=2"


def succeed(*command, **how):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def som_agents(tmp_path_factory):
    folder, uv = tmp_path_factory.mktemp("lowest"), (sys.executable, "-m", "uv", "--native-tls")
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    succeed(*uv, "venv", "--python", sys.executable, folder / "venv")
    lowest = ("--resolution", "lowest-direct", "--only-binary", ":all:")
    succeed(*uv, "pip", "install", "--python", python, *lowest, "-r", ROOT / "pyproject.toml")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return lambda *arguments: succeed(python, "-m", "som_agents", *arguments, cwd=folder, env=environment)


@pytest.mark.parametrize(("agent", "model"), [("som", LOCAL), ("strategist", f"{LOCAL},dtype=int8")])
def test_a_game_on_a_local_model(som_agents, agent, model):
    played = json.loads(som_agents("play", SHORT, "--agent", agent, "--vs", "direct", "--model", model, "--json"))
    assert played["usage"]["calls"] > 0 and played["usage"]["fallbacks"] == 0


def test_a_game_on_a_server(som_agents, server):
    on_server = ("--model", "gpt-4o", "--base-url", server.url, "--json")
    agent = "entropy-cot:encoder=raw,samples=2,databases=1,depth=2,keep=2"
    assert json.loads(som_agents("play", "tic-tac-toe", "--agent", agent, "--vs", "ranked", *on_server))["usage"][
        "cost"
    ]


@pytest.mark.parametrize("name", ["log.csv", "log.xlsx"])
def test_learn(som_agents, tmp_path, name):
    rows = [(week, shop, week * 7 % 11) for week in range(60) for shop in ("Zoë", "Müller")]
    log = pd.DataFrame(rows, columns=["week", "shop", "cost"]).assign(price=lambda log: 2 * log.cost + 5)
    path = tmp_path / name
    log.to_csv(path, index=False, encoding="cp1252") if name.endswith("csv") else log.to_excel(path, index=False)
    columns = ("--actor", "shop", "--action", "price", "--round", "week")
    assert "cost" in som_agents("learn", path, *columns, "--out", tmp_path / "learned")
