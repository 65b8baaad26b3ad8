"""The contrastive autoencoder of Entropy-Guided In-Context Learning, Equations 3 to 7.

The paper gives no sizes, margin, weight or optimizer. These were chosen on databases 100 to 102.
"""

import sys

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from som_agents.retrieval.encoder import Encoder, Floats

HIDDEN, STEPS, BATCH, LEARNING_RATE = 128, 600, 192, 0.01
MARGIN, CONTRAST_WEIGHT = 2.0, 100.0


def train(inputs: Floats, moves: list[int], latent: int, seed: int, title: str) -> Encoder:
    """An encoder under which boards can be rebuilt, and those with the same best move lie close."""
    # Weights and batches come from numpy, so that torch's global generator is left alone.
    rng, width = np.random.default_rng(seed), inputs.shape[1]
    with torch.inference_mode(False), torch.enable_grad():
        encoder, decoder = _network(rng, width, latent), _network(rng, latent, width)
        optimizer = torch.optim.Adam([*encoder, *decoder], fused=True)
        boards, labels = torch.tensor(inputs), torch.tensor(moves)
        for step in trange(STEPS, desc=title, file=sys.stderr, mininterval=1, unit="step"):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            batch = torch.tensor(rng.choice(len(boards), min(BATCH, len(boards)), replace=False))
            codes = _forward(encoder, boards[batch])
            rebuilding = (boards[batch] - _forward(decoder, codes)).square().sum(dim=1).mean()
            loss = rebuilding + CONTRAST_WEIGHT * contrastive_loss(codes, labels[batch], MARGIN)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
    return Encoder(*(weights.detach().numpy() for weights in encoder))


def contrastive_loss(codes: Tensor, moves: Tensor, margin: float) -> Tensor:
    """Equation 6, as a mean over all pairs in the batch."""
    lengths = codes.square().sum(dim=1)
    # The floor keeps the root's gradient finite for a board paired with itself.
    squared = (lengths[:, None] + lengths - 2 * codes @ codes.T).clamp(min=1e-9)
    apart = functional.relu(margin - squared.sqrt()).square()
    return torch.where(moves[:, None] == moves, squared, apart).mean()


def _network(rng: np.random.Generator, inputs: int, outputs: int) -> list[Tensor]:
    shapes = [(inputs, (inputs, HIDDEN)), (inputs, (HIDDEN,)), (HIDDEN, (HIDDEN, outputs)), (HIDDEN, (outputs,))]
    arrays = (rng.uniform(-1, 1, shape) / np.sqrt(fan_in) for fan_in, shape in shapes)
    return [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]


def _forward(network: list[Tensor], rows: Tensor) -> Tensor:
    hidden, hidden_bias, output, output_bias = network
    return functional.relu(rows @ hidden + hidden_bias) @ output + output_bias
