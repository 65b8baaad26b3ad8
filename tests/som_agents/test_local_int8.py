"""Models in 8 bits: how near they stay to float32, their cache, and folders that are not as they should be."""

import json
import os
import random
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from som_agents import chat_model, play
from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local import int8, int8_linear
from som_agents.llm.local.weights import INT8_ARCHITECTURES, load
from som_agents.models.local import ChatLocal
from tests.support.tiny_models import GROUPED, PROMPTS, SPECIAL, Rig, byte_tokenizer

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


@pytest.fixture(params=["the CPU's best", "integers without AMX", "weights only"])
def kernel(request, monkeypatch):
    if request.param == "integers without AMX":
        monkeypatch.setattr(int8_linear, "has_amx", lambda: False)
    if request.param == "weights only":
        monkeypatch.setattr(int8_linear, "is_x86", lambda device: False)


def saved(folder, architecture="llama", **saving):
    rig = Rig(architecture, SPECIAL.get(architecture, GROUPED) | GENTLE | UNUSUAL.get(architecture, {}))
    rig.reference.save_pretrained(folder, **saving)
    rig.tokenizer.save_pretrained(folder)
    return rig


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def entropies(rig, folder):
    rig.start(load(folder, CPU, "int8")[0], "int8")
    request = rig.ask(PROMPTS[1])
    rig.run()
    return request.future.result(0).response_metadata["token_entropies"]


@pytest.mark.parametrize("architecture", sorted(INT8_ARCHITECTURES))
@pytest.mark.slow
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
    matrix = torch.randn(dice.choice([33, 3000]), width, generator=draws)
    inputs = torch.randn(1, rows, width, generator=draws) + dice.choice([0, 3])
    inputs[0, 0, dice.randrange(width)] = 2000
    inputs[0, 1] *= 1e-4
    layer = int8_linear.Int8Linear.of(int8_linear.quantize(matrix), None, CPU)
    expected = inputs @ matrix.T
    assert ((layer(inputs) - expected).norm(dim=-1) < 0.03 * expected.norm(dim=-1)).all()
    assert not layer(torch.zeros(1, 1, width)).any()


@pytest.mark.slow
def test_a_real_model_gives_the_answers_of_float32():
    questions = [f"What is the capital of {land}?" for land in ("France", "Japan", "Italy", "Egypt", "Spain")]
    exact, rounded = (
        ChatLocal(model=NAME, dtype=dtype, temperature=0, max_tokens=7).batch(questions)
        for dtype in ("float32", "int8")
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
        ("local:a/b,dtype=int8,device=cpu", {}, "no option but dtype"),
        ("openai:gpt-4o,dtype=int8", {}, "only a local"),
        ("local:a/b,dtype=int8", {"dtype": "float32"}, "its options give float32"),
    ],
)
def test_a_dtype_that_cannot_hold_is_refused(name, options, cause):
    with pytest.raises(BadInput, match=cause):
        chat_model(name, options=options)


@pytest.mark.parametrize("name", ["local:a/b, dtype=int8", "local:a/b,device=cpu"])
def test_a_name_with_a_stray_option_is_told_the_right_form(name):
    with pytest.raises(SomError, match="may end in ,dtype=int8"):
        chat_model(name).invoke("Hi")


def test_the_cache_format_changes_with_what_it_holds():
    integers, _ = int8_linear.quantize(torch.arange(12.0).view(1, 12) ** 2)
    assert (int8.FORMAT, integers[0].tolist()) == (1, [61, -11, -5, 1, -127, 26, 13, -1, 76, -24, -12, 3])


def test_weights_are_converted_once_and_again_when_they_change(tmp_path, monkeypatch, capsys):
    rig = saved(tmp_path)
    first = entropies(rig, tmp_path)
    assert "Converting the model to 8 bits" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(int8, "quantize", None)
        assert entropies(rig, tmp_path) == first
    assert not capsys.readouterr().err
    rig.reference.model.layers[0].mlp.down_proj.weight.mul_(-1)
    rig.reference.save_pretrained(tmp_path)
    assert entropies(rig, tmp_path) != first


@pytest.mark.parametrize("damage", ["emptied", "cut short", "one bit", "header", "another layer's", "removed"])
def test_a_damaged_cache_is_rebuilt(tmp_path, cache, damage):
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


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, cache, capsys, monkeypatch):
    rig = saved(tmp_path)
    expected = entropies(rig, tmp_path)
    shutil.rmtree(cache)
    cache.write_text("A file stands where the folder should.")
    assert entropies(rig, tmp_path) == expected
    assert "could not be kept" in capsys.readouterr().err
    monkeypatch.setenv("SOM_CACHE", str(tmp_path / ("x" * 300)))  # Even root cannot look there.
    assert entropies(rig, tmp_path) == expected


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


def test_other_weights_of_the_same_size_and_time_are_converted_anew(tmp_path):
    rig, path = saved(tmp_path), tmp_path / "model.safetensors"
    first, before = entropies(rig, tmp_path), path.stat()
    rig.reference.model.layers[0].mlp.down_proj.weight.mul_(-1)
    rig.reference.save_pretrained(tmp_path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert entropies(rig, tmp_path) != first


def test_a_whole_file_wins_over_older_shards_as_in_transformers(tmp_path):
    rig = saved(tmp_path / "both", max_shard_size="20KB")
    rig.reference.model.layers[0].mlp.down_proj.weight.mul_(-1)
    rig.reference.save_pretrained(tmp_path / "new")
    rig.tokenizer.save_pretrained(tmp_path / "new")
    shutil.copy(tmp_path / "new" / "model.safetensors", tmp_path / "both")
    assert entropies(rig, tmp_path / "both") == entropies(rig, tmp_path / "new")


def test_a_tied_model_that_was_saved_without_its_head_loads(tmp_path):
    rig = saved(tmp_path)
    expected = entropies(rig, tmp_path)
    rig.reference.model.save_pretrained(tmp_path)
    assert entropies(rig, tmp_path) == expected


def test_quantized_weights_are_not_read_without_their_scales(tmp_path):
    saved(tmp_path)
    configure(tmp_path, quantization_config={"quant_method": "fp8"})
    with pytest.raises(BadInput, match="quantized already"):
        ChatLocal(model=str(tmp_path), dtype="int8").invoke("Hi")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_config_that_is_not_the_weights_own_is_refused(tmp_path, dtype):
    saved(tmp_path)
    load(tmp_path, CPU, dtype)
    configure(tmp_path, num_hidden_layers=1)
    with pytest.raises(SomError, match=r"such as model\.layers\.1\.input_layernorm\.weight that go unused"):
        load(tmp_path, CPU, dtype)
    configure(tmp_path, intermediate_size=64)
    with pytest.raises(SomError, match=r"such as model\.layers\.0\.mlp.* in another shape"):
        load(tmp_path, CPU, dtype)


@pytest.mark.parametrize("name", ["config.json", "*.index.json", "model-00002-*"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    saved(tmp_path, max_shard_size="20KB")
    [path] = tmp_path.glob(name)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(SomError, match=f"{path.name} is damaged or incomplete"):
        ChatLocal(model=str(tmp_path), dtype="int8").invoke("Hi")
