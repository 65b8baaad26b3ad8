"""One reply as it grows: which token comes next, and when it ends."""

import re
from typing import Any, Literal

import numpy as np
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from numpy.typing import NDArray

from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local.grammar import Constraint, form_of
from som_agents.llm.local.request import Options, Request
from som_agents.llm.local.vocabulary import Vocabulary

Logits = NDArray[np.float32]
Step = tuple["Generation", Logits, list[int]]
"""What a pass gives a generation: logits for what follows its last token and each token of a draft, and that draft."""

_LEAST_CHANCE = 1e-4
_TOKENS_KEPT_FOR_ANSWER = 256
_CHARS_TO_CONCLUDE, _TOKENS_TO_CONCLUDE = 400, 100
_NEARLY_FULL, _CONCLUDE_BY = 0.7, 0.85
# A stop after a digit may be a decimal point.
_SENTENCE_END = re.compile(r"(?:[^\d\s][.!?][\"')*]*|[^:\s] *\n)\s*\Z")
_PARAGRAPH_END = re.compile(r"[.!?][\"')*]* *\n\s*\Z")


def entropy(logits: Logits) -> float:
    """In nats."""
    shifted = np.maximum(logits - logits.max(), -1e4)  # Keeps a logit of −inf from giving 0 × inf.
    weights = np.exp(shifted)
    total = weights.sum()
    return float(np.log(total) - (weights * shifted).sum() / total)


class Sampler:
    """Gumbel-max sampling: every token gets its own noise, and the best sum wins.

    Batching moves logits by rounding errors. Those change this draw only if the best two sums all but tie,
    whereas in a cumulative distribution they add up over the vocabulary and can reorder it.
    """

    def __init__(self, options: Options) -> None:
        self._temperature = options.temperature
        self._top_p = options.top_p
        self._random = np.random.default_rng(None if options.seed is None else options.seed % 2**128)

    def draw(self, logits: Logits, allowed: NDArray[np.bool_] | None) -> int:
        tokens = np.arange(len(logits)) if allowed is None else np.flatnonzero(allowed[: len(logits)])
        scores = logits[tokens].astype(np.float64)
        if not np.isfinite(scores.max()):
            raise SomError("The model's output is not a number. Its weights may be damaged.")
        if self._temperature == 0:
            return int(tokens[scores.argmax()])
        scores = (scores - scores.max()) / self._temperature
        noisy = scores - np.log(self._random.standard_exponential(len(scores)))
        weights = np.exp(scores)
        nucleus = self._top_p * weights.sum()
        while True:
            # Top-p without a sort: a winner outside the nucleus rules out all that are no likelier.
            winner = noisy.argmax()
            likelier = scores > scores[winner]
            if self._top_p == 1 or weights[likelier].sum() < nucleus:
                return int(tokens[winner])
            noisy[~likelier] = -np.inf


class ProseLimit:
    """A model that is cut off in mid-sum answers badly. So one that runs long is made to say "In conclusion,"."""

    def __init__(self, max_chars: int, max_tokens: int) -> None:
        self.max_chars, self._max_tokens = max_chars, max(1, max_tokens)
        self._concluding = False

    def after(self, text: str, tokens: int) -> Literal["go on", "conclude", "end"]:
        """What follows this much prose."""
        used = max(len(text) / self.max_chars, tokens / self._max_tokens)
        if used >= 1:
            return "end"
        if self._concluding:
            return "end" if _PARAGRAPH_END.search(text[-20:]) else "go on"
        can_pause = used >= _NEARLY_FULL and _SENTENCE_END.search(text[-20:])
        if self.max_chars < _CHARS_TO_CONCLUDE or self._max_tokens < _TOKENS_TO_CONCLUDE:
            return "end" if can_pause else "go on"
        self._concluding = bool(can_pause) or used >= _CONCLUDE_BY
        return "conclude" if self._concluding else "go on"


class Generation:
    def __init__(self, request: Request, vocabulary: Vocabulary, context: int | None) -> None:
        self.request, self._vocabulary, options = request, vocabulary, request.options
        prose_chars, grammars = form_of(options)
        if request.text:
            self.tokens, self._opening = vocabulary.plain(request.text), ""
        else:
            thinking = options.thinking and not (grammars or prose_chars)
            self.tokens, self._opening = vocabulary.prompt(request.messages, thinking=thinking)
        self.prompt_length, self.cached_tokens = len(self.tokens), 0
        if not self.tokens:
            raise BadInput("The prompt is empty.")
        room = min(options.max_tokens, context - self.prompt_length) if context else options.max_tokens
        if room < 1:
            raise ContextOverflowError(
                f"The prompt has {self.prompt_length} tokens, but {request.weights.model} holds {context}, "
                "reply included. Shorten the prompt, or use a model with a longer context."
            )
        self._max_length, self._prose_end = self.prompt_length + room, self.prompt_length
        self._constraint = Constraint(vocabulary.for_grammars, *grammars) if grammars else None
        self._prose = ProseLimit(prose_chars, room - min(room // 2, _TOKENS_KEPT_FOR_ANSWER)) if prose_chars else None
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
        if self.request.text:
            self._read(logits[0])
        while not self.done and (new := self.tokens[known:]) == draft[: len(new)]:
            self._choose(logits[len(new)])

    def _read(self, logits: Logits) -> None:
        """Ends with the likely next tokens, and draws none."""
        chances = np.exp(logits - logits.max())
        chances /= chances.sum()
        likely = np.flatnonzero(chances >= _LEAST_CHANCE).tolist()
        found = [(self._vocabulary.text([token], constrained=True), float(chances[token])) for token in likely]
        self._finish("stop", "", next_tokens=found)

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
            self._start_paragraph("In conclusion,")
        elif verdict == "end":
            self._prose = None
            if self._constraint:
                self._start_paragraph("")
            else:
                self._finish("stop")
        if not (self.room or self.done):
            self._finish("length")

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
        is_end = token in self._vocabulary.end_tokens
        if self._constraint and not is_end:
            self._constraint.accept(token)
        text = self._text() if self._stops and not is_end else ""
        if cuts := [text.index(stop) for stop in self._stops if stop in text]:
            self._finish("stop", text[: min(cuts)])
        elif is_end or (self._constraint and self._constraint.complete):
            self._finish("stop")
        elif not self.room:
            self._finish("length")

    def _text(self) -> str:
        prose, rest = self.tokens[self.prompt_length : self._prose_end], self.tokens[self._prose_end :]
        text = self._vocabulary.text(prose, constrained=False) if prose else ""
        return text + self._vocabulary.text(rest, constrained=self._constraint is not None)

    def _finish(self, reason: str, text: str | None = None, **metadata: Any) -> None:
        read, total = self.prompt_length, len(self.tokens)
        usage: Any = {"input_tokens": read, "output_tokens": total - read, "total_tokens": total}
        usage["input_token_details"] = {"cache_read": min(self.cached_tokens, read)}
        metadata |= {
            "finish_reason": reason,
            "model_name": self.request.weights.model,
            "dtype": self.request.weights.dtype,
            "token_entropies": self._entropies,
            "legal_entropy": self._legal_entropy if self._constraint else None,
        }
        text = self._opening + (self._text() if text is None else text)
        self.request.answer(AIMessage(text, usage_metadata=usage, response_metadata=metadata))
