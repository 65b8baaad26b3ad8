"""Sentence embeddings from a small encoder in this process."""

import threading
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from typing import Any

from som_agents.core.errors import SomError

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

_MOST_TOKENS = 256
_in_use = threading.Lock()


def embed(model: str, text: str) -> list[float]:
    """The mean-pooled embedding by a Hugging Face encoder, which loads on first use.

    Texts go one by one: padding would make a text's vector depend, in its last digits, on its batch.
    """
    with _in_use:
        import torch

        tokenizer, encoder = _load(model)
        with torch.inference_mode():
            tokens = tokenizer(text, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt")
            vector: list[float] = encoder(**tokens).last_hidden_state[0].mean(dim=0).tolist()
    return vector


@cache
def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    bars: Any = import_module("transformers.utils.logging")
    for cached_only in (True, False):
        with suppress(OSError, ValueError), ExitStack() as restore:
            # A download deserves a bar. A second's loading does not.
            if cached_only and bars.is_progress_bar_enabled():
                bars.disable_progress_bar()
                restore.callback(bars.enable_progress_bar)
            tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=cached_only)
            return tokenizer, AutoModel.from_pretrained(name, local_files_only=cached_only, use_safetensors=True).eval()
    raise SomError(f"Cannot load the embedder {name}. Check its name and the connection, or give a folder.")
