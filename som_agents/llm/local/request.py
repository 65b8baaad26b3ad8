"""What a caller hands to the worker thread, and what comes back."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage
from pydantic import BaseModel, ConfigDict, Field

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


@dataclass(eq=False)
class Request:
    """One call. Its future stays pending while it runs, so the caller can cancel it at any time."""

    weights: Weights
    cache_mb: float
    messages: list[dict[str, str]]
    options: Options
    text: str = ""
    """Plain text to read, in place of messages to answer."""
    future: Future[AIMessage] = field(default_factory=Future)

    def answer(self, reply: AIMessage) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(reply)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)
