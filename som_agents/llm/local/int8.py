"""Loads a model with 8-bit linear layers, a layer at a time, so that its float weights are never all in memory."""

import hashlib
import os
import sys
import tempfile
import threading
import warnings
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from som_agents.core.cache import cache_folder
from som_agents.core.errors import SomError
from som_agents.llm.local.files import Checkpoint
from som_agents.llm.local.int8_linear import Int8Linear, Matrix, quantize
from som_agents.llm.local.layers import replace_linear_layers

SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
FORMAT = 1
"""Part of the cache folder's name. Raise it whenever the rotation or the rounding changes."""
_SAMPLED_VALUES = 256


class Int8Loader:
    """Each matrix's 8-bit form is kept on disk with a checksum. One that is missing or damaged is made again."""

    def __init__(self, folder: Path) -> None:
        self._checkpoint, self._model = Checkpoint(folder), _without_weights(folder)
        self._cache = cache_folder() / "int8" / _identity(self._checkpoint)
        self._write_error: Exception | None = None
        parameters = dict(self._model.named_parameters(remove_duplicate=False))
        # A file holds tied weights under one of their names, and a model saved without its head has no prefix.
        aliases = defaultdict[Tensor, list[str]](list)
        for name, parameter in parameters.items():
            aliases[parameter] += [name, name.removeprefix(f"{self._model.base_model_prefix}.")]
        self._stored = {
            name: alias
            for name, parameter in parameters.items()
            for alias in (*aliases[parameter], name)
            if self._checkpoint.shapes.get(alias) == tuple(parameter.shape)
        }
        self.missing = [name for name in parameters if name not in self._stored]
        self.unused = self._checkpoint.shapes.keys() - self._stored.values()

    def load(self, device: torch.device) -> Any:
        for name, stored in self._stored.items():
            path, _, own = name.rpartition(".")
            module, tensor = self._model.get_submodule(path), self._checkpoint.tensor(stored)
            if isinstance(module, nn.Embedding):  # Few of its rows are ever read, so it stays in its file.
                module.weight = nn.Parameter(tensor)
                module.register_forward_hook(lambda _module, _tokens, rows: rows.float())
            elif type(module) is not nn.Linear or own == "bias":
                setattr(module, own, nn.Parameter(tensor.to(torch.float32, copy=True)))
        if not os.path.isdir(self._cache):  # noqa: PTH112 (Path.is_dir raises in another user's folder)
            print(f"Converting the model to 8 bits, into {self._cache}. This happens once.", file=sys.stderr)

        def converted(name: str, layer: nn.Linear) -> nn.Module:
            return Int8Linear.of(self._matrix(self._stored[f"{name}.weight"]), layer.bias, device)

        # torch means to drop these functions. Without them an `Int8Linear` multiplies in floating point.
        warnings.filterwarnings("ignore", ".*quantized tensor creation functions", module=Int8Linear.__module__)
        replace_linear_layers(self._model, converted)
        if error := self._write_error:
            print(f"The 8-bit weights could not be kept ({error}), so each start converts them.", file=sys.stderr)
        return self._model

    def _matrix(self, name: str) -> Matrix:
        path = self._cache / f"{name}.safetensors"
        with suppress(OSError, SafetensorError, ValueError, RuntimeError, TypeError), safe_open(path, "pt") as file:
            integers, scales = file.get_tensor("integers"), file.get_tensor("scales")
            if file.metadata() == _checksum(name, integers, scales):
                return integers, scales
        integers, scales = quantize(self._checkpoint.tensor(name))
        if not torch.isfinite(scales).all():
            raise SomError(f"The model's weight {name} holds values that are not numbers, so its file is damaged.")
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            # Another process may be loading the same model, and must never see half a file.
            with tempfile.TemporaryDirectory(dir=self._cache) as scratch:
                draft = Path(scratch, "draft")
                save_file({"integers": integers, "scales": scales}, draft, _checksum(name, integers, scales))
                draft.replace(path)
        except (OSError, SafetensorError) as error:
            self._write_error = error
        return integers, scales


def _without_weights(folder: Path) -> Any:
    """The model with its parameters on the meta device. Its buffers, which no file holds, are real."""
    loader = threading.get_ident()

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        ours = threading.get_ident() == loader and not parameter.is_meta
        return nn.Parameter(parameter.to("meta")) if ours else None

    config = AutoConfig.from_pretrained(folder, **SAFELY)
    with register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False)  # type: ignore[no-untyped-call]
    if (folder / "generation_config.json").is_file():
        model.generation_config = GenerationConfig.from_pretrained(folder, local_files_only=True)
    return model


def _identity(checkpoint: Checkpoint) -> str:
    """Changes when the weights do."""
    stamps = repr([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in checkpoint.files])
    if any(path.resolve().parent.name != "blobs" for path in checkpoint.files):  # Hugging Face names them by content.
        # Other weights of one model have the same size, and a copy, an archive or an image may keep the time.
        samples = (checkpoint.tensor(name).flatten()[:_SAMPLED_VALUES].view(torch.uint8) for name in checkpoint.shapes)
        stamps += f" {zlib.crc32(b''.join(sample.numpy().tobytes() for sample in samples))}"
    return hashlib.sha256(f"{FORMAT} {stamps}".encode()).hexdigest()[:16]


def _checksum(name: str, *tensors: Tensor) -> dict[str, str]:
    total = zlib.crc32(name.encode())
    for tensor in tensors:
        total = zlib.crc32(tensor.numpy().data, zlib.crc32(f"{tensor.dtype}{[*tensor.shape]}".encode(), total))
    return {"checksum": str(total)}
