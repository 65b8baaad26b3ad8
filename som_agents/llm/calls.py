"""One call to a model as plain data, and the journal through which a run sees every call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from som_agents.games.spaces import Record

HUMAN = "human"
"""The "model" of a move that a person types. It is journaled, but it is not a model call."""
BE_BRIEF = "it was cut off, so be brief"


@dataclass(frozen=True)
class Request:
    model: str
    messages: list[tuple[str, str]]
    form: Record
    """The JSON object that the reply should be."""
    seed: int | None = None
    temperature: float | None = None
    """None keeps the model's own."""
    entropy: bool = False


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    model: str = ""
    """The model that answered, as the server names it."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    sent: dict[str, Any] = field(default_factory=dict)
    """The settings that really went out."""
    retries: int = 0
    """The requests before this one that failed with no reply."""
    entropy: float | None = None
    entropy_source: str | None = None
    legal_entropy: float | None = None
    """That of the choice among the legal answers, where `entropy` is over the whole vocabulary."""
    cache_written_tokens: int = 0
    cost: float | None = None
    """In dollars, where the provider says."""
    member: int = 0
    """Which model answered, of one that has fallbacks."""
    discarded: str | None = None
    """Why the reply was paid for but not used."""
    estimated: bool = False
    """No answer came, so the token counts are the most that the provider may have charged for."""
    tier: str | None = None
    """The service tier that served it, where the provider says."""
    top_tokens: list[Any] | None = None
    """From a server's logprobs, for each token of the answer: `[token, [[alternative, chance], …]]`."""


class Journal(Protocol):
    """The calls of one decision. `step` names a call within it."""

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """The recorded reply, or that of `send`, recorded."""
