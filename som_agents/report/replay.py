"""One game as a list of pages, one for each round, with what every seat believed, asked and did."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from markupsafe import Markup

from som_agents.games.spaces import is_number
from som_agents.report.listing import Game
from som_agents.report.templating import environment
from som_agents.results.caveats import Cell
from som_agents.results.growth import Frame, growth, som_trace
from som_agents.results.records import Move
from som_agents.results.store import Store

_BOARD = re.compile(r"[^/\s]{2,12}(?:/[^/\s]{2,12}){1,11}")
_MOST_LATE_FAULTS = 20


@dataclass
class Turn:
    """A move with its context. For what a seat did after the last move, `move` is None."""

    player: str
    agent: str
    seat: int
    decision: dict[str, Any]
    move: Move | None = None
    frame: Frame | None = None
    call_rows: list[int] = field(default_factory=list)
    decided_at: int | None = None
    """The number of events that the seat had seen, where that is known."""
    predicted: dict[str, Any] = field(default_factory=dict)
    """What each other player had predicted of this move."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    """Read from `call_rows`, only for a turn that is shown."""


def board_rows(value: Any) -> list[str]:
    """The rows of a board written as "X../.O./...", or none for anything else."""
    return value.split("/") if isinstance(value, str) and _BOARD.fullmatch(value) else []


def replay(store: Store, game: Game, cell: Cell, most_rounds: int | None) -> dict[str, Any]:
    """The game's `heading` and its `pages`, as HTML, and the number of rounds that are `left_out`.

    Past `most_rounds` it keeps only the last round, and the first few that have a fallback.
    """
    is_backtest, is_finished = "rows" in cell, game["status"]["state"] == "finished"
    turns = list(_turns(store, game, cell))
    _place_predictions(turns, is_backtest)
    rounds = {n: list(group) for n, group in groupby(turns, lambda t: t.move and t.move.round) if n is not None}
    numbers = list(rounds)
    early, faulty = set(numbers[:most_rounds]), {fallback["round"] for fallback in game["fallbacks"]}
    kept = early | {*sorted(faulty - early)[:_MOST_LATE_FAULTS], *numbers[-1:]}
    pages = [(str(n), f"Round {n}{' ⚠' * (n in faulty)}", rounds[n]) for n in numbers if n in kept]
    if last := [turn for turn in turns if turn.move is None]:
        pages.append(("end", "After the game" if is_finished else "Unfinished move", last))
    for turn in (turn for _, _, own in pages for turn in own):
        turn.calls = [_call(store, row) for row in turn.call_rows]
    values = [v for turn in turns if turn.move for v in (turn.move.action, *turn.predicted.values()) if is_number(v)]
    context: dict[str, Any] = {"game": game, "cell": cell, "is_backtest": is_backtest, "is_finished": is_finished}
    context |= {"board_rows": board_rows, "som_trace": som_trace, "svg": Markup, "is_number": is_number}
    context["scale"] = max(map(abs, values), default=0) or 1
    heading, page = (environment().get_template(name) for name in ("game.html", "round.html"))
    return {
        "heading": heading.render(kept=kept, has_moves=bool(rounds), **context),
        "pages": [{"key": key, "label": label, "html": page.render(turns=own, **context)} for key, label, own in pages],
        "left_out": len(set(numbers) - kept),
    }


def _call(store: Store, rowid: int) -> dict[str, Any]:
    (row,) = store.rows("SELECT step, request, reply FROM calls WHERE rowid = ?", rowid)
    return {"step": row["step"], "request": store.decode(row["request"]), "reply": store.decode(row["reply"])}


def _turns(store: Store, game: Game, cell: Cell) -> Iterator[Turn]:
    match, calls = game["id"], defaultdict(list)
    moves = store.moves(match)
    for row in store.rows("SELECT rowid, seat, event FROM calls WHERE match = ? AND seat >= 0 ORDER BY rowid", match):
        calls[row["seat"], row["event"]].append(row["rowid"])
    starts = defaultdict(list)
    for seat, event in sorted(calls):
        starts[seat].append(event)
    modellers = {move.seat for move in moves if som_trace(move.decision)}
    frames = {(seat, frame.event): frame for seat in modellers for frame in growth(store, match, seat)}
    for move in moves:
        # Those who move together decide at the same point of the history, which is at or before their own event.
        start = starts[move.seat].pop(place - 1) if (place := bisect_right(starts[move.seat], move.event)) else None
        decision = move.decision or {}
        decided_at = decision.get("decided_at", move.event if move.seat == 0 else start)
        frame, own_calls = frames.get((move.seat, move.event)), calls.pop((move.seat, start), [])
        yield Turn(move.player, move.agent, move.seat, decision, move, frame, own_calls, decided_at)
    players, reviews = {move.seat: move.player for move in moves}, dict(enumerate(store.reviews(match)))
    for seat, contender in enumerate(cell["seats"]):
        last_calls = [call for (caller, _), group in calls.items() if caller == seat for call in group]
        if (frame := frames.get((seat, None))) or last_calls:
            player = players.get(seat) or contender["player"] or f"Seat {seat}"
            yield Turn(player, contender["agent"], seat, reviews.get(seat) or {}, None, frame, last_calls)


def _place_predictions(turns: list[Turn], is_backtest: bool) -> None:
    """Put each prediction beside the move that it is of: that player's next, from when it was made."""
    played = [(turn, turn.move) for turn in turns if turn.move]
    by_player = defaultdict(list)
    for turn, move in played:
        if not (is_backtest and turn.seat == 0):
            by_player[turn.player].append((move.event, turn))
    for turn, move in played:
        # A backtest stores as its move what was scored, which is the control's prediction where the agent gave none.
        predictions = move.action if is_backtest and turn.seat == 0 else turn.decision.get("predictions")
        for player, action in predictions.items() if predictions and turn.decided_at is not None else ():
            theirs = by_player[player]
            if (place := bisect_left(theirs, turn.decided_at or 0, key=lambda entry: entry[0])) < len(theirs):
                theirs[place][1].predicted[turn.player] = action
