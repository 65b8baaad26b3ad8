"""Replays how a SOM agent's causal graph grew, from its stored decisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from som_agents.results.store import Store

if TYPE_CHECKING:
    from som_agents.opponents.causal.knowledge import GraphData


@dataclass(frozen=True)
class Frame:
    """The graph at one decision. It draws itself in a notebook, with new nodes marked."""

    round: int | None
    """None for what the agent learned once the game was over."""
    event: int | None
    graph: "GraphData"
    changes: list[dict[str, Any]]
    inference: dict[str, list[Any]]
    rows: int

    def to_svg(self, player: str | None = None) -> str:
        """With `player`, each node shows the value that was inferred for that rival."""
        from som_agents.opponents.causal.drawing import picture

        return picture(self.graph, self.changes, self.inference.get(player or "", []), player, self.rows)

    def __repr__(self) -> str:
        return f"Frame(round={self.round}, hidden={list(self.graph['hidden'])})"

    def _repr_svg_(self) -> str:
        return self.to_svg()


def som_trace(decision: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """SOM's part of a decision, whether SOM made it or only advised."""
    trace = (decision or {}).get("trace") or {}
    found: Mapping[str, Any] = (trace.get("advisers") or {}).get("som") or trace
    return found if isinstance(found.get("graph"), dict) and "changes" in found else {}


def growth(store: Store, match: str, seat: int) -> list[Frame]:
    moves = [(move.round, move.event, move.decision) for move in store.moves(match) if move.seat == seat]
    reviews = store.reviews(match)
    traces = [
        (r, e, som_trace(d)) for r, e, d in [*moves, (None, None, reviews[seat] if seat < len(reviews) else None)]
    ]
    rows = max((len(trace["graph"]["hidden"]) for _, _, trace in traces if trace), default=0)
    return [Frame(r, e, t["graph"], t["changes"], t.get("inference", {}), rows) for r, e, t in traces if t]
