"""The results of a run, read from its folder."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from som_agents.core.errors import BadInput, unknown
from som_agents.graphs import OpponentModel
from som_agents.results.comparisons import compare
from som_agents.results.exports import MOVE_COLUMNS, move_rows
from som_agents.results.growth import Frame, growth
from som_agents.results.population import populations
from som_agents.results.store import Store
from som_agents.results.summary import read_cells, summarize_cell, unit_of, usage

if TYPE_CHECKING:
    from pandas import DataFrame

_IDENTITY = ("game", "agent", "opponent", "model")


class Results:
    """A run, finished or not. `Results(folder)` opens a stored one, and needs no model.

    `cells`, `comparisons`, `usage` and `notes` are the plain data that `--json` prints. In `usage`,
    "calls" were made and "replayed" were reused by the command that returned this; the rest is the whole run's.
    """

    def __init__(self, folder: str | Path, *, calls: int = 0, replayed: int | None = None) -> None:
        self.folder = Path(folder).expanduser()
        with Store.open(self.folder) as store:
            self.settings = store.settings()
            if not self.settings:
                raise BadInput(f"{self.folder} holds no run yet.")
            self._data = read_cells(store)
        self.cells = [summarize_cell(cell, self.settings) for cell in self._data]
        self.comparisons = compare(self._data)
        self.populations = populations(self._data)
        total = usage(sum((cell.tally for cell in self._data), Counter[str]()))
        recorded = total["calls"]
        reused = recorded if replayed is None else replayed
        self.usage: dict[str, Any] = total | {"calls": calls, "replayed": reused, "recorded": recorded}
        self.notes = _notes(self.settings)

    def to_dict(self) -> dict[str, Any]:
        return {
            "cells": self.cells,
            "comparisons": self.comparisons,
            "populations": self.populations,
            "usage": self.usage,
            "notes": self.notes,
            "out": str(self.folder),
        }

    def table(self) -> "DataFrame":
        """One row for each cell: every metric with its interval, and the usage."""
        rows = []
        for cell in self.cells:
            row = {key: cell[key] for key in (*_IDENTITY, "games")}
            for name, found in cell["metrics"].items():
                row |= {name: found["mean"], f"{name}_low": found["low"], f"{name}_high": found["high"]}
            row |= {f"{name}_paper": figure["value"] for name, figure in cell["paper"].items()}
            rows.append(row | cell["usage"] | {"fallback_share": cell["fallback_share"]["agent"]})
        return _frame(rows)

    def games(self) -> "DataFrame":
        """One row for each finished game, warm-ups aside."""
        return _frame(
            {"match": game.match}
            | {key: cell.info[key] for key in _IDENTITY}
            | {"chain": game.chain, "number": game.number, **game.metrics}
            for cell in self._data
            for game in cell.games
        )

    def moves(self) -> "DataFrame":
        """One row for each move: the columns of moves.csv, what was announced, and the whole decision."""
        with Store.open(self.folder) as store:
            return _frame(move_rows(store), columns=[*MOVE_COLUMNS, "result", "decision"])

    def opponent_model(self, match: str | None = None, *, seat: int = 0) -> OpponentModel:
        """What a SOM agent knew at the end of a match: by default, of the run's last one that has any."""
        with Store.open(self.folder) as store:
            return OpponentModel.from_memory(_with_som(store, match, seat)[1])

    def growth(self, match: str | None = None, *, seat: int = 0) -> list[Frame]:
        """The same agent's causal graph at each of its decisions in that match, with what changed and why."""
        with Store.open(self.folder) as store:
            return growth(store, _with_som(store, match, seat)[0], seat)

    def __str__(self) -> str:
        from som_agents.results.tables import as_text

        return as_text(self)

    __repr__ = __str__


def _with_som(store: Store, match: str | None, seat: int) -> tuple[str, dict[str, Any]]:
    """The match, and the seat's memory at its end."""
    ids = [row["id"] for row in store.matches()]
    if match is not None and match not in ids:
        raise unknown("match", match, ids[:20])
    for candidate in reversed(ids) if match is None else [match]:
        memories = store.memories(candidate) or []
        if 0 <= seat < len(memories) and memories[seat].get("som"):
            return candidate, memories[seat]
    raise BadInput(f"Seat {seat} has no opponent model in {match or 'this run'}: only som builds one.")


def _frame(rows: Any, **how: Any) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(list(rows), **how)


def _notes(settings: dict[str, Any]) -> list[str]:
    if unit_of(settings) == "chain":
        advice = " One chain cannot give one: set chains = 5 or more." * (settings["chains"] == 1)
        return [f"Games in a chain share memory, so 95% intervals are over chains.{advice}"]
    conditional = " They are conditional on each cell's single warm-up." * bool(settings["warmup"])
    return [f"Intervals are 95%, over games.{conditional}"] if settings["games"] > 1 else []
