"""Loads a model and its tokenizer from a folder, quietly, onto a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from som_agents.core.errors import BadInput, SomError
from som_agents.models.local.request import Precision


def choose_device(name: str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.empty(0, device=name).device  # Proves that it exists, and names "cuda" as "cuda:0".
    except Exception as error:
        raise BadInput(f"torch cannot use the device {name!r} here. Leave it out, or try 'cpu'.") from error
    return device


def choose_dtype(name: Precision | None, device: torch.device) -> torch.dtype:
    # Never float16, which overflows in models that were trained in bfloat16.
    native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if name == "bfloat16" or (native and not name) else torch.float32


def load(folder: Path, device: torch.device, dtype: torch.dtype) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    with _quiet():
        tokenizer = AutoTokenizer.from_pretrained(folder, **safely)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **safely
        )
    model, report = loaded
    # transformers would fill the gaps with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise SomError(f"{folder} lacks weights such as {missing[0]}. Choose a causal language model.")
    model.requires_grad_(False).to(device)
    return model, tokenizer


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity(ERROR)
    hook = logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
