"""What a caller hands to the worker thread, and what comes back."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Precision = Literal["float32", "bfloat16", "int8"]


class Weights(NamedTuple):
    """Which model, where, and in which number type. With no device, the machine's best is taken."""

    model: str
    device: str | None = None
    dtype: Precision = "float32"


class Options(BaseModel):
    """How one reply is drawn."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    temperature: float = Field(ge=0, allow_inf_nan=False)
    top_p: float = Field(gt=0, le=1)
    max_tokens: int = Field(ge=1)
    seed: int | None = None
    stop: tuple[str, ...] = ()
    response_format: dict[str, Any] | None = None
    regex: str | None = None
    thinking: bool = False

    @model_validator(mode="after")
    def _one_constraint(self) -> Self:
        if self.response_format is not None and self.regex is not None:
            raise ValueError("give response_format or regex, not both")
        return self


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: str
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    entropies: list[float]
    next_tokens: list[tuple[str, float]] = field(default_factory=list)
    """For a request with a `text`, the tokens that may follow it, with their chances."""
    legal_entropy: float | None = None
    """The sum of the entropies among the tokens that a grammar allowed."""


@dataclass(eq=False)
class Request:
    """One call. Its future stays pending while it runs, so the caller can cancel it at any time."""

    weights: Weights
    cache_mb: float
    messages: list[dict[str, str]]
    options: Options
    text: str = ""
    """Plain text to read, in place of messages to answer."""
    future: Future[Reply] = field(default_factory=Future)

    def answer(self, reply: Reply) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(reply)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)
