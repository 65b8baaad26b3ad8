"""A trained encoder as plain arrays, and its cache. Only training needs torch."""

import logging
import tempfile
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from som_agents.core.cache import cache_folder

log = logging.getLogger("som_agents")

FORMAT = 1
"""Part of each file's name. Raise it whenever the arrays or the training change."""

Floats = NDArray[np.float32]


class Encoder(NamedTuple):
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def encode(self, rows: Floats) -> Floats:
        return np.maximum(rows @ self.hidden + self.hidden_bias, 0) @ self.output + self.output_bias


def trained_encoder(inputs: Floats, moves: list[int], latent: int, seed: int, title: str) -> Encoder:
    """The encoder for exactly this training data: from the cache, or trained now and then cached."""
    key = blake2b(inputs.tobytes() + repr((inputs.shape, moves, latent, seed)).encode(), digest_size=12)
    folder = cache_folder()
    path = folder / "encoders" / f"v{FORMAT}-{key.hexdigest()}.npz"
    try:
        return read_encoder(path, inputs.shape[1], latent)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except Exception as error:  # zipfile and numpy have a dozen errors for a damaged file.
        log.warning("The cached encoder %s is damaged (%s), so it is trained again.", path, type(error).__name__)
    from som_agents.retrieval.autoencoder import train

    encoder = train(inputs, moves, latent, seed, title)
    try:
        _write(encoder, path)
    except OSError as error:
        log.warning("The encoder cannot be cached in %s (%s). Set SOM_CACHE to another folder.", folder, error.strerror)
    return encoder


def read_encoder(path: Path, width: int, latent: int) -> Encoder:
    # The archive's checksums catch changed bytes.
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        encoder = Encoder(*(arrays[name] for name in Encoder._fields))
    code = encoder.encode(np.ones((1, width), np.float32))
    if code.shape != (1, latent) or not np.isfinite(code).all():
        raise ValueError("These are not the weights of this encoder.")
    return encoder


def _write(encoder: Encoder, path: Path) -> None:
    """In one step, so that a reader, or another process that writes it too, never meets half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch) / path.name
        np.savez(draft, **encoder._asdict())
        draft.replace(path)
