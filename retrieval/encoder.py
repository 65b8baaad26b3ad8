"""The contrastive autoencoder of Entropy-Guided In-Context Learning (Equations 3 to 7), and its cache.

A trained encoder is plain arrays, so only training needs torch. The paper gives no sizes, margin, weight or
optimizer. These were chosen on databases 100 to 102.
"""

import logging
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import trange

from som_agents.core.cache import cache_folder
from som_agents.core.errors import SomError
from som_agents.core.text_files import replacing
from som_agents.retrieval.index import Floats

log = logging.getLogger("som_agents")

HIDDEN, STEPS, BATCH, LEARNING_RATE = 128, 600, 192, 0.01
MARGIN, CONTRAST_WEIGHT = 2.0, 100.0
FORMAT = 1
"""Part of each file's name. Raise it whenever the arrays or the training change."""


class Network(NamedTuple):
    """Two layers, whose weights are arrays or, in training, tensors."""

    hidden: Any
    hidden_bias: Any
    output: Any
    output_bias: Any

    def __call__(self, rows: Any) -> Any:
        return (rows @ self.hidden + self.hidden_bias).clip(min=0) @ self.output + self.output_bias


def trained_encoder(inputs: Floats, moves: list[int], latent: int, seed: int, title: str) -> Network:
    """The encoder for exactly this training data: from the cache, or trained now and then cached."""
    key = blake2b(inputs.tobytes() + repr((inputs.shape, moves, latent, seed)).encode(), digest_size=12)
    path = cache_folder() / "encoders" / f"v{FORMAT}-{key.hexdigest()}.npz"
    try:
        if path.exists():
            return read_encoder(path, inputs.shape[1], latent)
    except Exception as error:  # zipfile and numpy have a dozen errors for a damaged file.
        log.warning("The cached encoder %s is damaged (%s), so it is trained again.", path, type(error).__name__)
    encoder = _train(inputs, moves, latent, seed, title)
    try:
        with replacing(path) as file:
            np.savez(file.buffer, **encoder._asdict())
    except SomError as error:
        log.warning("The encoder cannot be cached. %s Set SOM_CACHE to another folder.", error)
    return encoder


def read_encoder(path: Path, width: int, latent: int) -> Network:
    # The archive's checksums catch changed bytes.
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        encoder = Network(**arrays)
    code = encoder(np.ones((1, width), np.float32))
    if code.shape != (1, latent) or not np.isfinite(code).all():
        raise ValueError("These are not the weights of this encoder.")
    return encoder


def contrastive_loss(codes: Any, moves: Any, margin: float) -> Any:
    """Equation 6, as a mean over all pairs in the batch."""
    lengths = codes.square().sum(dim=1)
    # The floor keeps the root's gradient finite for a board paired with itself.
    squared = (lengths[:, None] + lengths - 2 * codes @ codes.T).clamp(min=1e-9)
    apart = (margin - squared.sqrt()).relu().square()
    return squared.where(moves[:, None] == moves, apart).mean()


def _train(inputs: Floats, moves: list[int], latent: int, seed: int, title: str) -> Network:
    """An encoder under which boards can be rebuilt, and those with the same best move lie close."""
    import torch

    # Weights and batches come from numpy, so that torch's global generator is left alone.
    rng = np.random.default_rng(seed)

    def layer(width: int, size: int) -> list[Any]:
        arrays = (rng.uniform(-1, 1, shape) / np.sqrt(width) for shape in ((width, size), (size,)))
        return [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]

    with torch.inference_mode(False), torch.enable_grad():
        encoder = Network(*layer(inputs.shape[1], HIDDEN), *layer(HIDDEN, latent))
        decoder = Network(*layer(latent, HIDDEN), *layer(HIDDEN, inputs.shape[1]))
        optimizer = torch.optim.Adam([*encoder, *decoder], fused=True)
        boards, labels = torch.tensor(inputs), torch.tensor(moves)
        for step in trange(STEPS, desc=title, mininterval=1, unit="step"):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            batch = torch.tensor(rng.choice(len(boards), min(BATCH, len(boards)), replace=False))
            codes = encoder(boards[batch])
            rebuilding = (boards[batch] - decoder(codes)).square().sum(dim=1).mean()
            optimizer.zero_grad()
            (rebuilding + CONTRAST_WEIGHT * contrastive_loss(codes, labels[batch], MARGIN)).backward()
            optimizer.step()
    return Network(*(weights.detach().numpy() for weights in encoder))
