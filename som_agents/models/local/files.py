"""Finds a model's files: in a folder, in the Hugging Face cache, or by downloading them."""

import json
import sys
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from som_agents.core.errors import SomError

CONNECT_SECONDS = 10
WEIGHTS = "model*.safetensors"
SMALL_FILES = ("*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt")
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")


def model_folder(model: str) -> Path:
    """The folder with the model's files. The network is used only if some are missing."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if missing := _missing(folder):
            raise SomError(f"The folder {model} has no {missing}. Write it with save_pretrained().")
        return folder.resolve()
    try:
        config = try_to_load_from_cache(model, "config.json")
        if isinstance(config, str) and not _missing(Path(config).parent):
            return Path(config).parent.resolve()
        return _download(model).resolve()
    except SomError:
        raise
    except Exception as error:
        raise SomError(_advice(model, error)) from error


def _missing(folder: Path) -> str | None:
    if not (folder / "config.json").is_file():
        return "config.json"
    if not any((folder / name).is_file() for name in VOCABULARIES):
        return "tokenizer"
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else ["model.safetensors"]
    return next((f"{name} (only safetensors load)" for name in shards if not (folder / name).is_file()), None)


def _download(model: str) -> Path:
    # This asks once, where a download would retry for a long time.
    listing = model_info(model, timeout=CONNECT_SECONDS).siblings or []
    names = [file.rfilename for file in listing if "/" not in file.rfilename]
    weights = [name for name in names if fnmatch(name, WEIGHTS)]
    if not weights or "config.json" not in names:
        raise SomError(f"{model} has no transformers weights in safetensors form. Choose another model.")
    print(f"Downloading {model} from Hugging Face. This happens once.", file=sys.stderr)
    small = [name for name in names if any(fnmatch(name, pattern) for pattern in SMALL_FILES)]
    # One by one, since Ctrl-C would wait for a thread pool. Weights go last: they mark the copy as whole.
    paths = [hf_hub_download(model, name) for name in small + weights]
    return Path(paths[-1]).parent


def _advice(model: str, error: Exception) -> str:
    if isinstance(error, HFValidationError):
        return f"{model!r} is neither a folder nor a Hugging Face id such as owner/name. Check the path."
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
