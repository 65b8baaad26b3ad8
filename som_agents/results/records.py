"""What a run stores of a call, a move and a match."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

CallStatus = Literal["answered", "unanswered", "sent", "failed"]
"""A request that timed out is `unanswered`, and one that was in flight when its run stopped stays `sent`. Both are
charged at an estimate. One that `failed` was turned away, and costs nothing."""


class CallKey(NamedTuple):
    match: str
    seat: int
    event: int
    """The number of events before the decision."""
    step: str


class Move(NamedTuple):
    match: str
    event: int
    round: int
    seat: int
    player: str
    agent: str
    kind: str
    action: Any
    fallback: str | None
    """Why the arena had to pick the move, if it did."""
    variables: dict[str, Any]
    result: str | None
    decision: dict[str, Any] | None

    @classmethod
    def of(cls, match: str, event: Mapping[str, Any], **made: Any) -> "Move":
        """From a game's event, and the `seat`, `agent`, `fallback` and `decision` that made it."""
        public = {name: event[name] for name in ("round", "player", "kind", "action", "variables")}
        return cls(match=match, event=event["id"], result=event.get("result"), **public, **made)


OnMoves = Callable[[list[Move]], object]
"""Is given the moves of each step of a match."""


class Outcome(NamedTuple):
    metrics: dict[str, float | None]
    """Those of the agent in seat 0. The first is the game's main one."""
    error_by_round: dict[str, float]
    reviews: list[dict[str, Any] | None]
    """For each seat, what it learned from the end of the game."""
    memories: list[Any]
    seats: Sequence[dict[str, Any]] = ()
    """Each seat's `player`, `role` and `metrics`, and in a game with secrets what was `private` to it at first."""
    scores: Sequence[dict[str, Any]] = ()
    """In a backtest, each scored prediction."""
