"""A run resumes only if nothing that decides its play has changed."""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from som_agents import BadInput, Results, RunIncomplete, chat_model, learn, play, run
from som_agents.core import digests
from som_agents.graphs import ModelClient, k_level
from tests.support.data import DATA
from tests.support.models import ScriptedModel
from tests.support.server import FakeServer

pytestmark = pytest.mark.usefixtures("no_report")

MODULE = """
from som_agents.games import GuessAverage
{comment}
STEP = {constant}
CALLS = []

def helper(number):
    {docstring}
    return min(number, {helper})

def mine(*, start={default}):
    def move(view, seed):
        CALLS.append(seed)
        return helper(start {operator} STEP)
    return move

class Mine(GuessAverage):
    name = "fingerprinted"

    def rules(self):
        return "{rules}"
"""
# For each thing that decides play: its value, another, and the words that name the change.
DECIDES = {
    "prompt": ("Go. {default}", "Think. {default}", r"the file .*prompts\.toml changed"),
    "loaded": (2, 3, r"the file .*model\.json changed"),
    "constant": (1, 2, "STEP of python:class=.* was 1 and is now 2"),
    "helper": (90, 80, "the code in helper of"),
    "operator": ("+", "-", r"the code in mine of"),
    "default": (40, 41, "start of python:class=.* was 40 and is now 41"),
    "rules": ("Guess.", "Guess low.", r"the code in Mine\.rules of"),
    "k": (1, 2, "k of k-level was 1 and is now 2"),
    "attempts": (3, 2, "attempts of k-level was 3 and is now 2"),
    "own temperature": (0.5, 0.0, "temperature of k-level was 0.5 and is now 0.0"),
    "closure": (7, 8, "number of <lambda> was 7 and is now 8"),
    "temperature": (0.7, 0.1, "temperature of the model main was 0.7 and is now 0.1"),
    "served": ("openai:a", "openai:b", "model of the model main changed"),
    "body": (20, 40, "options of the model main changed"),
    "seed": (0, 1, "seed was 0 and is now 1"),
}
DOES_NOT = {
    "comment": ("", "\n\n# A remark.\n"),
    "docstring": ("", '"""At most so much."""'),
    "label": ("Plain", "Direct (ours)"),
    "model label": ("Small", "Tiny"),
    "title": ("", "Table 1"),
    "concurrency": (4, 1),
    "timeout": (60, 5),
    "price": (1.0, 2.0),
    "key": ("first-key-123", "second-key-456"),
    "server": (0, 1),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Plays an experiment that has one of everything, with some things changed, after one game without."""
    folder = tmp_path_factory.mktemp("study")
    log = [[{"who": "P2", "round": n, "guess": slope * n} for n in range(1, 11)] for slope in (2, 3)]
    models = {slope: learn(rows, actor="who", action="guess") for slope, rows in zip((2, 3), log, strict=True)}

    def play_with(changed, out, **more):
        v = {name: values[name in changed] for name, values in (DECIDES | DOES_NOT).items()}
        (folder / "prompts.toml").write_text(f'move = "{v["prompt"]}"')
        models[v["loaded"]].save(folder / "model.json")
        (folder / "fingerprinted.py").write_text(MODULE.format_map(v))
        sys.modules.pop("fingerprinted", None)
        importlib.invalidate_caches()
        access = {"base_url": servers[v["server"]].url, "timeout": v["timeout"]}
        access["options"] = {"extra_body": {"top_k": v["body"], "auth": {"token": v["key"]}}}
        own, number = chat_model("own", temperature=v["own temperature"], **access), v["closure"]
        table = {"model": v["served"], "temperature": v["temperature"], "label": v["model label"], **access}
        return run(
            game="python:class=fingerprinted.Mine,rounds=1,seats=2",
            agents=[
                f"direct:prompts='{folder / 'prompts.toml'}',label={v['label']}",
                f"strategist:llm=false,load='{folder / 'model.json'}'",
                k_level(ModelClient(own, attempts=v["attempts"]), k=v["k"]),
                lambda view, seed: number,
            ],
            opponents="python:class=fingerprinted.mine",
            model="main",
            models={"main": table | {"input_price": v["price"], "output_price": 1.0}},
            **{key: v[key] for key in ("seed", "title", "concurrency")},
            out=out,
            **more,
        )

    def resume(changed, **more):
        copy = Path(tempfile.mkdtemp(dir=folder))
        shutil.copy(folder / "first" / "run.db", copy)
        return play_with(changed, copy, games=2, **more)

    with pytest.MonkeyPatch.context() as patch, FakeServer() as one, FakeServer() as another:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setattr("som_agents.arena.runner.write_report", lambda results: None)
        servers = (one, another)
        resume.first = play_with((), folder / "first", games=1)
        yield resume


harmless = st.sets(st.sampled_from(sorted(DOES_NOT)))


@pytest.mark.parametrize("change", DECIDES)
@settings(max_examples=2, suppress_health_check=list(HealthCheck))
@given(besides=harmless)
def test_a_change_that_decides_play_is_refused_and_named(study, change, besides):
    with pytest.raises(BadInput, match=DECIDES[change][2]):
        study({change, *besides})


@settings(max_examples=3, suppress_health_check=list(HealthCheck))
@given(kept=harmless)
def test_any_other_changes_still_resume(study, kept):
    results = study(changes := DOES_NOT.keys() - kept)
    assert [cell["fingerprint"] for cell in results.cells] == [cell["fingerprint"] for cell in study.first.cells]
    assert all(cell["games"] == 2 and not cell["warnings"] for cell in results.cells)
    label = DOES_NOT["label"]["label" in changes]
    assert results.cells[0]["agent"] == results.moves()["agent"][0] == label


def test_an_allowed_change_is_told_on_the_cells_that_it_touches(study):
    cells = Results(study({"k"}, allow_changes=True).folder).cells
    assert [bool(cell["mixed"]) for cell in cells] == [False, False, True, False]
    assert "After 1 game, k of k-level was 1 and is now 2" in cells[2]["warnings"][0]


def test_an_allowed_change_begins_an_unfinished_game_again_and_keeps_its_cost(server, tmp_path):
    pairing = ("guess-average:rounds=4", f"direct:prompts='{tmp_path / 'p.toml'}'", "random")
    how = {"model": "openai:gpt-4o", "base_url": server.url, "out": tmp_path / "run"}
    (tmp_path / "p.toml").write_text('move = "A {default}"')
    with pytest.raises(RunIncomplete):
        play(*pairing, budget=0.0006, **how)
    (tmp_path / "p.toml").write_text('move = "B {default}"')
    results = play(*pairing, allow_changes=True, **how)
    assert (results.usage["recorded"], results.cells[0]["metrics"]["calls_per_game"]["mean"]) == (5, 4)


def test_a_change_inside_a_base_is_refused_and_named(tmp_path):
    agent = f"k-level:base=pcot:prompts='{tmp_path / 'p.toml'}'"
    how = {"model": ScriptedModel(), "out": tmp_path / "run"}
    (tmp_path / "p.toml").write_text('move = "A {default}"')
    play("guess-average:rounds=1", agent, "random", **how)
    (tmp_path / "p.toml").write_text('move = "B {default}"')
    with pytest.raises(BadInput, match=r"p\.toml changed"):
        play("guess-average:rounds=1", agent, "random", games=2, **how)


def test_after_an_upgrade_a_cell_of_a_method_opens_but_does_not_grow(tmp_path, monkeypatch):
    how = {"game": "guess-average:rounds=1", "agents": ["direct"], "opponents": "random", "out": tmp_path}
    first = run(**how, model=ScriptedModel(), games=1)
    monkeypatch.setattr(
        "som_agents.arena.fingerprint.release_digest", lambda m: (f := digests.release_digest(m)) and (f[0], "#new")
    )
    assert run(**how, model=ScriptedModel(), games=1).cells == first.cells
    with pytest.raises(BadInput, match="methods and their prompts is that of another release"):
        run(**how, model=ScriptedModel(), games=2)
    assert "different releases" in run(**how | {"agents": ["direct", "cot"]}, model=ScriptedModel(), games=1).notes[-1]


def test_a_run_of_the_first_release_grows_only_where_no_prompt_has_changed(tmp_path, server):
    shutil.copy(DATA / "run-v1-two-cells.db", tmp_path / "run.db")
    stored, before = (tmp_path / "run.db").read_bytes(), Results(tmp_path)
    how = {"game": "guess-average:rounds=2,seats=2", "agents": ["direct", "random"], "opponents": "level0-var"}
    how |= {"model": "openai:stand-in", "base_url": server.url, "out": tmp_path}
    with pytest.raises(BadInput, match="prompts is that of another release"):
        run(**how, games=3)
    assert (tmp_path / "run.db").read_bytes()[100:] == stored[100:]
    assert [cell["metrics"] for cell in run(**how, games=2).cells] == [cell["metrics"] for cell in before.cells]
    grown = run(**how, games=3, allow_changes=True)
    assert [(cell["games"], bool(cell["mixed"])) for cell in grown.cells] == [(3, True), (3, False)]
    assert grown.cells[1]["seats"][1]["metrics"]["win_rate"]["n"] == 1


@pytest.mark.slow
def test_a_fingerprint_is_the_same_in_every_process(monkeypatch):
    program = """
from examples.custom_method import habit
from som_agents import chat_model
from som_agents.core.digests import digest
from som_agents.arena.experiment import load_experiment
from som_agents.arena.fingerprint import fingerprints
from som_agents.arena.plan import Plan
from som_agents.graphs import cot, som
from tests.support.games import Nim
model = chat_model("any", base_url="http://127.0.0.1:1/v1")
agents = [habit(model), som(model), cot(model), "strategist", lambda view, seed: min({"a", "b", "c"})]
print(digest(fingerprints(Plan(load_experiment(game=Nim(), agents=agents, opponents="random", model=model)))))
"""
    printed = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        printed.append(subprocess.check_output([sys.executable, "-c", program], cwd=DATA.parents[1]))
    assert printed[0] == printed[1]
