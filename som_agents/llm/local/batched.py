"""Runs many replies in each forward pass, and computes a prefix that they share only once."""

from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from som_agents.llm.local.attention import KeyValueStore, Pass, Span, attend
from som_agents.llm.local.generation import Generation, Step
from som_agents.llm.local.layers import speed_up
from som_agents.llm.local.prefixes import Drafts, Node, PrefixTree
from som_agents.llm.local.request import Precision

# Architectures in which tokens meet only in plain causal attention. The tests check each one.
ARCHITECTURES = frozenset(
    {"gemma", "gpt2", "gpt_neox", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"}
)
MAX_REPLIES = 64
# Enough to keep the hardware busy, and few enough that arrivals and cancellations are noticed soon.
CPU_ROWS, GPU_ROWS = 256, 2048
# Up to this many rows, a pass takes as long as reading the weights. Drafts fill the rows that are spare.
FREE_ROWS = 4


def can_batch(config: Any) -> bool:
    layer_types = getattr(config, "layer_types", None) or ()
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        config.model_type in ARCHITECTURES
        and not getattr(config, "sliding_window", None)
        and not getattr(config, "use_bidirectional_attention", False)
        and all(kind == "full_attention" for kind in layer_types)
        and rope_type in ("default", "linear", "llama3", "yarn")  # The others depend on the total length.
    )


class _Plan:
    """The tokens of the next pass, one for each row."""

    def __init__(self) -> None:
        self.rows, self.positions, self.spans = dict[Node, int](), list[int](), list[Span]()

    def add(self, path: list[Node], start: int) -> None:
        rows = range(len(self.rows), len(self.rows) + len(path) - start)
        self.rows.update(zip(path[start:], rows, strict=True))
        self.positions += range(start, len(path))
        self.spans.append(Span(rows, np.array([node.slot for node in path], np.int64)))


class BatchedRunner:
    def __init__(self, model: Any, precision: Precision) -> None:
        AttentionInterface.register("som_batched", attend)
        model.set_attn_implementation("som_batched")
        self._model, self._device = model, model.device
        self._store = KeyValueStore(model.config, precision, self._device)
        self._max_rows = CPU_ROWS if self._device.type == "cpu" else GPU_ROWS
        speed_up(model)
        self._drafts = Drafts()
        self.reset()

    def reset(self) -> None:
        self._tree = PrefixTree()
        self._paths: dict[Generation, list[Node]] = {}
        self._learned: dict[Generation, int] = {}

    def admit(self, generation: Generation) -> bool:
        wanted = int(generation.request.cache_mb * 2**20 / self._store.bytes_per_slot)
        self._tree.capacity = max(self._tree.capacity, wanted)
        if self._paths:
            unread = sum(len(g.tokens) - len(path) for g, path in self._paths.items())
            needed = self._tree.slots_in_use + unread + len(generation.tokens)
            if len(self._paths) >= MAX_REPLIES or needed > self._tree.capacity:
                return False
        self._paths[generation] = []
        self._reuse(generation)  # Now, before other replies can evict it.
        self._learned[generation] = len(self._paths[generation])
        return True

    def release(self, generation: Generation) -> None:
        self._tree.release(self._paths.pop(generation))
        self._drafts.learn(generation.tokens, self._learned.pop(generation))

    def step(self) -> list[Step]:
        plan = _Plan()
        for generation, path in self._paths.items():
            self._drop_draft(generation, path)
        # Replies under way go first, so that a long prompt never stalls them. The rest keep their order.
        for generation in sorted(self._paths, key=lambda g: len(self._paths[g]) < g.prompt_length):
            if len(plan.rows) < self._max_rows:
                self._schedule(generation, plan)
        ready = {g: path for g, path in self._paths.items() if len(path) == len(g.tokens)}
        spare = max(FREE_ROWS - len(plan.rows), 0) // max(len(ready), 1)
        drafts = {generation: self._add_draft(generation, plan, spare) for generation in ready}
        rows = [plan.rows[node] for g, path in ready.items() for node in path[len(g.tokens) - 1 :]]
        self._store.reserve(self._tree.slots, self._tree.capacity)
        output = self._model(
            input_ids=torch.tensor([[node.token for node in plan.rows]], device=self._device),
            position_ids=torch.tensor([plan.positions], device=self._device),
            logits_to_keep=torch.tensor(rows, dtype=torch.long, device=self._device),
            use_cache=False,
            som_pass=Pass(plan.spans, self._store),
        )
        ends = np.cumsum([1 + len(draft) for draft in drafts.values()], dtype=np.int64)
        return list(zip(ready, np.split(output.logits[0].float().cpu().numpy(), ends), drafts.values(), strict=False))

    def _add_draft(self, generation: Generation, plan: _Plan, count: int) -> list[int]:
        """Extends the path by guesses, whose logits save a pass each if the guess is right."""
        if not count:
            return []
        path, tokens = self._paths[generation], generation.tokens
        self._drafts.learn(tokens, self._learned[generation])
        self._learned[generation] = len(tokens)
        for token in self._drafts.guess(tokens, min(count, generation.room - 1)):
            if path[-1].children.get(token) in plan.rows:
                break
            if not self._tree.follow(path, token):
                self._tree.grow(path, token)
        if len(path) > len(tokens):
            plan.add(path, len(tokens))
        return [node.token for node in path[len(tokens) :]]

    def _drop_draft(self, generation: Generation, path: list[Node]) -> None:
        """Takes the wrong guesses off the path. The last token goes too, since its logits are needed."""
        tokens, kept = generation.tokens, max(len(path) - FREE_ROWS, 0)
        while kept < min(len(path), len(tokens) - 1) and path[kept].token == tokens[kept]:
            kept += 1
        self._tree.release(path[kept:])
        del path[kept:]

    def _reuse(self, generation: Generation) -> None:
        """Follows the tree as far as it knows the tokens, short of the last, whose logits are needed."""
        path, tokens = self._paths[generation], generation.tokens
        while len(path) < len(tokens) - 1 and self._tree.follow(path, tokens[len(path)]):
            generation.cached_tokens += len(path) <= generation.prompt_length

    def _schedule(self, generation: Generation, plan: _Plan) -> None:
        # Tokens planned for this very pass count as known: each layer stores all keys before it attends.
        self._reuse(generation)
        path, tokens = self._paths[generation], generation.tokens
        start = len(path)
        if self._tree.follow(path, tokens[start]):
            if path[-1] in plan.rows:
                return
        else:
            for token in tokens[start : start + self._max_rows - len(plan.rows)]:
                self._tree.grow(path, token)
        plan.add(path, start)
