"""Chooses the number type in which a model fits in memory, or refuses the model."""

import os
from collections.abc import Collection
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


def usual_precision(device: torch.device) -> Precision:
    # Never float16, which overflows in models that were trained in bfloat16.
    return "bfloat16" if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8 else "float32"


def choose_precision(
    files: ModelFiles, wanted: Precision | None, device: torch.device, loaded: Collection[str] = ()
) -> tuple[Precision, str | None]:
    """The number type, and a notice if it is not the usual one. The types that are `loaded` need no more memory."""
    model, architecture, weights = files.model, files.architecture, files.weights
    if wanted == "int8" and files.is_quantized:
        raise BadInput(f"{model} is quantized already. dtype='int8' needs the model that it was made from.")
    can_quantize = architecture in INT8_ARCHITECTURES and not files.is_quantized
    if wanted == "int8" and not can_quantize:
        kinds = ", ".join(sorted(INT8_ARCHITECTURES))
        raise BadInput(f"dtype='int8' serves the model types {kinds}, and {model} is of the type {architecture}.")
    usual = wanted or usual_precision(device)
    if weights is None or usual in loaded:
        return usual, None
    free = free_bytes(device)
    needs = {name: weights * size + WORKING_BYTES for name, size in BYTES_PER_WEIGHT.items()}
    if needs[usual] <= free:
        return usual, None
    shortage = f"{model} needs about {_gb(needs[usual])} of memory in {usual}, and {_gb(free)} is free"
    smallest: Precision = "int8" if can_quantize else "bfloat16"
    if needs[smallest] > free and smallest not in loaded:
        least = "" if smallest == usual else f" Even in {smallest} it needs {_gb(needs[smallest])}."
        fitting = max(free - WORKING_BYTES, 0) / BYTES_PER_WEIGHT["int8"] / 1e9
        smaller = f"a model of at most {fitting:.1f} billion parameters" if fitting >= 0.1 else "a smaller model"
        raise SomError(f"{shortage}.{least} Free some memory, choose {smaller}, or use a server or an API.")
    if wanted or not can_quantize:
        raise SomError(f"{shortage}. Set dtype='{smallest}', which needs {_gb(needs[smallest])}.")
    return "int8", f"{shortage}, so it runs in 8 bits, which changes some answers. Set dtype='int8' to keep to that."


def free_bytes(device: torch.device) -> float:
    if stated := os.environ.get("SOM_MEMORY_GB"):
        with suppress(ValueError):
            if float(stated) > 0:
                return float(stated) * 1e9
        raise BadInput(f"SOM_MEMORY_GB must be a positive number, not {stated!r}.")
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [psutil.virtual_memory().available, *_container_room()]
    with suppress(AttributeError):  # Only Linux and FreeBSD have `ulimit -v`.
        process = psutil.Process()
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return float(max(min(limits), 0))


def _container_room() -> list[int]:
    """What a container or a batch job may still use, in either version of control groups. Cached files can go."""
    rooms = []
    for controller, limit, used in (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")):
        own = _own_group(controller)
        for group in (_CONTROL_GROUPS / controller / path for path in (own, *own.parents)):
            with suppress(OSError, ValueError, KeyError):
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                rooms.append(int((group / limit).read_text()) - int(counts[used]))
    return rooms


def _own_group(controller: str) -> Path:
    with suppress(OSError, ValueError):
        for _, controllers, group in (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()):
            if controller in controllers.split(","):
                return Path(group.lstrip("/"))
    return Path()


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"
