"""Faster layers that give the same results as a model's own."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from som_agents.llm.local.attention import Pass
from som_agents.llm.local.int8_linear import Int8Linear, is_x86

SAME_LAYER_AS_LLAMA = frozenset({"granite", "llama", "mistral", "qwen2", "smollm3"})
# float16 holds a bfloat16 weight exactly, unless it is so near zero that it rounds by this much.
SUBNORMAL_ROUNDING = 2**-25


def speed_up(model: Any) -> None:
    if model.config.model_type in SAME_LAYER_AS_LLAMA:
        for index, layer in enumerate(model.model.layers):
            model.model.layers[index] = FusedLayer(layer, model.config)
    if is_x86(model.device):
        replace_linear_layers(model, _packed)


def replace_linear_layers(model: nn.Module, replace: Callable[[str, Any], nn.Module]) -> None:
    # The output layer is the last and largest. It goes first, while there is still memory for its copies.
    names = [name for name, layer in model.named_modules() if type(layer) is nn.Linear][::-1]

    def swap(name: str) -> None:
        model.set_submodule(name, replace(name, model.get_submodule(name)))

    with ThreadPoolExecutor(threads := torch.get_num_threads()) as pool:
        # A few at a time, because Python finishes all queued work before it exits.
        for start in range(0, len(names), 8 * threads):
            list(pool.map(swap, names[start : start + 8 * threads]))


class FusedLayer(nn.Module):
    """Llama's decoder layer in fewer tensor operations. In a small model their overhead rivals the arithmetic."""

    def __init__(self, layer: Any, config: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.query_key_value = _joined(attention.q_proj, attention.k_proj, attention.v_proj)
        self.output = attention.o_proj
        self.gate_up = _joined(mlp.gate_proj, mlp.up_proj)
        self.down = mlp.down_proj
        self._activation = mlp.act_fn.forward
        self._norms = (layer.input_layernorm.weight, layer.post_attention_layernorm.weight)
        self._epsilon: float = config.rms_norm_eps
        self._index: int = attention.layer_idx
        self._scale: float = attention.scaling
        self._width: int = attention.head_dim
        self._rotary: bool = getattr(attention, "use_rope", True)  # Some of SmolLM3's layers see no positions.
        self._residual_scale: float = getattr(layer, "residual_multiplier", 1.0)  # Granite's.
        self._heads = [config.num_attention_heads, config.num_key_value_heads]
        self._signs = self._norms[0].new_tensor([-1, 1]).repeat_interleave(self._width // 2)

    def forward(self, hidden: Tensor, *, position_embeddings: Sequence[Tensor], som_pass: Pass, **_: Any) -> Tensor:
        _batch, rows, size = hidden.shape
        cosines, sines = position_embeddings
        normed = rms_norm(hidden, [size], self._norms[0], self._epsilon)
        heads = self.query_key_value(normed).view(rows, -1, self._width).transpose(0, 1)
        turning, value = heads.split([sum(self._heads), self._heads[1]])
        if self._rotary:
            turning = (turning * cosines).addcmul_(turning.roll(self._width // 2, -1), sines * self._signs)
        query, key = turning.split(self._heads)
        attended = som_pass.attend(self._index, query, key, value, self._scale)
        hidden = hidden.add(self.output(attended.reshape(1, rows, -1)), alpha=self._residual_scale)
        gate, up = self.gate_up(rms_norm(hidden, [size], self._norms[1], self._epsilon)).chunk(2, -1)
        return hidden.add_(self.down(self._activation(gate).mul_(up)), alpha=self._residual_scale)


def _joined(*parts: Any) -> nn.Module:
    """One linear layer for several that share their input."""
    bias = None if parts[0].bias is None else nn.Parameter(torch.cat([part.bias for part in parts]), False)
    if isinstance(parts[0], Int8Linear):
        return Int8Linear([block for part in parts for block in part.blocks], bias)
    joined: Any = nn.Linear(1, 1, device="meta")
    joined.weight, joined.bias = nn.Parameter(torch.cat([part.weight for part in parts]), False), bias
    return joined  # type: ignore[no-any-return]


class HalfStoredLinear(nn.Module):
    """Keeps 16-bit weights in 16 bits. A pass of few tokens is bound by reading them, so it speeds up."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():  # A pass that ends no prompt asks for no logits.
            return inputs
        outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)
        return outputs


def _packed(_: str, layer: nn.Linear) -> nn.Module:
    weight = layer.weight
    if weight.dtype == torch.float32 and weight.half().float().sub_(weight).abs_().max() <= SUBNORMAL_ROUNDING:
        with suppress(AttributeError, RuntimeError):  # Not every build of torch has these kernels.
            return HalfStoredLinear(layer)
    return layer
