"""A metric for every agent against every opponent, and that table as CSV, Markdown and LaTeX, with its caveats."""

import csv
import io
import re
from typing import Any

from som_agents.core.safe_text import csv_cell, printable
from som_agents.report.latex import Entry, latex_table
from som_agents.results.summary import Cell, better, caveats
from som_agents.results.tables import figure, number

_COLUMNS = ("agent", "opponent", "metric", "mean", "low", "high", "n", "paper")
_PARTICULARS = ("left_out", "game", "fingerprint", "caveats", "notes", "model")


class Matrix:
    """One game's cells. The `notes` hold for all of them, such as how to read the intervals."""

    def __init__(self, cells: list[Cell], metric: str, notes: list[str]) -> None:
        self.game, self.metric = cells[0]["game"], metric
        self.opponents = list(dict.fromkeys(cell["opponent"] for cell in cells))
        places = {(cell["name"], cell["opponent"]): cell for cell in cells}
        self.rows = {agent: [places.get((agent, opponent)) for opponent in self.opponents] for agent, _ in places}
        sources = dict.fromkeys(f"Paper: {c['paper'][metric]['source']}." for c in cells if metric in c["paper"])
        self.notes = [*notes, *sources]
        caption = f"{metric}: {way} is better." if (way := better(metric)) else f"Mean {metric}."
        self.caption = caption if any(cell["metrics"] for cell in places.values()) else "No game has finished."
        means = [found["mean"] for cell in places.values() if (found := self.found(cell))]
        self._least, self._most = min(means, default=0), max(means, default=0)

    def shade(self, cell: Cell) -> float:
        """From 0 for the table's worst mean to 1 for its best. If that is not known, from the lowest to the highest."""
        if not (own := self.found(cell)) or self._least == self._most:
            return 0
        share = float(own["mean"] - self._least) / (self._most - self._least)
        return 1 - share if better(self.metric) == "lower" else share

    def found(self, cell: Cell | None) -> dict[str, Any] | None:
        return cell["metrics"].get(self.metric) if cell else None

    def left_out(self, cell: Cell) -> int:
        """The games in which the metric is undefined."""
        return int(cell["games"] if self.metric in cell["undefined"] else (self.found(cell) or {}).get("left_out", 0))

    def paper(self, cell: Cell) -> float | None:
        value: float | None = cell["paper"].get(self.metric, {}).get("value")
        return value

    def to_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow([*_COLUMNS, *_PARTICULARS])
        for agent, cell in ((agent, cell) for agent, row in self.rows.items() for cell in row if cell):
            values = [(self.found(cell) or {}).get(key) for key in ("mean", "low", "high", "n")]
            doubts, notes = " ".join(caveats(cell)), " ".join(self.notes)
            words = (self.game, cell["fingerprint"] or "", doubts, notes, cell["model"] or "")
            names = map(csv_cell, (agent, cell["opponent"], self.metric))
            writer.writerow([*names, *values, self.paper(cell), self.left_out(cell), *map(csv_cell, words)])
        return text.getvalue()

    def to_markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", text)

        grid, notes = self._grid()
        head, *body = ([escape(text) + f" <sup>{marks}</sup>" * bool(marks) for text, marks in row] for row in grid)
        table = "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *body])
        return table + "".join(f"\n{f'<sup>{mark}</sup> ' * bool(mark)}{escape(text)}\n" for text, mark in notes)

    def to_latex(self) -> str:
        return latex_table(*self._grid())

    def _grid(self) -> tuple[list[list[Entry]], list[Entry]]:
        """The rows, and then the notes."""
        footnotes: dict[str, str] = {}

        def entry(cell: Cell | None) -> Entry:
            if cell is None:
                return "", ""
            text = figure(self.found(cell)) + f" ({self.left_out(cell)} left out)" * bool(self.left_out(cell))
            marks = (footnotes.setdefault(caveat, str(len(footnotes) + 1)) for caveat in caveats(cell))
            return text + ("" if (paper := self.paper(cell)) is None else f" (paper {number(paper)})"), ",".join(marks)

        head = [(_one_line(name), "") for name in (self.metric, *self.opponents)]
        grid = [head, *([(_one_line(agent), ""), *map(entry, row)] for agent, row in self.rows.items())]
        notes = [(" ".join([f"{self.game}.", self.caption, *self.notes]), ""), *footnotes.items()]
        return grid, [(_one_line(text), mark) for text, mark in notes]


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
