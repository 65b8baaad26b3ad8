"""Reads a model's safetensors files one tensor at a time."""

import re
import zlib
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from som_agents.core.errors import SomError
from som_agents.llm.local.files import weight_files

_SAMPLED_VALUES = 256
_IN_A_LAYER = r"^(model\.)?layers\.\d(?!.*inv_freq)"


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._files = weight_files(folder)
        self._paths: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in self._files:
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    self._paths[name], self.shapes[name] = path, tuple(file.get_slice(name).get_shape())

    @property
    def identity(self) -> str:
        """Changes when the weights do."""
        stamps = repr([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in self._files])
        if all(path.resolve().parent.name == "blobs" for path in self._files):  # Hugging Face names them by content.
            return stamps
        # Other weights of one model have the same size, and a copy, an archive or an image may keep the time.
        samples = (self.tensor(name).flatten()[:_SAMPLED_VALUES].view(torch.uint8) for name in self.shapes)
        return f"{stamps} {zlib.crc32(b''.join(sample.numpy().tobytes() for sample in samples))}"

    def tensor(self, name: str) -> Tensor:
        """It is mapped from its file, so it takes memory only as far as it is read and as long as it is kept."""
        with safe_open(self._paths[name], "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor


def mismatch(folder: Path, name: str) -> SomError:
    return SomError(
        f"{folder} lacks weights such as {name}, or holds them in another shape. "
        "They must be those of the causal language model that its config.json describes."
    )


def check_all_used(folder: Path, unused: set[str]) -> None:
    """A head that only training needed may go unused, and so may `inv_freq`, which is now computed. A layer may not."""
    if lost := sorted(name for name in unused if re.search(_IN_A_LAYER, name)):
        raise SomError(f"{folder} holds weights such as {lost[0]} that go unused, so its config.json is not theirs.")
