"""One reply as it grows: which token comes next, and when it ends."""

from typing import NamedTuple

from langchain_core.exceptions import ContextOverflowError

from som_agents.core.errors import BadInput
from som_agents.llm.local.constraint import Constraint
from som_agents.llm.local.grammar import form_of
from som_agents.llm.local.prose import CONCLUDE, ProseLimit
from som_agents.llm.local.request import Reply, Request
from som_agents.llm.local.sampling import Logits, Sampler, entropy
from som_agents.llm.local.vocabulary import Vocabulary

_TOKENS_KEPT_FOR_ANSWER = 256


class Step(NamedTuple):
    generation: "Generation"
    logits: Logits
    """A row for what follows the generation's last token, and one for what follows each token of the draft."""
    draft: list[int]


class Generation:
    def __init__(self, request: Request, vocabulary: Vocabulary, context: int | None) -> None:
        options = request.options
        form = form_of(options)
        self.request = request
        self.tokens, self._opening = vocabulary.prompt(
            request.messages, thinking=options.thinking and not (form.grammar or form.prose_chars)
        )
        if not self.tokens:
            raise BadInput("The prompt is empty.")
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
        self._constraint = Constraint(form.grammar, vocabulary.for_grammars, form.ban) if form.grammar else None
        self._prose: ProseLimit | None = None
        self._prose_end = self.prompt_length
        if form.prose_chars:
            room = self._max_length - self.prompt_length
            self._prose = ProseLimit(form.prose_chars, room - min(room // 2, _TOKENS_KEPT_FOR_ANSWER))
        self._sampler = Sampler(options)
        self._stops = [stop for stop in options.stop if stop]
        self._entropies: list[float] = []
        self._legal_entropy = 0.0
        self._fast_forward()

    @property
    def done(self) -> bool:
        """Whether it has ended, failed or been cancelled."""
        return self.request.future.done()

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return self._max_length - len(self.tokens)

    def advance(self, logits: Logits, draft: list[int]) -> None:
        """Chooses the next token, and goes on for as long as the draft guessed what is chosen."""
        known = len(self.tokens)
        while not self.done and (new := self.tokens[known:]) == draft[: len(new)]:
            self._choose(logits[len(new)])

    def _choose(self, logits: Logits) -> None:
        if self._prose:
            self._write_prose(self._prose, self._sampler.draw(logits, None))
        else:
            allowed = self._constraint.allowed()[: len(logits)] if self._constraint else None
            token = self._sampler.draw(logits, allowed)
            self._legal_entropy += 0 if allowed is None else entropy(logits[: len(allowed)][allowed])
            self._entropies.append(entropy(logits))
            self._append(token)
        self._fast_forward()

    def _write_prose(self, limit: ProseLimit, token: int) -> None:
        """The model's end token ends only the prose. A grammar would have to mask it, and the model would ramble."""
        verdict = "end"
        written = [*self.tokens[self.prompt_length :], token]
        text = self._vocabulary.text(written, constrained=False)
        if token not in self._vocabulary.end_tokens and len(text) <= limit.max_chars:
            self.tokens.append(token)
            self._prose_end = len(self.tokens)
            verdict = limit.after(text, len(written))
        if verdict == "conclude":
            self._start_paragraph(CONCLUDE)
        elif verdict == "end":
            self._prose = None
            if not self._constraint:
                return self._finish(self._text(), "stop")
            self._start_paragraph("")
        if len(self.tokens) >= self._max_length:
            self._finish(self._text(), "length")
        return None

    def _start_paragraph(self, opening: str) -> None:
        # The runner needs a new token to go on from, so a paragraph always has a line break of its own.
        gap = "\n" if self._text().endswith("\n") else "\n\n"
        self.tokens += self._vocabulary.tokens(gap + opening)[: self.room]
        self._prose_end = len(self.tokens)

    def _fast_forward(self) -> None:
        while self._constraint and not (self._prose or self.done) and (forced := self._constraint.forced()):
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
        prose, rest = self.tokens[self.prompt_length : self._prose_end], self.tokens[self._prose_end :]
        text = self._vocabulary.text(prose, constrained=False) if prose else ""
        return text + self._vocabulary.text(rest, constrained=self._constraint is not None)

    def _finish(self, text: str, reason: str) -> None:
        self.request.answer(
            Reply(
                text=self._opening + text,
                finish_reason=reason,
                input_tokens=self.prompt_length,
                cached_tokens=min(self.cached_tokens, self.prompt_length),
                output_tokens=len(self.tokens) - self.prompt_length,
                entropies=self._entropies,
                legal_entropy=self._legal_entropy if self._constraint else None,
            )
        )
