"""Loads a model onto a device, unless it cannot run in its number type, would not fit, or is not what it claims."""

import os
import re
from contextlib import suppress
from logging import ERROR
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local.int8 import SAFELY, Int8Loader
from som_agents.llm.local.request import Precision, Weights

# Model types whose weights are nearly all in plain linear layers, under the names that their files use.
INT8_ARCHITECTURES = frozenset(
    {"gemma", "gemma2", "gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"}
)
BYTES_PER_WEIGHT: dict[Precision, float] = {"float32": 4.4, "bfloat16": 2.2, "int8": 1.2}
"""With the copies that loading makes."""
WORKING_BYTES = 1e9
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")

# A head that only training needed may go unused, and so may `inv_freq`, which is now computed. A layer may not.
_IN_A_LAYER = r"^(model\.)?layers\.\d(?!.*inv_freq)"


def choose_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device  # Proves that it exists, and names "cuda" as "cuda:0".
    except Exception as error:
        raise BadInput(f"torch cannot use the device {name!r} here. Leave it out, or try 'cpu'.") from error


def check_fits(weights: Weights, device: torch.device, config: dict[str, Any], parameters: int) -> None:
    """No other number type ever takes the place of this one, since it would change the answers."""
    model, dtype, architecture = weights.model, weights.dtype, config.get("model_type")
    if dtype == "int8" and config.get("quantization_config"):
        raise BadInput(f"{model} is quantized already. dtype='int8' needs the model that it was made from.")
    if dtype == "int8" and architecture not in INT8_ARCHITECTURES:
        kinds = ", ".join(sorted(INT8_ARCHITECTURES))
        raise BadInput(f"dtype='int8' serves the model types {kinds}, and {model} is of the type {architecture}.")
    needs = {name: (parameters * size + WORKING_BYTES) / 1e9 for name, size in BYTES_PER_WEIGHT.items()}
    if needs[dtype] <= (free := free_bytes(device) / 1e9):
        return
    smallest: Precision = "int8" if architecture in INT8_ARCHITECTURES else "bfloat16"
    advice = "Free some memory, choose a smaller model, or use a server or an API"
    if needs[smallest] <= free:
        advice = f"Write local:{model},dtype={smallest}, which needs {needs[smallest]:.1f} GB"
    raise SomError(f"{model} needs about {needs[dtype]:.1f} GB in {dtype}, and {free:.1f} GB is free. {advice}.")


def free_bytes(device: torch.device) -> float:
    if stated := os.environ.get("SOM_MEMORY_GB"):
        with suppress(ValueError):
            if float(stated) > 0:
                return float(stated) * 1e9
        raise BadInput(f"SOM_MEMORY_GB must be a positive number, not {stated!r}.")
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    rooms = [psutil.virtual_memory().available]
    with suppress(OSError):  # What a container or a batch job may still use. Cached files can go.
        own = Path(_OWN_GROUPS.read_text().rpartition("::/")[2].strip())
        for group in (_CONTROL_GROUPS / path for path in (own, *own.parents)):
            with suppress(OSError, ValueError, KeyError):
                used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())["anon"]
                rooms.append(int((group / "memory.max").read_text()) - int(used))
    return float(max(min(rooms), 0))


def load(folder: Path, device: torch.device, precision: Precision) -> tuple[Any, Any]:
    """The model and its tokenizer, with none of transformers' notices and progress bars."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(ERROR)
    hook = logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, **SAFELY)
        if precision == "int8":
            loader = Int8Loader(folder)
            _check_names(folder, loader.missing, loader.unused)
            model = loader.load(device)
        else:
            # Its own error would not name the weights of another shape.
            how = {"use_safetensors": True, "ignore_mismatched_sizes": True, "output_loading_info": True, **SAFELY}
            loaded: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, precision), **how)
            model, report = loaded
            missing = [*report["missing_keys"], *(name for name, *_shapes in report["mismatched_keys"])]
            _check_names(folder, missing, report["unexpected_keys"])
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
    return model.eval().requires_grad_(False).to(device), tokenizer


def _check_names(folder: Path, missing: list[str], unused: set[str]) -> None:
    """transformers would fill the gaps with random numbers."""
    if missing:
        advice = "They must be those of the causal language model that its config.json describes."
        raise SomError(f"{folder} lacks weights such as {min(missing)}, or holds them in another shape. {advice}")
    if lost := [name for name in unused if re.search(_IN_A_LAYER, name)]:
        raise SomError(f"{folder} holds weights such as {min(lost)} that go unused, so its config.json is not theirs.")
