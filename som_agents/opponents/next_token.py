"""Forecasts read from a model's next-token probabilities, after a table whose last cell is the coming action.

The idea is that of LLM Processes (Requeima et al., 2024). Values are spelled so that their first tokens say what they
will be.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import median
from typing import Annotated, Any, Literal

import numpy as np
from langchain_core.exceptions import ContextOverflowError
from pydantic import Field as Bounds

from som_agents.core.concurrency import run_blocking, together
from som_agents.core.options import check_options
from som_agents.games.spaces import Space, is_number, show
from som_agents.games.view import Event, View
from som_agents.llm import ModelClient
from som_agents.llm.continuation import SAMPLES, CannotForecast, Chances, Continuer
from som_agents.llm.moves import Model
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import Field, family_of, fields_of, legal_of
from som_agents.opponents.mixing import chances_of, similarity
from som_agents.opponents.numbers import nearest

Row = Sequence[Any]
Rows = Literal["recent", "near"]
TableChars = Annotated[int, Bounds(ge=100)]
Entry = Mapping[str, Any]
"""An event, with the last action of "ours" that its player had seen."""

TABLE_CHARS = 3000

_TITLE_CHARS, _MOST_VARIABLES, _MOST_REMEMBERED, _MOST_READ = 400, 12, 80, 512
_MOST_CHARS, _MOST_DIGITS, _DIGITS_KEPT, _LONG = 40, 15, 5, 1000
_TRUST_IN_A_LEAP, _TAIL, _UNREAD = 0.1, 0.05, 0.01
_NOT_PLAIN = re.compile(r"[^\w.+\-/:%$']+")
_OWN_LAST = "own_last"


class NextToken(Forecaster):
    """Shows a model the history as a table, and reads the chances of what it would write in the last cell.

    Args:
        model: A chat model, or a `ModelClient`. One that gives no probabilities is sampled a few times.
        table_chars: The room for the table's rows, where a digit is a token. A client's `history_tokens` limits it.
        rows: Which rows stay once there are too many: the "recent" ones, or those "near" to the coming one.
        required: Whether a model that gives neither probabilities nor usable samples is an error. If not, it is
            named in a warning and asked no more.

    Example:
        >>> from som_agents import chat_model
        >>> NextToken(chat_model()).name
        'next-token'
    """

    prior, looks_ahead, averaged = 4.0, False, True

    def __init__(
        self, model: Model, *, table_chars: TableChars = TABLE_CHARS, rows: Rows = "recent", required: bool = True
    ) -> None:
        check_options(self.name, NextToken.__init__, {"table_chars": table_chars, "rows": rows})
        self.client = ModelClient.to(model)
        self._continuer, self._rows, self._required = Continuer(self.client), rows, required
        self._room = min(table_chars, self.client.history_tokens)
        self.is_local = self._continuer.is_local
        self.cost = 1.0 if self.is_local else float(SAMPLES)

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        return run_blocking(self.aforecast(view, opponent, state))

    async def aforecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        async def of_field(field: Field) -> Forecast | None:
            columns, *rows, last = table_of(view, opponent, field, state, self._room)
            step = f"next-token/{opponent}"
            return await self.complete(columns, rows, last[:-1], field.legal, step=step, title=view["rules"])

        fields = fields_of(legal_of(view, opponent))
        made = await together(map(of_field, fields))
        parts = {field.name: part for field, part in zip(fields, made, strict=True) if field.name and part}
        return Forecast.by_field(parts) if parts else made[0]

    def update(self, view: View, event: Event, state: State) -> None:
        """Keep the opponent's rows for later episodes."""
        state.episode.setdefault("earlier", rows := state.opponent.get("rows", []))
        ours = next((e["action"] for e in reversed(view.history) if e["player"] == view.seat), None)
        entry = {key: part for key, part in event.items() if key not in ("id", "result")}
        # Half go at a time, so that the table's start seldom moves.
        state.opponent["rows"] = [*rows[len(rows) // _MOST_REMEMBERED * len(rows) // 2 :], entry | {"ours": ours}]

    async def complete(
        self, columns: Sequence[str], rows: Sequence[Row], last: Row, legal: Space, *, step: str, title: str = ""
    ) -> Forecast | None:
        """The distribution of the value that the last row lacks, or None if the table cannot say.

        Args:
            columns: Their names. The one to forecast comes last.
            rows: Whole rows. If they do not all fit, the first go first.
            last: The values of the row to complete, without its last.
            legal: What that value may be: a `Number` or a `Choice`.
            step: A name for the call in a run's journal.
            title: What the table is about.
        """
        rows = [row for row in rows if (is_number(row[-1]) if legal["kind"] == "number" else row[-1] is not None)]
        if not rows or not (spelling := spelling_of(legal, [row[-1] for row in rows])):
            return None
        head = " ".join(re.sub(r"[<>\[\]|]", " ", title[:_TITLE_CHARS]).split())
        # The options are not listed: a small model would then write each in turn, whatever the rows say.
        head = f"{head}\n{','.join(map(cell, columns))}\n"
        coming, *starts = ("".join(f"{spelling.beside(value)}," for value in row[: len(last)]) for row in (last, *rows))
        lines = [f"{start}{spelling.write(row[-1])}\n" for start, row in zip(starts, rows, strict=True)]
        room = self._room
        while shown := self._fitting(lines, rows, last, room):
            try:
                found, way = await self._continuer.chances(head + "".join(shown) + coming, spelling, step)
            except ContextOverflowError:
                room = len("".join(shown)) * 2 // 3
            except CannotForecast as error:
                if self._required:
                    raise
                self.client.transport.profile.notice("is left out of next-token forecasts", str(error).rstrip("."))
                self._room = room = 0
            else:
                if made := spelling.forecast(found) if found else None:
                    made.note = f"from {way}, after {len(shown)} rows"
                return made
        return None

    def _fitting(self, lines: list[str], rows: Sequence[Row], last: Row, room: int) -> list[str]:
        ends = list(accumulate(map(len, lines), initial=0))
        if ends[-1] <= room:
            return lines
        if self._rows == "near":
            ranked = sorted(range(len(rows)), key=lambda at: (-similarity(list(rows[at][:-1]), list(last)), -at))
            sizes = accumulate(len(lines[at]) for at in ranked)
            return [lines[at] for at in sorted(at for at, size in zip(ranked, sizes, strict=True) if size <= room)]
        # Half the room is cleared at a time, so that the table's start stays the same, and cached, in between.
        half = max(room // 2, 1)
        return lines[bisect_left(ends, -((room - ends[-1]) // half) * half) :]


def table_of(view: View, opponent: str, field: Field, state: State, room: int) -> list[list[Any]]:
    """The names of the columns, the rows, and the coming row. The last column is the field.

    Among several players it has everyone's rows while they fit, so that all opponents share one prefix. Otherwise it
    has the opponent's own, also from earlier episodes, beside our last move.
    """
    kind, variables = legal_of(view, opponent).name, view.players[opponent]["variables"]
    coming = {"round": view.round, "player": opponent, "kind": kind, "variables": variables, "action": None}
    *entries, last = _with_ours(view, coming)
    entries = [entry for entry in entries if entry["kind"] == kind]
    if len(view.players) > 2 and 0 < len(entries) < room:
        waiting = [view.players[name] for name in view.rivals]
        shared, names = [*entries, last], _varying([*entries, *waiting], variables)
        if with_own_last := _with_own_last(shared, field):
            shared, names = with_own_last, [*names, _OWN_LAST]
        table = _table(shared, field, "player", names)
        if sum(len(cell(value)) + 1 for row in table[1:-1] for value in row) <= room:
            return table
    earlier = state.episode.get("earlier", state.opponent.get("rows", []))
    own = [entry for entry in [*earlier, *entries] if (entry["player"], entry["kind"]) == (opponent, kind)]
    # In whole blocks, so that the start seldom moves.
    own = [*own[max(len(own) // _MOST_READ - 1, 0) * _MOST_READ :], last]
    return _table(own, field, "ours", _varying(own, variables))


def _with_ours(view: View, coming: Entry) -> list[Entry]:
    """While our own move is still to come, each row is like the coming one: it knows only our earlier rounds."""
    entries, latest, before_round, round = list[Entry](), None, None, None
    for event in [*view.history, coming]:
        if event["round"] != round:
            before_round, round = latest, event["round"]
        entries.append({**event, "ours": before_round if view.seat in view.to_move else latest})
        if event["player"] == view.seat:
            latest = event["action"]
    return entries


def _with_own_last(entries: Sequence[Entry], field: Field) -> list[Entry] | None:
    """A small model loses track of whose row is whose, so where players keep to their own numbers it sees the last."""
    latest, rows, steps = dict[str, Any](), list[Entry](), list[tuple[Any, Any]]()
    for entry in entries:
        before, value = latest.get(entry["player"]), field.of(entry["action"])
        rows.append({**entry, "variables": {**entry["variables"], _OWN_LAST: before}})
        if is_number(before) and is_number(value):
            steps.append((before, value))
        latest[entry["player"]] = value
    if not steps:
        return None
    middle = median(value for _, value in steps)
    moved, spread = sum(abs(value - before) for before, value in steps), sum(abs(value - middle) for _, value in steps)
    return rows if 2 * moved < spread else None


def _varying(entries: Sequence[Entry], variables: Mapping[str, Any]) -> list[str]:
    """A variable that is the same in all rows says nothing, and costs tokens."""
    given = [entry["variables"] for entry in entries]
    values = {name: {repr(known[name]) for known in given if name in known} for name in variables}
    return [name for name in values if len(values[name]) > 1 and name != "round"][:_MOST_VARIABLES]


def _table(entries: Sequence[Entry], field: Field, beside: str, names: Sequence[str]) -> list[list[Any]]:
    others = [entry["player"] if beside == "player" else field.of(entry["ours"]) for entry in entries]
    rows = [
        [entry["round"], other, *map(entry["variables"].get, names), field.of(entry["action"])]
        for entry, other in zip(entries, others, strict=True)
    ]
    table = [["round", "player" if beside == "player" else "other_last", *names, field.name or field.legal.name], *rows]
    return table if any(other is not None for other in others) else [[row[0], *row[2:]] for row in table]


def cell(value: Any) -> str:
    """Plain words only, so that no text can end a cell or a row, or spell a control token such as <|im_end|>."""
    return _NOT_PLAIN.sub(" ", show(value)[:_MOST_CHARS]).strip() or "none"


class Digits:
    """Numbers of one width, as 007.50 or -012, so that each digit narrows the range."""

    def __init__(self, legal: Space, seen: Sequence[float]) -> None:
        self.legal, largest = legal, max(map(abs, seen))
        # There is room for twice the largest so far. A wider range would only add zeros.
        width = len(str(int(max(largest, min(2 * largest, max(-legal["min"], legal["max"]))))))
        written = max(len(f"{number:.12f}".rstrip("0").partition(".")[2]) for number in map(float, map(show, seen)))
        self._decimals = min(written, max(2, _DIGITS_KEPT - 1 - math.floor(math.log10(largest or 1))))
        # After a space, since a comma and a minus sign would be joined into one token.
        self._sign = " +" if min(legal["min"], *seen) < 0 else ""
        self.shape = self._sign + "0" * width + ("." + "0" * self._decimals) * bool(self._decimals)
        self._seen, self._room = sorted(set(map(self.write, seen))), 2 * largest

    def write(self, value: float) -> str:
        digits = f"{abs(value):0{len(self.shape) - len(self._sign)}.{self._decimals}f}"
        return f"{' -' if value < 0 else self._sign}{digits}"

    def beside(self, value: Any) -> str:
        """Another cell. A long number gets the same width, or a model that copies its digits would be off tenfold."""
        is_long = is_number(value) and abs(value) >= _LONG and len(self.write(value)) == len(self.shape)
        return self.write(value) if is_long else cell(value)

    def follow(self, text: str) -> tuple[str, bool] | None:
        if not self.shape.startswith(re.sub("[1-9]", "0", text).replace("-", "+")):
            return None
        return text + "." * self.shape[len(text) :].startswith("."), len(text) == len(self.shape)

    def values(self, stem: str) -> list[Any]:
        """Those seen in the range that it leaves, or else its middle. What lies beyond a legal limit falls on it."""
        middle = stem + self.shape[len(stem) :].replace("0", "5", 1)
        numbers = map(float, [text for text in self._seen if text.startswith(stem)] or [middle])
        return [nearest(number, self.legal) for number in numbers]

    def forecast(self, found: Chances) -> Forecast:
        """A small model's tails are too heavy, so they are cut as in nucleus sampling."""
        values, places = np.unique([value for value, _ in found], return_inverse=True)
        chances = np.bincount(places, [chance for _, chance in found])
        chances[np.abs(values) > self._room] *= _TRUST_IN_A_LEAP
        kept = np.diff(np.clip(chances.cumsum() / chances.sum(), _TAIL, 1 - _TAIL), prepend=_TAIL)
        return Forecast(values[kept > 0], kept[kept > 0].tolist())


class Words:
    """Options by their names. They are numbered where names are alike, or may be split into tokens of single bytes."""

    def __init__(self, legal: Space) -> None:
        self.legal, names = legal, list(map(cell, legal["options"]))
        if len(set(names)) < len(names) or not all(map(str.isascii, names)):
            names = [f"{number} {name}" for number, name in enumerate(names, 1)]
        self.options = {f" {name}\n": option for name, option in zip(names, legal["options"], strict=True)}

    def write(self, value: Any) -> str:
        return next((name[:-1] for name, option in self.options.items() if option == value), f" {cell(value)}")

    def beside(self, value: Any) -> str:
        return cell(value)

    def follow(self, text: str) -> tuple[str, bool] | None:
        names = [name for name in self.options if name.startswith(text) or text.startswith(name)]
        return None if not names else (names[0], True) if len(names) == 1 else (text, False)

    def values(self, stem: str) -> list[Any]:
        return [option for name, option in self.options.items() if name.startswith(stem)]

    def forecast(self, found: Chances) -> Forecast:
        """No option is ruled out, since only the likeliest tokens are read."""
        chances = chances_of(Forecast(*zip(*found, strict=True)), self.legal["options"])
        return Forecast(self.legal["options"], [chance + _UNREAD / len(chances) for chance in chances])


def spelling_of(legal: Space, seen: Sequence[Any]) -> Digits | Words | None:
    """None for values that no table can hold."""
    if family_of(legal) == "choice":
        return Words(legal)
    digits = Digits(legal, seen) if family_of(legal) == "number" else None
    return digits if digits and digits.shape.count("0") <= _MOST_DIGITS else None
