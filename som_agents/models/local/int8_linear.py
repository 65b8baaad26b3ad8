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

LEVELS = 127
_ROWS_AT_ONCE = 1024
_FEW_ROWS = 16


def quantize(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The rotated weights as 8-bit integers, and a scale for each output."""
    integers, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        rotated = rotate(weight[rows].float())
        scale = _largest(rotated) / LEVELS
        integers[rows], scales[rows] = rotated.div_(scale).round_(), scale[:, 0]
    return integers, scales


def rotate(rows: Tensor) -> Tensor:
    """Multiplies by the Kronecker product of two small orthogonal matrices, which costs little."""
    left, right = _factors(rows.shape[-1], rows.device, rows.dtype)
    return (left @ (rows.reshape(-1, len(left), len(right)) @ right)).view(rows.shape)


class IntegerLinear(nn.Module):
    """Multiplies in integers on an x86 CPU. Each token's input is rounded to 8 bits, on a scale of its own."""

    def __init__(self, integers: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        zero_points = torch.zeros(len(scales), dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(integers, scales.double(), zero_points, 0)
        self._packed = torch.ops.quantized.linear_prepack(weight, None)
        self._multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        self._bias = bias
        self(torch.zeros(1, integers.shape[1]))  # Fails now, if this build of torch lacks the kernel.

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():  # A pass that ends no prompt asks for no logits.
            return inputs
        rotated = rotate(inputs)
        largest = _largest(rotated)
        outputs: Tensor = self._multiply(rotated.div_(largest), 1 / LEVELS, LEVELS + 1, self._packed).mul_(largest)
        return outputs if self._bias is None else outputs.add_(self._bias)


class WeightOnlyLinear(nn.Module):
    """Keeps the weights in 8 bits and multiplies in floating point, on any device."""

    def __init__(self, integers: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._integers, self._scales, self._bias = integers, scales, bias

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = rotate(inputs)
        rows = rotated.flatten(0, -2)
        if rows.is_cpu and 0 < len(rows) <= _FEW_ROWS and rows.shape[1] % 32 == 0:
            outputs = torch._weight_int8pack_mm(rows, self._integers, self._scales)
        else:
            parts = [linear(rows, part.to(rows.dtype)) for part in self._integers.split(_ROWS_AT_ONCE)]
            outputs = torch.cat(parts, -1).mul_(self._scales)
        outputs = outputs.view(*inputs.shape[:-1], len(self._scales))
        return outputs if self._bias is None else outputs.add_(self._bias)


def int8_linear(integers: Tensor, scales: Tensor, bias: Tensor | None, device: torch.device) -> nn.Module:
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        try:
            return IntegerLinear(integers, scales, bias)
        except (AttributeError, RuntimeError):  # Not every build of torch has these kernels.
            pass
    return WeightOnlyLinear(integers.to(device), scales.to(device), bias)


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
