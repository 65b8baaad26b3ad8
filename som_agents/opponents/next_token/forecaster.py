"""The forecaster. Its idea is that of LLM Processes (Requeima et al., 2024)."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal

from langchain_core.exceptions import ContextOverflowError
from pydantic import Field as Bounds

from som_agents.core.concurrency import run_blocking, together
from som_agents.core.options import check_options
from som_agents.games.spaces import Space, is_number
from som_agents.games.view import Event, View
from som_agents.llm import ModelClient
from som_agents.llm.continuation import SAMPLES, CannotForecast, Continuer
from som_agents.llm.moves import Model
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import Field, fields_of, legal_of
from som_agents.opponents.next_token.spelling import cell, spelling_of
from som_agents.opponents.next_token.table import remember, table_of
from som_agents.opponents.similarity import similarity

Row = Sequence[Any]
Rows = Literal["recent", "near"]
TableChars = Annotated[int, Bounds(ge=100)]

TABLE_CHARS = 3000

_TITLE_CHARS = 400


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
        remember(view, event, state)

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
        rows = [row for row in rows if (is_number if legal["kind"] == "number" else _is_given)(row[-1])]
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
            nearest = sorted(range(len(rows)), key=lambda at: (-similarity(list(rows[at][:-1]), list(last)), -at))
            sizes = accumulate(len(lines[at]) for at in nearest)
            return [lines[at] for at in sorted(at for at, size in zip(nearest, sizes, strict=True) if size <= room)]
        # Half the room is cleared at a time, so that the table's start stays the same, and cached, in between.
        half = max(room // 2, 1)
        return lines[bisect_left(ends, -((room - ends[-1]) // half) * half) :]


def _is_given(value: Any) -> bool:
    return value is not None
