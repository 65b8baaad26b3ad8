"""What happens when a local model does not fit in memory."""

from types import SimpleNamespace

import pytest
import torch

from som_agents import run
from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local import weights
from som_agents.llm.local.request import Weights
from som_agents.llm.local.weights import check_fits, free_bytes
from som_agents.models.local import ChatLocal
from tests.support.tiny_models import GROUPED, Rig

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
    ("free", "dtype", "architecture", "message"),
    [
        (8, "float32", "llama", "needs about 14.2 GB in float32, and 8.0 GB is free. Write local:big,dtype=int8"),
        (8, "float32", "gpt2", "dtype=bfloat16, which needs 7.6 GB"),
        (4, "float32", "llama", "Free some memory"),
        (16, "int8", "gpt2", "is of the type gpt2"),
        ("lots", "float32", "llama", "SOM_MEMORY_GB must be a positive number"),
    ],
)
def test_a_refusal_says_what_would_fit(monkeypatch, free, dtype, architecture, message):
    monkeypatch.setenv("SOM_MEMORY_GB", str(free))
    with pytest.raises(SomError, match=message):
        check_fits(Weights("big", None, dtype), CPU, {"model_type": architecture}, 3 * 10**9)


def test_free_memory_never_chooses_the_number_type(folder, monkeypatch):
    monkeypatch.setenv("SOM_MEMORY_GB", ROOM_FOR_INT8)
    assert ChatLocal(model=folder, dtype="int8", max_tokens=1).invoke("Hi").response_metadata["dtype"] == "int8"
    with pytest.raises(SomError, match="dtype=int8"):
        ChatLocal(model=folder).invoke("Hi")


@pytest.mark.parametrize("count", [SimpleNamespace(total=900 * 10**9), None])
def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_downloaded(tmp_path, monkeypatch, count):
    config, asked = tmp_path / "config.json", []
    config.write_text('{"model_type": "llama"}')
    sizes = {"config.json": 23, "tokenizer.json": 10**9, "model.safetensors": 1800 * 10**9}
    listing = [SimpleNamespace(rfilename=name, size=size) for name, size in sizes.items()]
    info = SimpleNamespace(siblings=listing, safetensors=count)
    monkeypatch.setattr("som_agents.llm.local.files.model_info", lambda *_, **__: info)
    monkeypatch.setattr("som_agents.llm.local.files.hf_hub_download", lambda _, name: asked.append(name) or config)
    with pytest.raises(SomError, match=r"needs about 3961\.0 GB in float32.*a smaller model"):
        ChatLocal(model="somebody/huge", device="cpu").invoke("Hi")
    assert asked == ["config.json"]


@pytest.mark.parametrize("membership", ["0::/job", "0::/job/step"])
def test_the_limit_of_a_container_or_job_counts_and_its_cached_files_do_not(tmp_path, monkeypatch, membership):
    monkeypatch.setattr(weights, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(weights, "_OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(f"{membership}\n")
    for group, size in (("job", 1000), ("job/step", "max"), ("another", 400)):
        (tmp_path / group).mkdir()
        (tmp_path / group / "memory.stat").write_text("anon 300\nfile 600\n")
        (tmp_path / group / "memory.max").write_text(str(size))
    assert free_bytes(CPU) == 700


def test_weights_that_are_loaded_need_no_more_memory(folder, monkeypatch):
    ChatLocal(model=folder, dtype="int8", max_tokens=1).invoke("Hi")
    monkeypatch.setenv("SOM_MEMORY_GB", "0.1")
    assert (
        ChatLocal(model=folder, dtype="int8", device="cpu", max_tokens=1).invoke("Hi").response_metadata["dtype"]
        == "int8"
    )


@pytest.mark.parametrize("as_object", [False, True])
def test_a_run_does_not_resume_in_another_number_type(folder, tmp_path, as_object, no_report):
    def model(dtype):
        return ChatLocal(model=folder, dtype=dtype) if as_object else f"local:{folder},dtype={dtype}"

    plan = {"game": "guess-average:rounds=1", "agents": ["direct"], "opponents": ["random"]}
    run(plan, games=1, model=model("int8"), out=tmp_path / "run")
    with pytest.raises(BadInput):
        run(plan, games=2, model=model("float32"), out=tmp_path / "run")
