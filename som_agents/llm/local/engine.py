"""Takes the calls to one model from request to reply, a forward pass at a time."""

import inspect
from collections import deque
from typing import Any

import torch

from som_agents.llm.local.batched import BatchedRunner, can_batch
from som_agents.llm.local.generation import Generation, Step
from som_agents.llm.local.request import Precision, Request
from som_agents.llm.local.vocabulary import Vocabulary

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class Engine:
    """Its runner admits a generation if there is room, which there always is when none is running."""

    def __init__(self, model: Any, tokenizer: Any, precision: Precision) -> None:
        self._vocabulary = Vocabulary(model, tokenizer)
        self._context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._runner = BatchedRunner(model, precision) if can_batch(model.config) else PlainRunner(model)
        self._waiting, self._running = deque[Generation](), list[Generation]()

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, request: Request) -> None:
        try:
            self._waiting.append(Generation(request, self._vocabulary, self._context))
        except Exception as error:
            request.fail(error)

    def step(self) -> None:
        try:
            with torch.inference_mode():
                self._update_batch()
                ready = self._runner.step() if self._running else []
        except Exception as error:
            while self._running:
                self._running.pop().request.fail(error)
            self._runner.reset()  # The pass may have left keys half written.
            return
        for generation, logits, draft in ready:
            try:
                generation.advance(logits, draft)
            except Exception as error:
                generation.request.fail(error)

    def _update_batch(self) -> None:
        for generation in [generation for generation in self._running if generation.done]:
            self._running.remove(generation)
            self._runner.release(generation)
        while self._waiting:
            if self._waiting[0].done:
                self._waiting.popleft()
            elif self._runner.admit(self._waiting[0]):
                self._running.append(self._waiting.popleft())
            else:
                break


class PlainRunner:
    """Runs any causal model as `generate` would: one reply at a time, with the model's own kind of cache."""

    def __init__(self, model: Any) -> None:
        self._model = model
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = next((name for name in CACHE_ARGUMENTS if name in parameters), None)
        self._last_logits_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        # Past this length "longrope" encodes every position anew, so the cached keys go stale.
        self._stale_after = rope.get("rope_type") == "longrope" and rope.get("original_max_position_embeddings")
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
        logits = output.logits[0, -1:].float().cpu().numpy()
        return [(self._generation, logits, [])] if self._fed == len(tokens) else []
