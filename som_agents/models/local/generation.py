"""One reply as it grows: which token comes next, and when it ends."""

from langchain_core.exceptions import ContextOverflowError

from som_agents.models.local.constraint import Constraint, grammar_of
from som_agents.models.local.request import Reply, Request
from som_agents.models.local.sampling import Logits, Sampler, entropy
from som_agents.models.local.vocabulary import Vocabulary


class Generation:
    def __init__(self, request: Request, vocabulary: Vocabulary, context: int | None) -> None:
        options = request.options
        grammar = grammar_of(options)
        self.request = request
        self.tokens = vocabulary.prompt(request.messages, constrained=grammar is not None)
        self.prompt_length = len(self.tokens)
        self.cached_tokens = 0
        self._max_length = self.prompt_length + options.max_tokens
        if context is not None:
            if self.prompt_length >= context:
                raise ContextOverflowError(
                    f"The prompt has {self.prompt_length} tokens, but {request.weights.model} holds {context}, "
                    "reply included. Shorten the prompt, or use a model with a longer context."
                )
            self._max_length = min(self._max_length, context)
        self._vocabulary = vocabulary
        self._constraint = Constraint(grammar, vocabulary.for_grammars) if grammar else None
        self._sampler = Sampler(options)
        self._stops = [stop for stop in options.stop if stop]
        self._entropies: list[float] = []
        self._fast_forward()

    @property
    def done(self) -> bool:
        """Whether it has ended, failed or been cancelled."""
        return self.request.future.done()

    def advance(self, logits: Logits) -> None:
        """Chooses the next token from the logits of the last one."""
        token = self._sampler.draw(logits, self._constraint.allowed() if self._constraint else None)
        self._entropies.append(entropy(logits))
        self._append(token)
        self._fast_forward()

    def _fast_forward(self) -> None:
        while self._constraint and not self.done and (forced := self._constraint.forced()):
            for token in forced:
                if not self.done:
                    self._append(token)

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        if token in self._vocabulary.end_tokens:
            return self._finish(self._text(), "stop")
        if self._constraint:
            self._constraint.accept(token)
        if self._stops:
            text = self._text()
            if cuts := [text.index(stop) for stop in self._stops if stop in text]:
                return self._finish(text[: min(cuts)], "stop")
        if self._constraint and self._constraint.complete:
            return self._finish(self._text(), "stop")
        if len(self.tokens) >= self._max_length:
            return self._finish(self._text(), "length")
        return None

    def _text(self) -> str:
        reply = self.tokens[self.prompt_length :]
        return self._vocabulary.text(reply, constrained=self._constraint is not None)

    def _finish(self, text: str, reason: str) -> None:
        self.request.answer(
            Reply(
                text=text,
                finish_reason=reason,
                input_tokens=self.prompt_length,
                cached_tokens=min(self.cached_tokens, self.prompt_length),
                output_tokens=len(self.tokens) - self.prompt_length,
                entropies=self._entropies,
            )
        )
