"""Runs any causal model as `generate` would: one reply at a time, with the model's own kind of cache."""

import inspect
from typing import Any

import torch

from som_agents.llm.local.generation import Generation, Step

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class PlainRunner:
    def __init__(self, model: Any) -> None:
        self._model = model
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = next((name for name in CACHE_ARGUMENTS if name in parameters), None)
        self._last_logits_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        # Past this length "longrope" encodes every position anew, so the cached keys go stale.
        self._stale_after = (
            rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
        )
        self.reset()

    def reset(self) -> None:
        self._generation: Generation | None = None
        self._cache: Any = None
        self._fed = 0

    def admit(self, generation: Generation) -> bool:
        self._generation = self._generation or generation
        return self._generation is generation

    def release(self, generation: Generation) -> None:
        self.reset()

    def step(self) -> list[Step]:
        assert self._generation is not None
        tokens = self._generation.tokens
        if self._cache is None or self._fed == self._stale_after:
            self._cache, fresh, self._fed = None, tokens, 0
        else:  # Recurrent layers continue from their state by one token only.
            fresh = tokens[self._fed : self._fed + 1]
        caching = {self._cache_argument: self._cache, "use_cache": True} if self._cache_argument else {}
        inputs = torch.tensor([fresh], device=self._model.device)
        output = self._model(input_ids=inputs, **caching, **self._last_logits_only)
        self._cache = output.get(self._cache_argument)
        self._fed += len(fresh)
        if self._fed < len(tokens):
            return []
        return [Step(self._generation, output.logits[0, -1:].float().cpu().numpy(), [])]
