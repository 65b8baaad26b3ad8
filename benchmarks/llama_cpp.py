"""llama.cpp as a peer: xllamacpp's build, which uses the CPU's vector instructions, on the same weights in Q8_0."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import torch
import xllamacpp

from som_agents.core.cache import cache_folder
from som_agents.llm.local.files import Checkpoint, model_folder

# By model type: llama.cpp's architecture, and its name for the way that text is split before it becomes tokens.
FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "llama-bpe")}


def converted(model: str) -> Path:
    path = cache_folder() / "benchmarks" / f"{Path(model).name}-q8_0.gguf"
    if path.is_file():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = model_folder(model)
    config = json.loads((folder / "config.json").read_bytes())
    architecture, splitter = FAMILIES[config["model_type"]]
    file = gguf.GGUFWriter(path.with_suffix(".part"), gguf.MODEL_ARCH_NAMES[architecture])
    for add, setting in (
        (file.add_block_count, "num_hidden_layers"),
        (file.add_context_length, "max_position_embeddings"),
        (file.add_embedding_length, "hidden_size"),
        (file.add_feed_forward_length, "intermediate_size"),
        (file.add_head_count, "num_attention_heads"),
        (file.add_head_count_kv, "num_key_value_heads"),
        (file.add_layer_norm_rms_eps, "rms_norm_eps"),
        (file.add_rope_freq_base, "rope_theta"),
        (file.add_eos_token_id, "eos_token_id"),
    ):
        add(config[setting])
    file.add_tokenizer_pre(splitter)
    _add_vocabulary(file, json.loads((folder / "tokenizer.json").read_bytes()))
    _add_weights(file, Checkpoint(folder), config, gguf.TensorNameMap(architecture, config["num_hidden_layers"]))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path.with_suffix(".part").replace(path)


def _add_vocabulary(file: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> None:
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()} | added
    numbers = range(len(texts))
    file.add_tokenizer_model("gpt2")
    file.add_token_list([texts[number] for number in numbers])
    file.add_token_types([gguf.TokenType["CONTROL" if number in added else "NORMAL"] for number in numbers])
    file.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])


def _add_weights(file: gguf.GGUFWriter, checkpoint: Checkpoint, config: dict[str, Any], names: Any) -> None:
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name in checkpoint.shapes:
        weight = checkpoint.tensor(name).float()
        if ".q_proj." in name or ".k_proj." in name:  # llama.cpp rotates neighbouring coordinates, not a head's halves.
            weight = weight.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        file.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weight.numpy(), kind), raw_dtype=kind)


class LlamaCpp:
    """Its server in this process, with its cache of prompts."""

    def __init__(self, model: str, slots: int, drafts: bool) -> None:
        settings = xllamacpp.CommonParams()
        settings.model.path = str(converted(model))
        settings.n_parallel, settings.n_ctx, settings.verbosity = slots, 2048 * slots, 0
        settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = torch.get_num_threads()
        if drafts:
            settings.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_CACHE]
        self._server, self._slots = xllamacpp.Server(settings), slots

    def write(self, prompts: list[list[int]], lengths: list[int], **sampling: float) -> list[str]:
        """Exactly so many tokens after each prompt, with no grammar to pay for."""

        def complete(prompt: list[int], length: int) -> str:
            request = {"prompt": prompt, "n_predict": length, "ignore_eos": True, "seed": 0, **sampling}
            return str(self._server.handle_completions(request)["choices"][0]["text"])

        with ThreadPoolExecutor(self._slots) as pool:
            return list(pool.map(complete, prompts, lengths))
