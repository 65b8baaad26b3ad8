"""One game as a list of pages, one for each round, with what every seat believed, asked and did."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from markupsafe import Markup

from som_agents.games.spaces import is_number
from som_agents.report.templating import environment
from som_agents.results.growth import Frame, growth, som_trace
from som_agents.results.records import Move
from som_agents.results.store import Store

_BOARD = re.compile(r"[^/\s]{2,12}(?:/[^/\s]{2,12}){1,11}")


@dataclass
class Turn:
    """A move with its context. For what a seat learned after the game, `move` is None."""

    player: str
    agent: str
    seat: int
    decision: dict[str, Any]
    move: Move | None = None
    predicted: list[Any] = field(default_factory=list)
    """What the agent in seat 0 had predicted of this move, if it had."""
    frame: Frame | None = None
    calls: list[dict[str, Any]] = field(default_factory=list)


def board_rows(value: Any) -> list[str]:
    """The rows of a board written as "X../.O./...", or none for anything else."""
    return value.split("/") if isinstance(value, str) and _BOARD.fullmatch(value) else []


def replay(store: Store, match: str, most_rounds: int | None) -> list[dict[str, str]]:
    """Each page's label and HTML. Past `most_rounds`, the later rounds are left out."""
    turns = list(_turns(store, match, store.moves(match)))
    pages = [(f"Round {n}", list(group)) for n, group in groupby(turns, lambda t: t.move and t.move.round) if n]
    if reviews := [turn for turn in turns if turn.move is None]:
        pages.append(("After the game", reviews))
    numbers = [abs(v) for turn in turns if turn.move for v in (turn.move.action, *turn.predicted) if is_number(v)]
    template, scale = environment().get_template("round.html"), max(numbers, default=0) or 1
    helpers = {"board_rows": board_rows, "som_trace": som_trace, "svg": Markup, "is_number": is_number}
    return [
        {"label": label, "html": template.render(turns=group, scale=scale, **helpers)}
        for label, group in pages[:most_rounds]
    ]


def _turns(store: Store, match: str, moves: list[Move]) -> Iterator[Turn]:
    calls = defaultdict(list)
    for row in store.rows("SELECT * FROM calls WHERE match = ? ORDER BY rowid", match):
        calls[row["seat"], row["event"]].append(
            {"step": row["step"], "request": store.decode(row["request"]), "reply": store.decode(row["reply"])}
        )
    modellers = {move.seat for move in moves if som_trace(move.decision)}
    frames = {(seat, frame.event): frame for seat in modellers for frame in growth(store, match, seat)}
    predicted: dict[str, Any] = {}
    for move in moves:
        # Those who move together decide at the same point of the history, which is at or before their own event.
        start = max((event for seat, event in calls if seat == move.seat and event <= move.event), default=None)
        if move.seat == 0:
            predicted |= (move.decision or {}).get("predictions") or {}
        yield Turn(
            move.player,
            move.agent,
            move.seat,
            move.decision or {},
            move,
            [predicted.pop(move.player)] if move.player in predicted else [],
            frames.get((move.seat, move.event)),
            calls.pop((move.seat, start), []),
        )
    seats = {move.seat: move for move in moves}
    for seat, review in enumerate(store.reviews(match)):
        last_calls, frame = calls.get((seat, len(moves)), []), frames.get((seat, None))
        if seat in seats and (last_calls or frame):
            yield Turn(seats[seat].player, seats[seat].agent, seat, review or {}, frame=frame, calls=last_calls)
