"""What happens when a local model does not fit in memory."""

import json
from types import SimpleNamespace

import pytest
import torch

from som_agents import Results, run
from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local import ChatLocal, precision, worker
from som_agents.llm.local.files import ModelFiles
from som_agents.llm.local.precision import choose_precision, free_bytes
from tests.support.tiny_models import GROUPED, Rig

pytestmark = pytest.mark.heavy

CPU = torch.device("cpu")
ROOM_FOR_INT8 = str(1 + 60_000 / 1e9)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SOM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    rig = Rig("llama", GROUPED | {"max_position_embeddings": 2000})
    rig.reference.save_pretrained(tmp_path / "model")
    rig.tokenizer.save_pretrained(tmp_path / "model")
    return str(tmp_path / "model")


@pytest.mark.parametrize(
    ("free", "wanted", "architecture", "outcome"),
    [
        (16, None, "llama", "float32"),
        (8, None, "llama", "int8"),
        (8, "bfloat16", "llama", "bfloat16"),
        (8, "float32", "llama", "needs about 14.2 GB of memory in float32, and 8.0 GB is free. Set dtype='int8'"),
        (8, None, "gpt2", "Set dtype='bfloat16', which needs 7.6 GB"),
        (4, None, "llama", "Even in int8 it needs 4.6 GB. Free some memory, choose a model of at most 2.5 billion"),
        (16, "int8", "gpt2", "is of the type gpt2"),
        ("lots", None, "llama", "SOM_MEMORY_GB must be a positive number"),
    ],
)
def test_the_number_type_follows_the_free_memory(tmp_path, monkeypatch, free, wanted, architecture, outcome):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": architecture}))
    files = ModelFiles("big", tmp_path, 3 * 10**9)
    monkeypatch.setenv("SOM_MEMORY_GB", str(free))
    if " " in outcome:
        with pytest.raises((SomError, BadInput), match=outcome):
            choose_precision(files, wanted, CPU)
    else:
        chosen, notice = choose_precision(files, wanted, CPU)
        assert (chosen, bool(notice)) == (outcome, outcome == "int8")


def test_a_model_that_would_not_fit_runs_in_8_bits_with_a_notice(folder, monkeypatch, capsys):
    monkeypatch.setenv("SOM_MEMORY_GB", ROOM_FOR_INT8)
    assert ChatLocal(model=folder, max_tokens=2).invoke("Hi").response_metadata["dtype"] == "int8"
    assert "so it runs in 8 bits" in capsys.readouterr().err


@pytest.mark.parametrize("count", [SimpleNamespace(total=900 * 10**9), None])
def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_downloaded(tmp_path, monkeypatch, count):
    config, asked = tmp_path / "config.json", []
    config.write_text('{"model_type": "llama"}')
    sizes = {"config.json": 23, "tokenizer.json": 10**9, "model.safetensors": 1800 * 10**9}
    listing = [SimpleNamespace(rfilename=name, size=size) for name, size in sizes.items()]
    info = SimpleNamespace(siblings=listing, safetensors=count)
    monkeypatch.setattr("som_agents.llm.local.files.model_info", lambda *_, **__: info)
    monkeypatch.setattr("som_agents.llm.local.files.hf_hub_download", lambda _, name: asked.append(name) or config)
    with pytest.raises(SomError, match=r"Even in int8 it needs 1081\.0 GB"):
        ChatLocal(model="somebody/huge", device="cpu").invoke("Hi")
    assert asked == ["config.json"]


def test_the_limit_of_a_container_counts_and_its_cached_files_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_CONTROL_GROUPS", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert free_bytes(CPU) == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert free_bytes(CPU) > 10**6


@pytest.mark.parametrize(
    ("membership", "root", "limit", "used"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("5:cpu:/\n4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_a_batch_job_counts(tmp_path, monkeypatch, membership, root, limit, used):
    monkeypatch.setattr(precision, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(precision, "_OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(membership)
    for group, size in (("job", 1000), ("job/step", 5000), ("another", 400)):
        (tmp_path / root / group).mkdir(parents=True)
        (tmp_path / root / group / "memory.stat").write_text(f"{used} 300\n")
        (tmp_path / root / group / limit).write_text(str(size))
    assert free_bytes(CPU) == 700


def test_weights_that_are_loaded_need_no_more_memory(folder, monkeypatch):
    ChatLocal(model=folder, dtype="int8", max_tokens=1).invoke("Hi")
    monkeypatch.setenv("SOM_MEMORY_GB", "0.1")
    assert ChatLocal(model=folder, max_tokens=1).invoke("Hi").response_metadata["dtype"] == "int8"


@pytest.mark.parametrize(
    ("more", "warnings"),
    [
        ({"games": 2}, ["ran in float32 and int8, which"]),
        ({"opponents": ["random", "level0-fix"]}, ["in int8 here and in float32 in", "in float32 here and in int8 in"]),
    ],
)
def test_a_run_says_if_it_resumed_in_another_number_type(folder, tmp_path, monkeypatch, more, warnings):
    first = {"game": "guess-average:rounds=1", "agents": ["direct"], "opponents": ["random"], "games": 1}
    first["model"] = f"local:{folder}"
    monkeypatch.setenv("SOM_MEMORY_GB", ROOM_FOR_INT8)
    assert not run(first, out=tmp_path / "run").cells[0]["warnings"]
    monkeypatch.setenv("SOM_MEMORY_GB", "8")
    monkeypatch.setattr(worker._worker, "_by_name", {})  # As in a new process.
    run(first | more, out=tmp_path / "run")
    for cell, warning in zip(Results(tmp_path / "run").cells, warnings, strict=True):
        assert warning in " ".join(cell["warnings"])
