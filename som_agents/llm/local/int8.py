"""Loads a model with 8-bit linear layers, a layer at a time, so that its float weights are never all in memory."""

import threading
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from som_agents.core.cache import cache_folder
from som_agents.llm.local.batched import can_batch
from som_agents.llm.local.checkpoint import Checkpoint, check_all_used, mismatch
from som_agents.llm.local.files import notify
from som_agents.llm.local.fused import fuse_layers
from som_agents.llm.local.int8_cache import Int8Cache
from som_agents.llm.local.int8_linear import int8_linear
from som_agents.llm.local.linear import replace_layers


class _Unread(nn.Module):
    """Stands for a linear layer until its weights, which are these matrices one below the other, are read."""

    def __init__(self, names: list[str], bias: Tensor | None) -> None:
        super().__init__()
        self.names, self.bias = names, bias

    @staticmethod
    def joined(*parts: Any) -> "_Unread":
        bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
        return _Unread([name for part in parts for name in part.names], bias)


def load_int8(folder: Path, device: torch.device) -> Any:
    checkpoint = Checkpoint(folder)
    model = _without_weights(folder)
    matrices = _read_all_but_matrices(model, checkpoint, folder, device)
    model.eval().requires_grad_(False).to(device)
    if can_batch(model.config):
        fuse_layers(model, _Unread.joined)

    cache = Int8Cache(checkpoint, cache_folder() / "int8")
    if not all(map(cache.holds, matrices)):
        notify(f"Converting the model to 8 bits, into {cache.folder}. This happens once.")

    def read(layer: Any) -> nn.Module:
        return int8_linear([cache.matrix(name) for name in layer.names], layer.bias, device)

    # torch means to drop these functions. Without them `int8_linear` multiplies in floating point.
    warnings.filterwarnings("ignore", ".*quantized tensor creation functions", module=int8_linear.__module__)
    replace_layers(model, _Unread, read)
    if cache.write_error:
        notify(f"The 8-bit weights could not be kept ({cache.write_error}), so the next start converts them again.")
    return model


def _without_weights(folder: Path) -> Any:
    """The model with its parameters on the meta device. Its buffers, which no file holds, are real."""
    loader = threading.get_ident()

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        ours = threading.get_ident() == loader and not parameter.is_meta
        return nn.Parameter(parameter.to("meta")) if ours else None

    config = AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    with register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False)  # type: ignore[no-untyped-call]
    if (folder / "generation_config.json").is_file():
        model.generation_config = GenerationConfig.from_pretrained(folder, local_files_only=True)
    return model


def _read_all_but_matrices(model: Any, checkpoint: Checkpoint, folder: Path, device: torch.device) -> list[str]:
    """Leaves `_Unread` in the place of each linear layer, and gives the names of their matrices."""
    aliases = defaultdict(list)  # A file holds tied weights under one of their names.
    for name, parameter in model.named_parameters(remove_duplicate=False):
        aliases[parameter].append(name)

    unused = set(checkpoint.shapes)

    def stored_name(own: str, parameter: nn.Parameter) -> str:
        names = [own, *aliases[parameter]]
        # A model that was saved without its head has no prefix.
        for name in (*names, *(name.removeprefix(f"{model.base_model_prefix}.") for name in names)):
            if checkpoint.shapes.get(name) == tuple(parameter.shape):
                unused.discard(name)
                return name
        raise mismatch(folder, own)

    matrices = []
    for path, module in list(model.named_modules()):
        stored = {own: stored_name(f"{path}.{own}", value) for own, value in module.named_parameters(recurse=False)}
        if type(module) is nn.Linear:
            bias = checkpoint.tensor(stored["bias"]).to(device, torch.float32) if "bias" in stored else None
            model.set_submodule(path, _Unread([stored["weight"]], bias))
            matrices.append(stored["weight"])
        elif isinstance(module, nn.Embedding):
            # Few of its rows are ever read, so it stays in its file.
            module.weight = nn.Parameter(checkpoint.tensor(stored["weight"]))
            module.register_forward_hook(lambda _module, _tokens, rows: rows.float())
        else:
            for own, name in stored.items():
                setattr(module, own, nn.Parameter(checkpoint.tensor(name).to(torch.float32, copy=True)))
    check_all_used(folder, unused)
    return matrices
