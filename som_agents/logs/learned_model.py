"""An opponent model learned from a log, which also forecasts new rows."""

import json
from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from langchain_core.embeddings import Embeddings

from som_agents.core.errors import BadInput
from som_agents.core.text_files import replacing
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model
from som_agents.logs import language_model
from som_agents.logs.continuation import continued, skipped_periods
from som_agents.logs.log import Log, read_for
from som_agents.logs.notices import collecting, notice
from som_agents.logs.page import figure_of, page
from som_agents.logs.scenario import PERIODS, Scenario, scenario_of, what_if
from som_agents.logs.tables import Mark, Source
from som_agents.logs.trait_report import in_time
from som_agents.opponents.causal import drawing, rule_graph
from som_agents.opponents.causal.intervention import Explanation
from som_agents.opponents.causal.knowledge import ACTION, Effect, GraphData, RuleSummary, minimal_graph
from som_agents.opponents.causal.opponent_model import OpponentModel
from som_agents.opponents.learned import forecasting, traits
from som_agents.opponents.learned.format import name_key, variable_kinds
from som_agents.opponents.learned.history import Floats, Lookback, Moves, label_key
from som_agents.opponents.learned.learned import KEY, checked, learned_in
from som_agents.opponents.rules import Rule
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        self.data = checked(data, source)
        self.client: ModelClient | None = None
        """The LLM that `learn` was given. It is not saved."""

    @classmethod
    def from_memory(cls, memory: Mapping[str, Any]) -> Self:
        """The model in the memory of an agent that started from one."""
        return cls(learned_in(memory) or {}, source="This memory")

    def to_memory(self) -> dict[str, Any]:
        """The memory with which an agent starts from this model."""
        return {KEY: deepcopy(self.data)}

    def save(self, path: str | Path) -> None:
        """Write it as JSON, one part to a line. A failure leaves an earlier file as it was."""
        with replacing(path) as file:
            parts = (f'"{key}": {json.dumps(part, ensure_ascii=False)}' for key, part in self.data.items())
            file.write("{\n" + ",\n".join(parts) + "\n}\n")

    @property
    def report(self) -> dict[str, Any]:
        """What `som-agents learn --json` prints."""
        return dict(self.data["report"])

    @property
    def players(self) -> list[str]:
        """The actors that it knows."""
        return list(dict.fromkeys(row["player"] for row in self.data.get("recent", [])))

    def forecast(
        self,
        rows: Source,
        *,
        coverage: float = forecasting.COVERAGE,
        decimal: Mark | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
        model: str | Model | None = None,
    ) -> pd.DataFrame:
        """A forecast for each row, from its observations and the earlier rounds. Its own action may be empty.

        A number has an interval from `low` to `high`, and a choice or a trait its `chance`, the `likely` options and
        each option's chance. Both should hold the share `coverage` of the actions. A DataFrame's index is kept, and
        the result's `attrs["notices"]` lists the notices. `model` is the LLM, if one took part in learning.
        """
        if not 0.02 <= coverage <= 0.98:
            raise BadInput(f"The coverage must be from 0.02 to 0.98, not {coverage}.")
        if "habits" in self.data:
            raise BadInput("This model is a prior for negotiations. Give it to an agent: strategist(load=model).")
        columns, trait = self.data["columns"].copy(), self.data.get("trait")
        columns.update({"date_format": date_format} if date_format else {})
        layout = (trait or self.data["equation"])["layout"]
        with collecting() as notices:
            log = read_for(rows, columns, layout, decimal=decimal, actions=False, encoding=encoding)
            if trait:
                chances, so_far = traits.beliefs(trait, in_time(log))
                found = _choices(traits.value_names(trait), chances, coverage) | {"history": so_far}
            else:
                found = self._actions(log, coverage, language_model.client_of(model) or self.client)
        named = (columns["episode"], columns["round"], columns["actor"], columns["action"])
        index = rows.index[list(log.table.rows)] if isinstance(rows, pd.DataFrame) else log.table.rows
        table = pd.DataFrame({name: log.table.columns[name] for name in named if name} | found).set_axis(index)
        table.attrs["notices"] = notices
        return table

    def _actions(self, log: Log, coverage: float, client: ModelClient | None) -> dict[str, Any]:
        equation, layout, count = self.data["equation"], self.data["equation"]["layout"], len(log.moves)
        moves, rows = continued(Moves.of(self.data.get("recent", []), layout), log, layout)
        actors = [*self.players, *layout.get("aliases", {})]
        if (is_new := ~pd.Series(log.moves.player).isin(set(map(label_key, actors))).to_numpy()).any():
            name = log.spellings[log.moves.player[is_new.argmax()]]
            like = "".join(f" (is it {close!r}?)" for close in get_close_matches(name, actors, n=1, cutoff=0.75))
            notice(f"{log.table.place(is_new)}: the log that was learned from has no {name!r}{like}.")
        skipped, most = skipped_periods(self.data, moves, rows), forecasting.MOST_PERIODS
        moves, rows = moves + skipped, np.append(rows, len(moves) + np.arange(len(skipped)))
        if (too_far := forecasting.periods_ahead(Lookback(moves), rows) > most).any():
            raise log.table.fault(int(too_far.argmax()), f"forecasts roll at most {most} periods ahead.")
        if equation["advisers"] and not client:
            notice("This model was learned with an LLM. Without one, its other members share that weight.")
        shares = np.array([1 - coverage, 1 + coverage]) / 2
        found = forecasting.rolled(equation, moves, rows, shares, language_model.advisers(client))
        history = found.guesses.history[:count].astype(int)
        is_cut_off = (history == 0) & np.isin(log.moves.player, moves.player[: rows.min()])
        if is_cut_off.any() and not log.columns["episode"]:
            where = log.table.place(is_cut_off)
            notice(f"{where}: the rounds do not go on from the log's last, so they count as a new episode.")
        if layout["options"]:
            return _choices(layout["options"], found.value[:count], coverage) | {"history": history}
        low, high = found.quantiles[:count].T
        return {"forecast": found.value[:count, 0], "low": low, "high": high, "history": history}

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
        if "equation" not in self.data:
            raise BadInput("This model predicts no action. For a trait, `forecast` gives the belief after each row.")
        hidden = self.data["som"]["graph"]["hidden"] if "som" in self.data else {}
        if {*map(name_key, set or {})} & {*map(name_key, hidden)}:
            if model is None:
                raise BadInput("The equation does not read hidden variables, so explaining this needs a model.")
            return OpponentModel(self.data["som"]).explain(model, player=player, set=set, m=m, embedder=embedder)
        return what_if(self.data, self._named(player), set or {})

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
        return scenario_of(self.data, set or {}, periods, player, episode)

    def rules(self, player: str | None = None) -> list[RuleSummary]:
        """The rule of this actor, or of each that has one, with its evidence and its parts."""
        rules, action = self.data.get("rules", {}), self.data["columns"]["action"]
        actors = [actor for actor in rules if player is None or label_key(actor) == label_key(self._named(player))]
        return [rule_graph.summary(Rule.from_json(rules[actor]), action, actor) for actor in actors]

    def _graph(self, player: str | None) -> GraphData:
        """One actor is drawn by its rule, if it has one. Otherwise each input has an edge with its importance."""
        if player is not None and (rules := self.rules(player)):
            return drawing.joined(rules, ())
        effects, rows = self.report.get("effects", {}), self.report["test"].get("all_rows", 0)
        graph = minimal_graph([*(variable_kinds(self.data["trait"]["layout"]) if "trait" in self.data else effects)])
        graph["effects"] = [Effect(parent=node, child=ACTION, effect=effects[node], rows=rows) for node in effects]
        if "som" in self.data:
            theirs = OpponentModel(self.data["som"]).data["graph"]
            edges = [edge for edge in theirs["edges"] if theirs["hidden"].keys() & edge]
            parents = {parent for parent, _ in edges} - theirs["hidden"].keys()
            graph["observations"] += sorted(parents - {*graph["observations"]})
            graph |= {"hidden": theirs["hidden"], "edges": graph["edges"] + edges}
            graph["effects"] += [each for each in theirs.get("effects", []) if [each["parent"], each["child"]] in edges]
        return graph

    def plot(self, player: str | None = None, scenario: Scenario | None = None) -> "Figure":
        """The report's chart of an actor's history and forecast, or of a trait's error by row, as matplotlib's."""
        return figure_of(self.data, player, scenario)

    def to_html(self, scenario: Scenario | None = None) -> str:
        """The page that `som-agents learn --report` writes. It needs no network and no script."""
        return page(self.data, scenario)


def _choices(options: list[str], chances: Floats, coverage: float) -> dict[str, Any]:
    """The likely options are the fewest whose chances add up to the coverage."""
    names, order = np.array(options, dtype=object), np.argsort(-chances, axis=1, kind="stable")
    counts = (np.take_along_axis(chances, order, axis=1).cumsum(axis=1) < coverage).sum(axis=1) + 1
    likely = [names[row[:count]].tolist() for row, count in zip(order, counts, strict=True)]
    each = {f"chance of {option}": column.round(4) for option, column in zip(options, chances.T, strict=True)}
    return {"forecast": names[order[:, 0]], "chance": chances.max(axis=1).round(4), "likely": likely} | each
