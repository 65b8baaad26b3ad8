"""An opponent model learned from a log, which also forecasts new rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.graphs.forecasting.tabular import equation as equations
from som_agents.graphs.forecasting.tabular.history import Floats
from som_agents.graphs.methods.som.equations import COVERAGE
from som_agents.graphs.methods.som.opponent_model import OpponentModel
from som_agents.logs.evaluation import continuing, likeliest
from som_agents.logs.log import read_like
from som_agents.logs.numerals import Mark, require_mark
from som_agents.logs.tables import Source

if TYPE_CHECKING:
    from pandas import DataFrame


class LearnedModel(OpponentModel):
    """What `learn` returns. Its file is that of any opponent model, with an equation in it."""

    def __init__(self, data: Mapping[str, Any], *, source: str = "This opponent model") -> None:
        super().__init__(data, source=source)
        if "learned" not in self.data:
            raise BadInput(f"{source} was not learned from a log. Make one with: som-agents learn")

    @property
    def report(self) -> dict[str, Any]:
        """What `som-agents learn --json` prints."""
        return self.data["learned"]["report"]

    def forecast(self, rows: Source, *, coverage: float = COVERAGE, decimal: Mark | None = None) -> "DataFrame":
        """A forecast for each row, from its observations and the earlier rounds. Its own action may be empty.

        A number has an interval from `low` to `high`, and a choice its `chance` and the `likely` options.
        Both should hold the share `coverage` of the actions. A DataFrame's index is kept.
        """
        from pandas import DataFrame

        if not 0.02 <= coverage <= 0.98:
            raise BadInput(f"The coverage must be from 0.02 to 0.98, not {coverage}.")
        require_mark(decimal)
        equation, columns = self.data["learned"]["equation"], self.data["learned"]["columns"]
        log = read_like(rows, columns, equation["layout"], decimal=decimal, actions=False)
        past = equations.moves_for(equation["layout"], self.data["learned"].get("recent", []))
        moves, new = continuing(past, log.moves, rounds=equation["layout"]["rounds"]), np.arange(len(log.moves))
        found = equations.forecast(equation, moves, len(past) + new)
        named = (columns["episode"], columns["round"], columns["actor"], columns["action"])
        table: dict[str, Any] = {name: log.table.columns[name] for name in named if name}
        if options := equation["layout"]["options"]:
            table |= {"forecast": likeliest(equation, found.value), "chance": found.value.max(axis=1).round(4)}
            table["likely"] = [_likely(options, chances, coverage) for chances in found.value]
        else:
            low, high = equations.interval(equation, found, moves, len(past) + new, coverage)
            table |= {"forecast": found.value, "low": low, "high": high}
        table["history"] = found.history.astype(int)
        index = rows.index[list(log.table.rows)] if isinstance(rows, DataFrame) else log.table.rows
        return DataFrame(table).set_axis(index)


def _likely(options: list[str], chances: Floats, coverage: float) -> list[str]:
    """The fewest options whose chances add up to the coverage."""
    order = np.argsort(-chances, kind="stable")
    return [options[index] for index in order[: np.searchsorted(chances[order].cumsum(), coverage) + 1]]
