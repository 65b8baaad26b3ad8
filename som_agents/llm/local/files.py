"""Finds a model's files, in a folder, in the Hugging Face cache or by downloading them, and reads them."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from safetensors import SafetensorError, safe_open

from som_agents.core.errors import SomError

CONNECT_SECONDS = 10
# Only what loading reads: a repository may also list training logs, which mirrors leave out.
SMALL_FILES = ("*config.json", "*token*.json", "*.index.json", "chat_template.*", "*.model", "merges.txt", "vocab.*")
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")

Check = Callable[[dict[str, Any], int], None]
"""Takes a model's config and its number of parameters, and may refuse it."""


def model_folder(model: str, before_download: Check = lambda *_: None) -> Path:
    """The folder with the model's files. The network is used only if some are missing."""
    if (folder := Path(model).expanduser()).is_dir():
        if missing := _missing(folder):
            raise SomError(f"The folder {model} has no {missing}. Write it with save_pretrained().")
        return folder.resolve()
    try:
        config = try_to_load_from_cache(model, "config.json")
        if not isinstance(config, str) or _missing(Path(config).parent):
            config = _download(model, before_download)
    except SomError:
        raise
    except Exception as error:
        raise SomError(_advice(model, error)) from error
    return Path(config).parent.resolve()


class Checkpoint:
    """A model's safetensors files, read one tensor at a time."""

    def __init__(self, folder: Path) -> None:
        self.config, self.files = _json(folder / "config.json"), _weight_files(folder)
        self.shapes, self._paths = dict[str, tuple[int, ...]](), dict[str, Path]()
        for path in self.files:
            with _reading(path), safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    self._paths[name], self.shapes[name] = path, tuple(file.get_slice(name).get_shape())
        self.parameters = sum(map(math.prod, self.shapes.values()))

    def tensor(self, name: str) -> Any:
        """It is mapped from its file, so it takes memory only as far as it is read and as long as it is kept."""
        with safe_open(self._paths[name], "pt") as file:
            return file.get_tensor(name)


def _weight_files(folder: Path) -> list[Path]:
    """Those that transformers reads. Saving a model whole may leave an older one's index beside it."""
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.is_file() or not index.is_file():
        return [whole]
    return [folder / name for name in sorted(set(_json(index)["weight_map"].values()))]


def _missing(folder: Path) -> str | None:
    if not (folder / "config.json").is_file():
        return "config.json"
    if not any((folder / name).is_file() for name in VOCABULARIES):
        return "tokenizer"
    return next((f"{path.name} (only safetensors load)" for path in _weight_files(folder) if not path.is_file()), None)


def _json(path: Path) -> dict[str, Any]:
    with _reading(path):
        return dict(json.loads(path.read_bytes()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, TypeError) as error:
        # Hugging Face's cache holds a link, and would link to the damaged file again.
        advice = "Replace it, or delete it if it is in Hugging Face's cache, so that it is downloaded again."
        raise SomError(f"{path.resolve()} is damaged or incomplete ({error}). {advice}") from error


def _download(model: str, check: Check) -> str:
    """Gives the path of its config."""
    # This asks once, where a download would retry for a long time.
    info = model_info(model, timeout=CONNECT_SECONDS, files_metadata=True)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or [] if "/" not in file.rfilename}
    weights = [name for name in sizes if fnmatch(name, "model*.safetensors")]
    if not weights or "config.json" not in sizes:
        raise SomError(f"{model} has no transformers weights in safetensors form. Choose another model.")
    config = _json(Path(path := hf_hub_download(model, "config.json")))
    width = 4 if (config.get("dtype") or config.get("torch_dtype")) == "float32" else 2
    # Mirrors often give only the files' sizes.
    check(config, info.safetensors.total if info.safetensors else sum(sizes[name] for name in weights) // width)
    print(f"Downloading {model} from Hugging Face. This happens once.", file=sys.stderr)
    # One by one, since Ctrl-C would wait for a thread pool. Weights go last: they mark the copy as whole.
    for name in (*(name for name in sizes if any(fnmatch(name, pattern) for pattern in SMALL_FILES)), *weights):
        hf_hub_download(model, name)
    return path


def _advice(model: str, error: Exception) -> str:
    if isinstance(error, HFValidationError):
        options = " A name may end in ,dtype=int8 with no space. Other options go in a model table." * ("=" in model)
        return f"{model!r} is neither a folder nor a Hugging Face id such as owner/name. Check the path.{options}"
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        advice = "Check the name. For a gated or private model, run `hf auth login`."
        return f"{model!r} is not a folder, and Hugging Face has no such model or refuses access. {advice}"
    reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
    advice = "Check the connection, the disk and HF_HUB_OFFLINE, or give a folder that holds the model."
    return f"Could not download {model!r} ({reason}). {advice}"
