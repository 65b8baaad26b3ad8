"""Keeps each matrix's 8-bit form on disk, so that a model is quantized once."""

import hashlib
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from som_agents.core.errors import SomError
from som_agents.llm.local.checkpoint import Checkpoint
from som_agents.llm.local.int8_linear import Matrix, quantize

FORMAT = 1
"""Part of each folder's name. Raise it whenever the rotation or the rounding changes."""


class Int8Cache:
    """One file for each matrix, with a checksum. A file that is missing or damaged is made again."""

    def __init__(self, checkpoint: Checkpoint, root: Path) -> None:
        self._checkpoint = checkpoint
        self.folder = root / hashlib.sha256(f"{FORMAT} {checkpoint.identity}".encode()).hexdigest()[:16]
        self.write_error: Exception | None = None

    def holds(self, name: str) -> bool:
        with suppress(OSError):  # The folder may be another user's.
            return self._path(name).is_file()
        return False

    def matrix(self, name: str) -> Matrix:
        if self.holds(name):
            with suppress(OSError, SafetensorError, ValueError, RuntimeError, TypeError):
                return self._read(name)
        integers, scales = quantize(self._checkpoint.tensor(name))
        if not torch.isfinite(scales).all():
            raise SomError(f"The model's weight {name} holds values that are not numbers, so its file is damaged.")
        try:
            self._write(name, integers, scales)
        except (OSError, SafetensorError) as error:
            self.write_error = error
        return integers, scales

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _read(self, name: str) -> Matrix:
        with safe_open(self._path(name), "pt") as file:
            integers, scales = file.get_tensor("integers"), file.get_tensor("scales")
            if (file.metadata() or {}).get("checksum") != _checksum(name, integers, scales):
                raise ValueError("The checksum differs.")
        return integers, scales

    def _write(self, name: str, integers: Tensor, scales: Tensor) -> None:
        if self.write_error:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        # Another process may be loading the same model, and must never see half a file.
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            draft = Path(scratch, "draft")
            save_file({"integers": integers, "scales": scales}, draft, {"checksum": _checksum(name, integers, scales)})
            draft.replace(self._path(name))


def _checksum(name: str, *tensors: Tensor) -> str:
    total = zlib.crc32(name.encode())
    for tensor in tensors:
        total = zlib.crc32(tensor.numpy().data, zlib.crc32(f"{tensor.dtype}{[*tensor.shape]}".encode(), total))
    return str(total)
