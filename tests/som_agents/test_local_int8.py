"""Models in 8 bits: how near they stay to float32, their cache, and what happens when memory is short."""

import random
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from som_agents import chat_model, play
from som_agents.core.errors import BadInput, SomError
from som_agents.models.local import ChatLocal, int8_cache, int8_linear, precision
from som_agents.models.local.precision import INT8_ARCHITECTURES, choose_precision, free_bytes
from som_agents.models.local.weights import load
from tests.support.tiny_models import GROUPED, PROMPTS, SPECIAL, Rig, byte_tokenizer

pytestmark = pytest.mark.heavy

CPU = torch.device("cpu")
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
GENTLE = {"initializer_range": 0.1}
UNUSUAL = {
    "granite": {"residual_multiplier": 0.3, "embedding_multiplier": 4, "logits_scaling": 0.5},
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "smollm3": {"no_rope_layer_interval": 2},
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["integers", "weights only"])
def kernel(request, monkeypatch):
    if request.param == "weights only":
        monkeypatch.setattr(int8_linear, "_multiplies_integers", lambda: False)


def saved(folder, architecture="llama", **saving):
    rig = Rig(architecture, SPECIAL.get(architecture, GROUPED) | GENTLE | UNUSUAL.get(architecture, {}))
    rig.reference.save_pretrained(folder, **saving)
    rig.tokenizer.save_pretrained(folder)
    return rig


def entropies(rig, folder):
    rig.start(load(folder, CPU, "int8")[0], "int8")
    request = rig.ask(PROMPTS[1])
    rig.run()
    return request.future.result(0).entropies


@pytest.mark.parametrize("architecture", sorted(INT8_ARCHITECTURES))
def test_each_architecture_stays_near_its_float_logits(tmp_path, architecture, kernel):
    rig = saved(tmp_path, architecture, max_shard_size="20KB")
    model, _ = load(tmp_path, CPU, "int8")
    outputs = []
    model.register_forward_hook(lambda _module, _inputs, output: outputs.append(output.logits[0, 0]))
    rig.start(model, "int8")
    rig.ask(PROMPTS[1], max_tokens=3)
    rig.run()
    expected = rig.reference(torch.tensor([rig.tokenizer.encode(PROMPTS[1])])).logits[0, -1]
    assert 0 < (outputs[0] - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("seed", range(8))
def test_a_layer_keeps_each_row_precise_whatever_its_width_outliers_and_neighbours(seed, kernel):
    dice, draws = random.Random(seed), torch.Generator().manual_seed(seed)
    width, rows = dice.choice([7, 96, 576, 688]), dice.choice([2, 5, 40])
    matrices = [torch.randn(height, width, generator=draws) for height in (dice.choice([33, 3000]), 64)]
    inputs = torch.randn(1, rows, width, generator=draws) + dice.choice([0, 3])
    inputs[0, 0, dice.randrange(width)] = 2000
    inputs[0, 1] *= 1e-4
    layer = int8_linear.int8_linear([int8_linear.quantize(matrix) for matrix in matrices], None, CPU)
    expected = inputs @ torch.cat(matrices).T
    assert ((layer(inputs) - expected).norm(dim=-1) < 0.03 * expected.norm(dim=-1)).all()
    assert not layer(torch.zeros(1, 1, width)).any()


def test_a_real_model_gives_the_answers_of_float32():
    questions = [f"What is the capital of {land}?" for land in ("France", "Japan", "Italy", "Egypt", "Spain")]
    exact, rounded = (
        ChatLocal(model=NAME, dtype=dtype, temperature=0, max_tokens=7).batch(questions) for dtype in (None, "int8")
    )
    assert [reply.text for reply in rounded] == [reply.text for reply in exact]
    assert rounded[0].response_metadata["token_entropies"] != exact[0].response_metadata["token_entropies"]


@pytest.mark.parametrize("suffix", [",dtype=int8,label=Small", ",label=Small,dtype=int8"])
def test_a_name_can_give_the_dtype(tmp_path, cache, suffix):
    Rig("llama", GROUPED | {"max_position_embeddings": 2000}).reference.save_pretrained(tmp_path / "model")
    byte_tokenizer().save_pretrained(tmp_path / "model")
    model = f"local:{tmp_path / 'model'}{suffix}"
    results = play("guess-average:rounds=1", "direct", vs="random", model=model, out=tmp_path / "run")
    assert results.table()["model"].tolist() == ["Small"]
    assert list(cache.rglob("*up_proj*"))


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("local:a/b,dtype=int4", {}, "int8"),
        ("openai:gpt-4o,dtype=int8", {}, "only a local"),
        ("local:a/b,dtype=int8", {"dtype": "float32"}, "its options give float32"),
    ],
)
def test_a_dtype_that_cannot_hold_is_refused(name, options, cause):
    with pytest.raises(BadInput, match=cause):
        chat_model(name, options=options)


def test_the_cache_format_changes_with_what_it_holds():
    integers, _ = int8_linear.quantize(torch.arange(12.0).view(1, 12) ** 2)
    assert (int8_cache.FORMAT, integers[0].tolist()) == (1, [61, -11, -5, 1, -127, 26, 13, -1, 76, -24, -12, 3])


def test_weights_are_converted_once_and_again_when_they_change(tmp_path, monkeypatch, capsys):
    rig = saved(tmp_path)
    first = entropies(rig, tmp_path)
    assert "Converting the model to 8 bits" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(int8_cache, "quantize", None)
        assert entropies(rig, tmp_path) == first
    assert not capsys.readouterr().err
    rig.reference.model.layers[0].mlp.down_proj.weight.mul_(-1)
    rig.reference.save_pretrained(tmp_path)
    assert entropies(rig, tmp_path) != first


@pytest.mark.parametrize("damage", ["emptied", "cut short", "one bit", "header", "another layer's", "removed"])
def test_a_damaged_cache_is_rebuilt(tmp_path, cache, damage, capsys):
    rig = saved(tmp_path)
    expected = entropies(rig, tmp_path)
    path, other = sorted(cache.rglob("*up_proj*"))
    whole = path.read_bytes()
    path.unlink()
    if damage != "removed":
        path.write_bytes(
            {
                "emptied": b"",
                "cut short": whole[:-100],
                "one bit": whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
                "header": b"\xff" * 20 + whole[20:],
                "another layer's": other.read_bytes(),
            }[damage]
        )
    assert entropies(rig, tmp_path) == expected
    assert path.read_bytes() == whole
    assert ("made again" in capsys.readouterr().err) == (damage != "removed")


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, cache, capsys):
    rig = saved(tmp_path)
    expected = entropies(rig, tmp_path)
    shutil.rmtree(cache)
    cache.write_text("A file stands where the folder should.")
    assert entropies(rig, tmp_path) == expected
    assert "could not be kept" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "cause"), [(None, "lacks weights such as"), (torch.nan, "not numbers")])
def test_missing_and_damaged_weights_are_named(tmp_path, value, cause):
    saved(tmp_path)
    name, weights = "model.layers.1.mlp.up_proj.weight", load_file(tmp_path / "model.safetensors")
    weights = {key: tensor.clone() for key, tensor in weights.items() if key != name or value}
    if value:
        weights[name][3, 3] = value
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(SomError, match=cause) as raised:
        ChatLocal(model=str(tmp_path), dtype="int8").invoke("Hi")
    assert name in str(raised.value)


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
def test_the_number_type_follows_the_free_memory(monkeypatch, free, wanted, architecture, outcome):
    monkeypatch.setenv("SOM_MEMORY_GB", str(free))
    if " " in outcome:
        with pytest.raises((SomError, BadInput), match=outcome):
            choose_precision("big", wanted, CPU, architecture, 3 * 10**9)
    else:
        chosen, notice = choose_precision("big", wanted, CPU, architecture, 3 * 10**9)
        assert (chosen, bool(notice)) == (outcome, outcome == "int8")


def test_a_model_that_would_not_fit_runs_in_8_bits_with_a_notice(tmp_path, cache, monkeypatch, capsys):
    saved(tmp_path)
    monkeypatch.setenv("SOM_MEMORY_GB", str(1 + 60_000 / 1e9))
    assert ChatLocal(model=str(tmp_path), max_tokens=2).invoke("Hi").response_metadata["dtype"] == "int8"
    assert "so it runs in 8 bits" in capsys.readouterr().err


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_downloaded(tmp_path, monkeypatch):
    config, asked = tmp_path / "config.json", []
    config.write_text('{"model_type": "llama"}')
    listing = [SimpleNamespace(rfilename=name) for name in ("config.json", "tokenizer.json", "model.safetensors")]
    info = SimpleNamespace(siblings=listing, safetensors=SimpleNamespace(total=900 * 10**9))
    monkeypatch.setattr("som_agents.models.local.files.model_info", lambda *_, **__: info)
    monkeypatch.setattr("som_agents.models.local.files.hf_hub_download", lambda _, name: asked.append(name) or config)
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
