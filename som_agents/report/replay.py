"""One game as a list of pages, one for each round, with what every seat believed, asked and did."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from markupsafe import Markup

from som_agents.core.safe_text import printable
from som_agents.games.spaces import is_number
from som_agents.report.templating import environment, with_line_breaks
from som_agents.results.growth import Frame, growth, som_trace
from som_agents.results.records import Move
from som_agents.results.store import Store
from som_agents.results.summary import Cell

Game = dict[str, Any]
"""An entry of `Results.matches()`, with its `label`, and whether it `has_fault`."""

MOST_ROUNDS_OF_A_GAME, MOST_CHARS_OF_A_GAME = 1000, 5_000_000

_ENDINGS = {True: "After the game", False: "Unfinished move"}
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
    calls: list[Any] = field(default_factory=list)
    """The ids of their rows, until the turn is shown."""
    decided_at: int | None = None
    """The number of events that the seat had seen, where that is known."""
    predicted: dict[str, Any] = field(default_factory=dict)
    """What each other player had predicted of this move."""
    actual: dict[str, Any] = field(default_factory=dict)
    """What each player that it predicted then did."""

    @property
    def reasoning(self) -> str:
        """A decision holds it on one line, and the reply that it came from may have had several."""
        flat = str(self.decision.get("reasoning") or "")
        texts = [text for call in self.calls if "\n" in (text := with_line_breaks(call["reply"]["text"]))]
        found = texts and re.search(r"\s+".join(map(re.escape, flat.split())), "\0".join(texts))
        return found[0] if found else flat


def board_rows(value: Any) -> list[str]:
    """The rows of a board written as "X../.O./...", or none for anything else."""
    return value.split("/") if isinstance(value, str) and _BOARD.fullmatch(value) else []


def replay(store: Store, game: Game, cell: Cell, *, is_whole: bool) -> dict[str, Any]:
    """The game's `heading` and its `pages`, as HTML, and the number of rounds that are `left_out`.

    Once a game has used up its room, it keeps only the last round, and the first few that have a fallback.
    """
    is_backtest, is_finished = "rows" in cell, game["status"]["state"] == "finished"
    turns = list(_turns(store, game, cell))
    _place_predictions(turns, is_backtest)
    rounds = {n: list(group) for n, group in groupby(turns, lambda t: t.move and t.move.round)}
    values = [v for turn in turns if turn.move for v in (turn.move.action, *turn.predicted.values()) if is_number(v)]
    context: dict[str, Any] = {"game": game, "cell": cell, "is_backtest": is_backtest, "is_finished": is_finished}
    context |= {"board_rows": board_rows, "som_trace": som_trace, "svg": Markup, "is_number": is_number}
    context["axis"] = (min(0, *values, 0), max(0, *values, 0))
    heading, page = (environment().get_template(name) for name in ("game.html", "round.html"))
    numbers, faulty = [n for n in rounds if n is not None], {fallback["round"] for fallback in game["fallbacks"]}
    pages: list[dict[str, str]] = []
    size = late = 0
    for number, own in rounds.items():
        if not is_whole and (size > MOST_CHARS_OF_A_GAME or len(pages) >= MOST_ROUNDS_OF_A_GAME):
            late += number in faulty
            if number not in (None, *numbers[-1:]) and not (number in faulty and late <= _MOST_LATE_FAULTS):
                continue
        html = page.render(turns=[replace(t, calls=[_call(store, row) for row in t.calls]) for t in own], **context)
        label = f"{_round_name(own[0])}{' ⚠' * (number in faulty)}" if number is not None else _ENDINGS[is_finished]
        pages.append({"key": "end" if number is None else str(number), "label": label, "html": html})
        size += len(html)
    kept = set(numbers).intersection(int(page["key"]) for page in pages if page["key"] != "end")
    context["thought_in"] = [n for n in numbers if any(_thought(turn) for turn in rounds[n] if turn.seat == 0)]
    top = heading.render(kept=kept, has_moves=bool(numbers), is_in_mid_move=None in rounds, **context)
    return {"heading": top, "pages": pages, "left_out": len(numbers) - len(kept)}


def _thought(turn: Turn) -> bool:
    thinking = (turn.decision.get("trace") or {}).get("thinking")
    return isinstance(thinking, dict) and any(isinstance(f, dict) and f.get("thought") for f in thinking.values())


def _round_name(first: Turn) -> str:
    """In a backtest of a log, as the log names it."""
    period = (first.decision.get("scores") or [{}])[0].get("period") or str(first.move and first.move.round)
    return f"Round {period}" if period.isdigit() else printable(period)


def _call(store: Store, rowid: int) -> dict[str, Any]:
    (row,) = store.rows("SELECT step, status, request, reply FROM calls WHERE rowid = ?", rowid)
    return row | {"request": json.loads(row["request"])}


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
            by_player[turn.player].append((move.event, turn, move.action))
    for turn, move in played:
        # A backtest stores as its move what was scored, which is the control's prediction where the agent gave none.
        predictions = move.action if is_backtest and turn.seat == 0 else turn.decision.get("predictions")
        for player, action in predictions.items() if predictions and turn.decided_at is not None else ():
            theirs = by_player[player]
            if (place := bisect_left(theirs, turn.decided_at or 0, key=lambda entry: entry[0])) < len(theirs):
                theirs[place][1].predicted[turn.player], turn.actual[player] = action, theirs[place][2]
