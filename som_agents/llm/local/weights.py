"""Loads a model and its tokenizer from a folder, quietly, onto a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from som_agents.core.errors import BadInput
from som_agents.llm.local.checkpoint import check_all_used, mismatch
from som_agents.llm.local.int8 import load_int8
from som_agents.llm.local.request import Precision

_SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def choose_device(name: str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.empty(0, device=name).device  # Proves that it exists, and names "cuda" as "cuda:0".
    except Exception as error:
        raise BadInput(f"torch cannot use the device {name!r} here. Leave it out, or try 'cpu'.") from error
    return device


def load(folder: Path, device: torch.device, precision: Precision) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    with _quiet():
        tokenizer = AutoTokenizer.from_pretrained(folder, **_SAFELY)
        model = load_int8(folder, device) if precision == "int8" else _load_floats(folder, device, precision)
    return model, tokenizer


def _load_floats(folder: Path, device: torch.device, precision: Precision) -> Any:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=getattr(torch, precision),
        use_safetensors=True,
        ignore_mismatched_sizes=True,  # Its own error would not name them.
        output_loading_info=True,
        **_SAFELY,
    )
    model, report = loaded
    # transformers would fill the gaps with random numbers.
    if missing := [*report["missing_keys"], *(name for name, *_shapes in report["mismatched_keys"])]:
        raise mismatch(folder, min(missing))
    check_all_used(folder, set(report["unexpected_keys"]))
    return model.requires_grad_(False).to(device)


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
