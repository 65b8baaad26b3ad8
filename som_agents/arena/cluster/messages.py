"""What a worker tells the driver."""

from dataclasses import dataclass

from som_agents.arena.journal import RunHalted
from som_agents.core.errors import SomError
from som_agents.llm.calls import Request
from som_agents.llm.faults import CallFailed, ModelUnusable
from som_agents.results.records import CallKey, Move, Outcome

# The kinds that a run tells apart.
_KINDS = {kind.__name__: kind for kind in (RunHalted, ModelUnusable, CallFailed, SomError)}


@dataclass(frozen=True)
class Failure:
    """An error as data, since not every exception survives the trip between processes."""

    kind: str
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        kind = next((name for name, known in _KINDS.items() if isinstance(error, known)), type(error).__name__)
        return cls(kind, str(error))

    def error(self) -> Exception:
        kind: type[Exception] = _KINDS.get(self.kind) or type(self.kind, (Exception,), {})
        return kind(self.text)


@dataclass(frozen=True)
class Asked:
    """A step wants a reply. The driver's journal replays it, or lets the worker send the request."""

    ticket: int
    key: CallKey
    request: Request


@dataclass(frozen=True)
class Moved:
    match: str
    moves: list[Move]


@dataclass(frozen=True)
class Ended:
    match: str
    outcome: Outcome | Failure


@dataclass(frozen=True)
class Notice:
    text: str
    is_retry: bool


Message = Asked | Moved | Ended | Notice
