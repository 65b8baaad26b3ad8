"""Reads a model's safetensors files one tensor at a time."""

from pathlib import Path

from safetensors import safe_open
from torch import Tensor

from som_agents.models.local.files import weight_files


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        paths = weight_files(folder)
        self.identity = repr([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths])
        """Changes when the weights do."""
        self._paths: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in paths:
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    self._paths[name], self.shapes[name] = path, tuple(file.get_slice(name).get_shape())

    def tensor(self, name: str) -> Tensor:
        """It is mapped from its file, so it takes memory only as far as it is read and as long as it is kept."""
        with safe_open(self._paths[name], "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor
