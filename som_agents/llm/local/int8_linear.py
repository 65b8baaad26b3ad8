"""Linear layers with 8-bit weights.

A few of a language model's activations are a thousand times the rest, and would leave the rest no bits. So inputs and
weights are both rotated first. That keeps their product, and spreads each outlier over all coordinates (QuaRot:
Ashkboos et al., 2024).
"""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

Matrix = tuple[Tensor, Tensor]
"""Rotated weights as 8-bit integers, and a scale for each output."""

LEVELS = 127
_ZERO = LEVELS + 1
# A larger block falls out of the CPU's cache, and takes twice as long for each weight to convert and to pack.
_BLOCK_ROWS = 2816
_FEW_ROWS = 16
_MULTIPLY = "linear_with_input_q_dq_qweight_dq_output_fp32"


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


class Int8Linear(nn.Module):
    """Its `blocks` of outputs are packed for integer arithmetic on an x86 CPU. Elsewhere they only save memory."""

    def __init__(self, blocks: list[Any], bias: Tensor | None) -> None:
        super().__init__()
        self.blocks, self.bias = blocks, bias

    @classmethod
    def of(cls, matrix: Matrix, bias: Tensor | None, device: torch.device) -> "Int8Linear":
        blocks = list(zip(*(torch.split(part.to(device), _BLOCK_ROWS) for part in matrix), strict=True))
        with suppress(AttributeError, RuntimeError):  # Not every build of torch has these kernels.
            if is_x86(device) and hasattr(torch.ops.quantized, _MULTIPLY):
                return cls([_pack(*block) for block in blocks], bias)
        return cls(blocks, bias)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():  # A pass that ends no prompt asks for no logits.
            return inputs
        multiply = self._in_floats if isinstance(self.blocks[0], tuple) else self._in_integers
        outputs = multiply(rotate(inputs))
        return outputs if self.bias is None else outputs.add_(self.bias)

    def _in_integers(self, rotated: Tensor) -> Tensor:
        """Each token's input is rounded to 8 bits, on a scale of its own."""
        rotated.div_(largest := _largest(rotated))
        if has_amx():
            rotated = rotated.mul_(LEVELS).round_().add_(_ZERO).to(torch.uint8)
        parts: list[Tensor] = [multiply(rotated) for multiply in self.blocks]
        return (torch.cat(parts, -1) if len(parts) > 1 else parts[0]).mul_(largest)

    def _in_floats(self, rotated: Tensor) -> Tensor:
        rows = rotated.flatten(0, -2)
        if rows.is_cpu and len(rows) <= _FEW_ROWS and rows.shape[1] % 32 == 0:
            parts = [torch._weight_int8pack_mm(rows, *block) for block in self.blocks]
        else:
            parts = [linear(rows, integers.to(rows.dtype)).mul_(scales) for integers, scales in self.blocks]
        return torch.cat(parts, -1).view(*rotated.shape[:-1], -1)


def is_x86(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@cache
def has_amx() -> bool:
    """With Intel's matrix units oneDNN is twice as fast as FBGEMM. On AVX2 it is up to four times as slow."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("amx_int8"))


def _pack(integers: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    if has_amx():
        weights = (torch.ops.onednn.qlinear_prepack(integers, None), scales, zero_points, None)
        as_floats: Any = (1.0, 0, torch.float32, "none", [], "")
        return lambda rows: torch.ops.onednn.qlinear_pointwise.default(rows, 1 / LEVELS, _ZERO, *weights, *as_floats)
    weight = torch._make_per_channel_quantized_tensor(integers, scales.double(), zero_points, 0)
    packed, multiply = torch.ops.quantized.linear_prepack(weight, None), getattr(torch.ops.quantized, _MULTIPLY).default
    return lambda rows: multiply(rows, 1 / LEVELS, _ZERO, packed)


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
