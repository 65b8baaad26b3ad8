"""The options that the five reasoning modes share: how one position is put to the model."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_type_hints

from pydantic import BeforeValidator, Field

from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.retrieval.boards import DATABASES, Databases, DatabaseSeed, Encoding

P = ParamSpec("P")
R = TypeVar("R")

# A spec reads the word none as None.
ContextKind = Annotated[Literal["none", "fixed", "entropy"], BeforeValidator(lambda v: "none" if v is None else v)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Depth = Annotated[int, Field(ge=1, le=100)]

PAPER_TEMPERATURE = 0.1
DEPTH = 9


@dataclass(frozen=True, kw_only=True)
class Asking:
    context: ContextKind = "none"
    encoder: Encoding = "symmetric"
    database: DatabaseSeed = 0
    databases: Databases = DATABASES
    examples: Sequence[tuple[Any, Any]] = ()
    """The user's own solved positions, each a view or a vector with its move, in place of the game's."""
    entropy: Literal["vocabulary", "legal"] = "vocabulary"
    """On a local model: the paper's mean over the whole vocabulary, or ours, of the choice among the legal moves."""
    k0: Annotated[float, Field(ge=0, le=100)] = 1.25
    """Equation 12 rounds up, so with a whole k₀ any entropy at all would cost a second call."""
    alpha: Annotated[float, Field(gt=0, le=1000)] = 1.0
    k_max: Annotated[int, Field(ge=1, le=100)] = 8
    context_tokens: Annotated[int, Field(ge=1)] = 1500
    samples: Annotated[int, Field(ge=2, le=50)] = 5
    temperature: Temperature | None = None
    """None is the method's own."""

    def __post_init__(self) -> None:
        if self.context != "none":
            return
        for name in ("encoder", "database", "databases", "examples", "k0", "alpha", "k_max", "context_tokens"):
            if getattr(self, name) != getattr(Asking, name):
                raise BadInput(f"{name} is an option of retrieval, so it needs context=fixed or context=entropy.")


def with_asking_options(builder: Callable[P, R]) -> Callable[P, R]:
    """Spell a builder's `**asking` out as the fields of `Asking`, so that they are listed and checked."""
    signature = inspect.signature(builder)
    own = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
    shared = [p for name, p in inspect.signature(Asking).parameters.items() if name not in own]
    spelled_out: Any = builder
    spelled_out.__signature__ = signature.replace(parameters=[*own.values(), *shared])
    builder.__annotations__ = get_type_hints(Asking, include_extras=True) | builder.__annotations__
    return checks_options(builder)
