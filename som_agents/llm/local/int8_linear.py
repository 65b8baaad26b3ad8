"""Linear layers with 8-bit weights.

A few of a language model's activations are a thousand times the rest, and would leave the rest no bits. So inputs and
weights are both rotated first. That keeps their product, and spreads each outlier over all coordinates (QuaRot:
Ashkboos et al., 2024).
"""

import math
import random
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

Matrix = tuple[Tensor, Tensor]
"""Rotated weights as 8-bit integers, and a scale for each output."""

LEVELS = 127
# A larger block falls out of the CPU's cache, and takes twice as long for each weight to convert and to pack.
_BLOCK_ROWS = 2816
_FEW_ROWS = 16


def quantize(weight: Tensor) -> Matrix:
    integers, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    for start in range(0, len(weight), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        rotated = rotate(weight[rows].float())
        # AVX2 adds the products of two neighbours in 16 bits, which overflows unless their weights' sum fits in 8.
        neighbours = rotated[:, :-1:2] + rotated[:, 1::2]
        scale = _largest(torch.cat([rotated, neighbours], -1)) / LEVELS
        integers[rows], scales[rows] = rotated.div_(scale).round_(), scale[:, 0]
    return integers, scales


def rotate(rows: Tensor) -> Tensor:
    """Multiplies by the Kronecker product of two small orthogonal matrices, which costs little."""
    left, right = _factors(rows.shape[-1], rows.device, rows.dtype)
    return (left @ (rows.reshape(-1, len(left), len(right)) @ right)).view(rows.shape)


class IntegerLinear(nn.Module):
    """Multiplies in integers on an x86 CPU. Each token's input is rounded to 8 bits, on a scale of its own."""

    def __init__(self, blocks: list[Matrix], bias: Tensor | None) -> None:
        super().__init__()
        self._multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        self._packed = [self._pack(*block) for block in blocks]
        self._bias = bias

    @staticmethod
    def _pack(integers: Tensor, scales: Tensor) -> object:
        zero_points = torch.zeros(len(scales), dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(integers, scales.double(), zero_points, 0)
        return torch.ops.quantized.linear_prepack(weight, None)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():  # A pass that ends no prompt asks for no logits.
            return inputs
        rotated = rotate(inputs)
        largest = _largest(rotated)
        rotated.div_(largest)
        parts = [self._multiply(rotated, 1 / LEVELS, LEVELS + 1, packed) for packed in self._packed]
        outputs: Tensor = (torch.cat(parts, -1) if len(parts) > 1 else parts[0]).mul_(largest)
        return outputs if self._bias is None else outputs.add_(self._bias)


class WeightOnlyLinear(nn.Module):
    """Keeps the weights in 8 bits and multiplies in floating point, on any device."""

    def __init__(self, blocks: list[Matrix], bias: Tensor | None) -> None:
        super().__init__()
        self._blocks, self._bias = blocks, bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = rotate(inputs).flatten(0, -2)
        if rows.is_cpu and 0 < len(rows) <= _FEW_ROWS and rows.shape[1] % 32 == 0:
            parts = [torch._weight_int8pack_mm(rows, *block) for block in self._blocks]
        else:
            parts = [linear(rows, integers.to(rows.dtype)).mul_(scales) for integers, scales in self._blocks]
        outputs = torch.cat(parts, -1).unflatten(0, inputs.shape[:-1])  # type: ignore[no-untyped-call]
        return outputs if self._bias is None else outputs.add_(self._bias)  # type: ignore[no-any-return]


def int8_linear(matrices: list[Matrix], bias: Tensor | None, device: torch.device) -> nn.Module:
    """One layer whose outputs are those of all the matrices."""
    blocks = [
        (integers[start : start + _BLOCK_ROWS], scales[start : start + _BLOCK_ROWS])
        for integers, scales in matrices
        for start in range(0, len(scales), _BLOCK_ROWS)
    ]
    if device.type == "cpu" and _multiplies_integers():
        return IntegerLinear(blocks, bias)
    return WeightOnlyLinear([(integers.to(device), scales.to(device)) for integers, scales in blocks], bias)


@cache
def _multiplies_integers() -> bool:
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    try:
        IntegerLinear([quantize(torch.ones(4, 4))], None)(torch.ones(1, 4))
    except (AttributeError, RuntimeError):  # Not every build of torch has these kernels.
        return False
    return True


def _largest(rows: Tensor) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-30)


@cache
def _factors(width: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    height = max(divisor for divisor in range(1, math.isqrt(width) + 1) if width % divisor == 0)
    return _orthogonal(height).T.contiguous().to(device, dtype), _orthogonal(width // height).to(device, dtype)


def _orthogonal(size: int) -> Tensor:
    """A Hartley matrix, whose entries are all small. Fixed random signs keep it from gathering a constant input."""
    draws = random.Random(size)
    signs = torch.tensor([1 if draws.random() < 0.5 else -1 for _ in range(size)])
    steps = torch.arange(size, dtype=torch.float64)
    angles = torch.outer(steps, steps) * (2 * math.pi / size)
    return signs[:, None] * (angles.cos() + angles.sin()) / math.sqrt(size)
