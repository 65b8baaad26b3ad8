"""Refuses a model that cannot run in its number type, or would not fit in memory."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local.files import ModelFiles
from som_agents.llm.local.request import Precision

# Model types whose weights are nearly all in plain linear layers, under the names that their files use.
INT8_ARCHITECTURES = frozenset(
    {"gemma", "gemma2", "gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"}
)
BYTES_PER_WEIGHT: dict[Precision, float] = {"float32": 4.4, "bfloat16": 2.2, "int8": 1.2}
"""With the copies that loading makes."""
WORKING_BYTES = 1e9
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")


def check_fits(files: ModelFiles, dtype: Precision, device: torch.device) -> None:
    """No other number type ever takes the place of this one, since it would change the answers."""
    model, architecture = files.model, files.config.get("model_type")
    if dtype == "int8" and files.config.get("quantization_config"):
        raise BadInput(f"{model} is quantized already. dtype='int8' needs the model that it was made from.")
    if dtype == "int8" and architecture not in INT8_ARCHITECTURES:
        kinds = ", ".join(sorted(INT8_ARCHITECTURES))
        raise BadInput(f"dtype='int8' serves the model types {kinds}, and {model} is of the type {architecture}.")
    needs = {name: ((files.weights or 0) * size + WORKING_BYTES) / 1e9 for name, size in BYTES_PER_WEIGHT.items()}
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
