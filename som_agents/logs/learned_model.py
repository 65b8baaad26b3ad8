"""An opponent model learned from a log, which also forecasts new rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from langchain_core.embeddings import Embeddings

from som_agents.core.errors import BadInput
from som_agents.graphs.som import rule_graph
from som_agents.graphs.som.intervention import Explanation
from som_agents.graphs.som.knowledge import GraphData, RuleSummary
from som_agents.graphs.som.opponent_model import OpponentModel
from som_agents.llm.moves import Model
from som_agents.logs import charts
from som_agents.logs.evaluation import continuing
from som_agents.logs.log import Log, Needs, read_for
from som_agents.logs.notices import collecting
from som_agents.logs.numerals import Mark, require_mark
from som_agents.logs.oversights import check_new_rows
from som_agents.logs.page import page
from som_agents.logs.rule_report import by_rule
from som_agents.logs.scenario import PERIODS, Scenario, relative_change, scenario_of
from som_agents.logs.tables import Source
from som_agents.logs.trait_report import read_trait_rows, with_gaps_noticed
from som_agents.opponents.learned import equation as equations
from som_agents.opponents.learned import traits
from som_agents.opponents.learned.equation import COVERAGE
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.history import Floats, label_key
from som_agents.opponents.learned.rolling import rolled
from som_agents.opponents.rules import Rule
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class LearnedModel(OpponentModel):
    """What `learn` returns. It forecasts new rows, answers what-ifs and scenarios, and can start an agent.

    Args:
        data: A saved model's JSON. `learn` and `LearnedModel.load` supply it.
        source: What to call it in an error.

    Example:
        >>> from som_agents import learn
        >>> log = [{"who": "Ann", "cost": cost, "bid": 2 * cost} for cost in (5, 9, 4, 7, 3, 8, 6, 2, 9, 5)]
        >>> model = learn(log, actor="who", action="bid")
        >>> model.forecast([{"who": "Ann", "cost": 6}])["forecast"].tolist(), model.explain(set={"cost": 8}).action
        ([12.0], 16)
    """

    def __init__(self, data: Mapping[str, Any], *, source: str = "This opponent model") -> None:
        super().__init__(data, source=source)
        if "learned" not in self.data:
            raise BadInput(f"{source} was not learned from a log. Make one with: som-agents learn")
        if isinstance(old := self.data["learned"].get("timelines"), dict):
            self.data["learned"]["timelines"] = [{"actor": actor, **timeline} for actor, timeline in old.items()]

    @property
    def report(self) -> dict[str, Any]:
        """What `som-agents learn --json` prints."""
        return self.data["learned"]["report"]

    def forecast(
        self,
        rows: Source,
        *,
        coverage: float = COVERAGE,
        decimal: Mark | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
    ) -> "DataFrame":
        """A forecast for each row, from its observations and the earlier rounds. Its own action may be empty.

        A number has an interval from `low` to `high`, and a choice or a trait its `chance` and the `likely` options.
        Both should hold the share `coverage` of the actions. A DataFrame's index is kept, and the result's
        `attrs["notices"]` lists the notices.
        """
        from pandas import DataFrame

        if not 0.02 <= coverage <= 0.98:
            raise BadInput(f"The coverage must be from 0.02 to 0.98, not {coverage}.")
        require_mark(decimal)
        with collecting() as notices:
            log, found = (self._beliefs if "trait" in self.data["learned"] else self._actions)(rows, coverage, decimal)
        columns = self.data["learned"]["columns"]
        named = (columns["episode"], columns["round"], columns["actor"], columns["action"])
        index = rows.index[list(log.table.rows)] if isinstance(rows, DataFrame) else log.table.rows
        table = DataFrame({name: log.table.columns[name] for name in named if name} | found).set_axis(index)
        table.attrs["notices"] = notices
        return table

    def _actions(self, rows: Source, coverage: float, decimal: Mark | None) -> tuple[Log, dict[str, Any]]:
        learned = self.data["learned"]
        equation, recent = learned["equation"], learned.get("recent", [])
        log = read_like(rows, learned["columns"], equation["layout"], decimal=decimal, actions=False)
        past = equations.moves_for(equation["layout"], recent)
        moves = continuing(past, log.moves, rounds=equation["layout"]["rounds"])
        new = len(past) + np.arange(len(log.moves))
        found = rolled(equation, moves, new)
        check_new_rows(log, [row["player"] for row in recent])
        if options := equation["layout"]["options"]:
            table = _choices(options, found.value, coverage)
        else:
            low, high = equations.interval(equation, found, moves, new, coverage)
            table = {"forecast": found.value, "low": low, "high": high}
        return log, table | {"history": found.history.astype(int)}

    def _beliefs(self, rows: Source, coverage: float, decimal: Mark | None) -> tuple[Log, dict[str, Any]]:
        trait, columns = self.data["learned"]["trait"], self.data["learned"]["columns"]
        log = read_trait_rows(rows, columns, trait, decimal, labelled=False)
        chances, so_far = traits.beliefs(trait, with_gaps_noticed(log, columns, trait))
        return log, _choices(traits.value_names(trait), chances, coverage) | {"history": so_far}

    def explain(
        self,
        model: Model | None = None,
        *,
        player: str | None = None,
        set: Mapping[str, Any] | None = None,
        m: int = 3,
        embedder: str | Embeddings = DEFAULT_EMBEDDER,
    ) -> Explanation:
        """Predict an actor's latest row again, with the nodes in `set` fixed. Where its rule leads, that answers.

        For a change that lasts, such as "-10%", and for reactions that come later, use `scenario`.
        """
        if "trait" in self.data["learned"]:
            raise BadInput("This model infers a trait. Its `forecast` gives the belief after each row.")
        if any(relative_change(value) is not None for value in (set or {}).values()):
            raise BadInput("A change in percent lasts, so it is a scenario. Use: model.scenario(set, periods=4)")
        for name in {*map(name_key, set or {})} & {*self.report.get("constant", ())}:
            raise BadInput(f"The log cannot answer, as {name} never varied in it.")
        return by_rule(self.data, super().explain(model, player=player, set=set, m=m, embedder=embedder))

    def scenario(
        self,
        set: Mapping[str, Any] | None = None,
        *,
        periods: int = PERIODS,
        player: str | None = None,
        episode: str | None = None,
    ) -> Scenario:
        """Each actor's actions in the periods after the log, with and without a lasting change.

        `set` gives observations or actors a value, or a change such as "-10%". With none, this is the baseline.
        The episode is by default the latest, or the `player`'s latest.
        """
        return scenario_of(self.data["learned"], set or {}, periods, player, episode)

    def rules(self, player: str | None = None) -> list[RuleSummary]:
        """The rule of this actor, or of each that has one, with its evidence and its parts."""
        learned = self.data["learned"]
        found = {
            a: rule
            for a, rule in learned.get("rules", {}).items()
            if player is None or label_key(a) == label_key(player)
        }
        summaries = [
            rule_graph.summary(Rule.from_json(rule), learned["columns"]["action"], a) for a, rule in found.items()
        ]
        return summaries or super().rules(player)

    def _graph(self, player: str | None) -> GraphData:
        """One actor is drawn by its rule, if it has one."""
        has_rule = player is not None and label_key(player) in map(label_key, self.data["learned"].get("rules", {}))
        return rule_graph.joined(self.rules(player), ()) if has_rule else super()._graph(player)

    def plot(self, player: str | None = None, scenario: Scenario | None = None) -> "Figure":
        """The report's chart of an actor's history and forecast, or of a trait's error by row, as matplotlib's."""
        return charts.figure_of(self.data["learned"], player, scenario)

    def to_html(self, scenario: Scenario | None = None) -> str:
        """The page that `som-agents learn --report` writes. It needs no network and no script."""
        return page(self.data["learned"], scenario)


def read_like(source: Source, columns: Any, layout: Any, *, decimal: Mark | None, actions: bool) -> Log:
    needs = Needs(equations.variable_kinds(layout), not layout["options"], optional=layout.get("texts", ()))
    return read_for(source, columns, needs, decimal=decimal, actions=actions)


def _choices(options: list[str], chances: Floats, coverage: float) -> dict[str, Any]:
    return {
        "forecast": np.array(options, dtype=object)[chances.argmax(axis=1)],
        "chance": chances.max(axis=1).round(4),
        "likely": [_likely(options, row, coverage) for row in chances],
    }


def _likely(options: list[str], chances: Floats, coverage: float) -> list[str]:
    """The fewest options whose chances add up to the coverage."""
    order = np.argsort(-chances, kind="stable")
    return [options[index] for index in order[: np.searchsorted(chances[order].cumsum(), coverage) + 1]]
