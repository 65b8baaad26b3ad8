"""Llama's decoder layer in fewer tensor operations. In a small model their overhead rivals the arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from som_agents.llm.local.attention import Pass

SAME_LAYER_AS_LLAMA = frozenset({"granite", "llama", "mistral", "qwen2", "smollm3"})


class FusedLayer(nn.Module):
    def __init__(self, layer: Any, config: Any, join: Callable[..., nn.Module]) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.query_key_value = join(attention.q_proj, attention.k_proj, attention.v_proj)
        self.output = attention.o_proj
        self.gate_up = join(mlp.gate_proj, mlp.up_proj)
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

    def forward(
        self, hidden: Tensor, *, position_embeddings: tuple[Tensor, Tensor], som_pass: Pass, **_: Any
    ) -> Tensor:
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


def fuse_layers(model: Any, join: Callable[..., nn.Module] | None = None) -> None:
    """`join` makes one linear layer of several that share their input."""
    if model.config.model_type in SAME_LAYER_AS_LLAMA:
        layers = model.model.layers
        for index, layer in enumerate(layers):
            if not isinstance(layer, FusedLayer):
                layers[index] = FusedLayer(layer, model.config, join or _joined)


def _joined(*parts: nn.Linear) -> nn.Linear:
    weight = torch.cat([part.weight for part in parts])
    joined = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    joined.weight = nn.Parameter(weight, requires_grad=False)
    if parts[0].bias is not None:
        joined.bias = nn.Parameter(torch.cat([part.bias for part in parts]), requires_grad=False)
    return joined
