"""Attention for a pass that lays the new tokens of many replies end to end, with no padding."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from som_agents.llm.local.request import Precision

# Costs, in units of one row attending to one key.
FETCH_COST = 8
CALL_COST = 2000
MANY_ROWS = 32


class Span(NamedTuple):
    """The rows of a pass that belong to one reply, and the slots of its tokens up to the last of them."""

    rows: range
    slots: NDArray[np.int64]


class KeyValueStore:
    """The keys and values of every layer, by slot."""

    def __init__(self, config: Any, precision: Precision, device: torch.device) -> None:
        self.dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        """That of the sums."""
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self.queries_per_key: int = config.num_attention_heads // heads
        self.bytes_per_slot: int = config.num_hidden_layers * 2 * heads * width * self.dtype.itemsize
        stored = torch.float16 if precision == "int8" else self.dtype
        self.scratch = torch.empty(0, 2, heads, width, dtype=stored, device=device)
        self.layers = [self.scratch] * config.num_hidden_layers

    def reserve(self, slots: int, capacity: int) -> None:
        if slots <= len(self.scratch):
            return
        size = min(max(2 * slots, 4096), capacity) if slots <= capacity else slots + 256
        self.scratch = self.scratch.new_empty(size, *self.scratch.shape[1:])
        for index, old in enumerate(self.layers):
            self.layers[index] = torch.empty_like(self.scratch)
            self.layers[index][: len(old)] = old


class _Group:
    """Spans that attend in one call, so that the keys which they share are fetched once."""

    def __init__(self, span: Span) -> None:
        self.rows, self.slots = list(span.rows), span.slots
        self._members = [(span, np.arange(len(span.slots)))]
        """Each span, and the places of its slots among the group's."""

    def take(self, span: Span) -> bool:
        """Adds the span, unless it costs less apart."""
        last, columns = self._members[-1]
        shared = int((span.slots[: len(last.slots)] == last.slots[: len(span.slots)]).sum())
        slots = np.concatenate([self.slots, span.slots[shared:]])
        apart = _cost(len(self.rows), len(self.slots)) + _cost(len(span.rows), len(span.slots))
        if _cost(len(self.rows) + len(span.rows), len(slots)) >= apart:
            return False
        self._members.append((span, np.concatenate([columns[:shared], np.arange(len(self.slots), len(slots))])))
        self.rows, self.slots = [*self.rows, *span.rows], slots
        return True

    def mask(self) -> NDArray[np.float32]:
        """Zero where a row may see a key: its own reply's tokens, up to itself."""
        mask = np.full((len(self.rows), len(self.slots)), -np.inf, np.float32)
        top = 0
        for span, columns in self._members:
            height = len(span.rows)
            future = np.full((height, len(columns)), -np.inf, np.float32)
            mask[top : top + height, columns] = np.triu(future, len(columns) - height + 1)
            top += height
        return mask


def _cost(rows: int, keys: int) -> int:
    return CALL_COST + keys * (rows + FETCH_COST)


class Pass:
    """What every layer needs to know about one forward pass."""

    def __init__(self, spans: list[Span], store: KeyValueStore) -> None:
        groups: list[_Group] = []
        # Sorting puts spans with a common prefix next to each other.
        for span in sorted(spans, key=lambda span: span.slots.tobytes()):
            if not (groups and groups[-1].take(span)):
                groups.append(_Group(span))
        device, dtype = store.scratch.device, store.dtype
        written = np.concatenate([span.slots[-len(span.rows) :] for span in spans])
        self._store = store
        self._written = torch.from_numpy(written).to(device)
        self._groups = [
            (
                torch.tensor(group.rows, device=device),
                torch.from_numpy(group.slots).to(device),
                torch.from_numpy(group.mask().repeat(store.queries_per_key, 0)).to(device, dtype),
            )
            for group in groups
        ]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Takes tensors of (head, row, width), and gives one of (row, head, width)."""
        stored = self._store.layers[layer]
        stored[self._written] = torch.stack([key, value]).permute(2, 0, 1, 3).to(stored.dtype)
        # Query heads that share a key head become extra rows of it, so that keys are not repeated.
        heads, _, width = key.shape
        query = torch.unflatten(query, 0, (heads, -1)).transpose(1, 2)
        output = query.new_empty(query.shape)
        for rows, slots, mask in self._groups:
            fetched = torch.index_select(stored, 0, slots, out=self._store.scratch[: len(slots)])
            keys, values = fetched.to(query.dtype).permute(1, 2, 0, 3).chunk(2)
            queries = query.index_select(1, rows).view(1, heads, -1, width)
            attended = _attention(queries, keys, values, mask, scale or width**-0.5)
            output[:, rows] = attended.reshape(heads, len(rows), -1, width)
        return output.transpose(0, 1).flatten(1, 2)


def _attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if queries.is_cpu and queries.dtype == torch.bfloat16 and len(mask) >= MANY_ROWS:
        # torch's fused kernel leaves the CPU's bfloat16 instructions unused, and takes twice as long.
        return torch.baddbmm(mask, queries[0], keys[0].mT, alpha=scale).softmax(-1) @ values[0]
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)


def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **given: Any) -> tuple[Tensor, None]:
    """The function that transformers calls in place of its own attention."""
    attended = given["som_pass"].attend(module.layer_idx, query[0], key[0], value[0], given.get("scaling"))
    return attended[None].contiguous(), None
