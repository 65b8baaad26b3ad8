"""Takes the calls to one model from request to reply, a forward pass at a time."""

from collections import deque
from typing import Any, Protocol

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from som_agents.llm.local.batched import BatchedRunner, can_batch
from som_agents.llm.local.generation import Generation, Step
from som_agents.llm.local.plain import PlainRunner
from som_agents.llm.local.reading import Reading
from som_agents.llm.local.request import Precision, Request
from som_agents.llm.local.vocabulary import Vocabulary


class Runner(Protocol):
    def admit(self, generation: Generation) -> bool:
        """Takes a generation on, if there is room. There always is when none is running."""

    def step(self) -> list[Step]:
        """Runs one pass, and gives logits to the generations whose last token it reached."""

    def release(self, generation: Generation) -> None: ...

    def reset(self) -> None:
        """Forgets all generations, and whatever a failed pass may have left half written."""


class Engine:
    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, precision: Precision) -> None:
        self._vocabulary = Vocabulary(model, tokenizer)
        self._context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._runner: Runner = BatchedRunner(model, precision) if can_batch(model.config) else PlainRunner(model)
        self._waiting: deque[Generation] = deque()
        self._running: list[Generation] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, request: Request) -> None:
        try:
            kind: Any = Reading if request.text else Generation
            self._waiting.append(kind(request, self._vocabulary, self._context))
        except Exception as error:
            request.fail(error)

    def step(self) -> None:
        try:
            with torch.inference_mode():
                self._update_batch()
                ready = self._runner.step() if self._running else []
        except Exception as error:
            for generation in self._running:
                generation.request.fail(error)
            self._running.clear()
            self._runner.reset()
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
            generation = self._waiting[0]
            if not generation.done:
                if not self._runner.admit(generation):
                    break
                self._running.append(generation)
            self._waiting.popleft()
