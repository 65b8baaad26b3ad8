"""Finds a model's files: in a folder, in the Hugging Face cache, or by downloading them."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from safetensors import SafetensorError, safe_open

from som_agents.core.errors import SomError

CONNECT_SECONDS = 10
WEIGHTS = "model*.safetensors"
# Only what loading reads: a repository may also list training logs, which mirrors leave out.
SMALL_FILES = ("*config.json", "*token*.json", "*.index.json", "chat_template.*", "*.model", "merges.txt", "vocab.*")
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")


@dataclass(frozen=True)
class ModelFiles:
    """What is known of a model before its weights are downloaded."""

    model: str
    folder: Path
    weights: int | None
    """The number of parameters."""
    to_download: tuple[str, ...] = ()

    @property
    def config(self) -> dict[str, Any]:
        return _config(self.folder)

    def download(self) -> Path:
        if self.to_download:
            notify(f"Downloading {self.model} from Hugging Face. This happens once.")
        with _advising(self.model):
            # One by one, since Ctrl-C would wait for a thread pool.
            paths = [hf_hub_download(self.model, name) for name in self.to_download]
        return (Path(paths[-1]).parent if paths else self.folder).resolve()


def find_model(model: str) -> ModelFiles:
    """The network is used only if some of the model's files are missing."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if missing := _missing(folder):
            raise SomError(f"The folder {model} has no {missing}. Write it with save_pretrained().")
    else:
        with _advising(model):
            config = try_to_load_from_cache(model, "config.json")
            if not isinstance(config, str) or _missing(folder := Path(config).parent):
                return _on_the_hub(model)
    return ModelFiles(model, folder, sum(map(_count_weights, weight_files(folder))))


def model_folder(model: str) -> Path:
    """The folder with the model's files, which are downloaded if need be."""
    return find_model(model).download()


def weight_files(folder: Path) -> list[Path]:
    """Those that transformers reads. Saving a model whole may leave an older one's index beside it."""
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.is_file() or not index.is_file():
        return [whole]
    with _reading(index):
        return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]


def notify(text: str) -> None:
    print(text, file=sys.stderr)


def _missing(folder: Path) -> str | None:
    if not (folder / "config.json").is_file():
        return "config.json"
    if not any((folder / name).is_file() for name in VOCABULARIES):
        return "tokenizer"
    return next((f"{path.name} (only safetensors load)" for path in weight_files(folder) if not path.is_file()), None)


def _config(folder: Path) -> dict[str, Any]:
    with _reading(path := folder / "config.json"):
        return dict(json.loads(path.read_bytes()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        # Hugging Face's cache holds a link, and would link to the damaged file again.
        raise SomError(
            f"{path.resolve()} is damaged or incomplete ({error}). "
            "Replace it, or delete it if it is in Hugging Face's cache, so that it is downloaded again."
        ) from error


def _count_weights(path: Path) -> int:
    with _reading(path), safe_open(path, "numpy") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118


def _on_the_hub(model: str) -> ModelFiles:
    # This asks once, where a download would retry for a long time.
    info = model_info(model, timeout=CONNECT_SECONDS, files_metadata=True)
    names = [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]
    weights = [name for name in names if fnmatch(name, WEIGHTS)]
    if not weights or "config.json" not in names:
        raise SomError(f"{model} has no transformers weights in safetensors form. Choose another model.")
    small = [name for name in names if any(fnmatch(name, pattern) for pattern in SMALL_FILES)]
    folder = Path(hf_hub_download(model, "config.json")).parent
    if info.safetensors:
        count = info.safetensors.total
    else:  # Mirrors often give only the files' sizes.
        config = _config(folder)
        width = 4 if (config.get("dtype") or config.get("torch_dtype")) == "float32" else 2
        count = sum(file.size or 0 for file in info.siblings or [] if file.rfilename in weights) // width
    # Weights go last: they mark the copy as whole.
    return ModelFiles(model, folder, count or None, (*small, *weights))


@contextmanager
def _advising(model: str) -> Iterator[None]:
    try:
        yield
    except SomError:
        raise
    except Exception as error:
        raise SomError(_advice(model, error)) from error


def _advice(model: str, error: Exception) -> str:
    if isinstance(error, HFValidationError):
        options = " A name may end in ,dtype=int8 with no space. Other options go in a model table." * ("=" in model)
        return f"{model!r} is neither a folder nor a Hugging Face id such as owner/name. Check the path.{options}"
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"{model!r} is not a folder, and Hugging Face has no such model or refuses access. "
            "Check the name. For a gated or private model, run `hf auth login`."
        )
    reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
    return (
        f"Could not download {model!r} ({reason}). "
        "Check the connection, the disk and HF_HUB_OFFLINE, or give a folder that holds the model."
    )
