"""A metric for every agent against every opponent, and that table as CSV, Markdown and LaTeX."""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from som_agents.core.safe_text import csv_cell, printable
from som_agents.results.metrics import lower_is_better
from som_agents.results.tables import figure, number

Cell = dict[str, Any]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}


def agent_names(cells: list[Cell]) -> dict[str, str]:
    """Each cell's agent by cell id, with its model where the run crosses several."""
    several = len({cell["model"] for cell in cells} - {None}) > 1
    return {c["id"]: f"{c['agent']} on {c['model']}" if several and c["model"] else c["agent"] for c in cells}


@dataclass(frozen=True)
class Matrix:
    metric: str
    opponents: list[str]
    rows: dict[str, list[Cell | None]]

    @classmethod
    def of(cls, cells: list[Cell], metric: str) -> "Matrix":
        names, opponents = agent_names(cells), list(dict.fromkeys(cell["opponent"] for cell in cells))
        places = {(names[cell["id"]], cell["opponent"]): cell for cell in cells}
        return cls(metric, opponents, {name: [places.get((name, o)) for o in opponents] for name in names.values()})

    @property
    def lower_is_better(self) -> bool:
        return lower_is_better(self.metric)

    def shade(self, cell: Cell) -> float:
        """From 0 for the table's worst mean to 1 for its best."""
        means = [found["mean"] for row in self.rows.values() for c in row if (found := self.found(c))]
        if not (own := self.found(cell)) or min(means) == max(means):
            return 0
        share = float(own["mean"] - min(means)) / float(max(means) - min(means))
        return 1 - share if self.lower_is_better else share

    def found(self, cell: Cell | None) -> dict[str, Any] | None:
        return cell["metrics"].get(self.metric) if cell else None

    def paper(self, cell: Cell | None) -> float | None:
        return cell["paper"].get(self.metric, {}).get("value") if cell else None

    def to_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["agent", "opponent", "metric", "mean", "low", "high", "n", "paper"])
        for agent, row in self.rows.items():
            for opponent, cell in zip(self.opponents, row, strict=True):
                values = [(self.found(cell) or {}).get(key) for key in ("mean", "low", "high", "n")]
                writer.writerow([*map(csv_cell, (agent, opponent, self.metric)), *values, self.paper(cell)])
        return text.getvalue()

    def to_markdown(self) -> str:
        head, *body = ([re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", text) for text in row] for row in self._grid())
        return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *body])

    def to_latex(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"[\\~^<>&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), text).replace("–", "--")

        head, *body = (" & ".join(f"{{{escape(text)}}}" for text in row) + r" \\" for row in self._grid())
        opening = rf"\begin{{tabular}}{{l{'c' * len(self.opponents)}}}"
        return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])

    def _grid(self) -> list[list[str]]:
        def entry(cell: Cell | None) -> str:
            paper = self.paper(cell)
            return figure(self.found(cell)) + ("" if paper is None else f" (paper {number(paper)})")

        grid = [[self.metric, *self.opponents], *([agent, *map(entry, row)] for agent, row in self.rows.items())]
        return [[" ".join(printable(text).split()) for text in row] for row in grid]
