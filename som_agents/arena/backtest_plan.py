"""Lays a backtest out as cells and matches: each agent and the control, on every episode of each recording."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from pydantic import Field

from som_agents.arena.experiment import Experiment
from som_agents.arena.names import Contender, contender_of, distinct
from som_agents.arena.plan import Cell, Match, Plan, check_size
from som_agents.arena.recording import CONTROL, Recording
from som_agents.arena.seat import takes_task
from som_agents.catalog import SCRIPTED, PlayerSpec, parse_predictor
from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_seed
from som_agents.games.spaces import Choice
from som_agents.opponents.contract import Forecaster


class BacktestExperiment(Experiment):
    game: list[Any] = Field(default_factory=list)
    opponents: list[Any] = Field(default_factory=list)
    probe: bool = True


@dataclass(frozen=True)
class Backtest:
    recordings: list[Recording]
    about: dict[str, Any]
    """Its `unit`, its `notes`, and as `identity` what decides the rows that are scored."""
    arguments: list[str] | None
    """Those of the command that repeats it, if there is one."""


class BacktestPlan(Plan):
    def __init__(self, experiment: Experiment, backtest: Backtest) -> None:
        self.backtest = backtest
        super().__init__(experiment)

    def matches(self) -> list[Match]:
        matches = (match for cell in self.cells for match in self._episodes(cell))
        return sorted(matches, key=lambda match: match.number)

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        for stored, cell in zip(settings["cells"], self.cells, strict=True):
            assert isinstance(cell.game, Recording)
            steps = [step for episode in cell.game.episodes for step in episode.steps]
            stored["choices"] = any(isinstance(space, Choice) for space in steps[0].legal.values())
            stored |= {"episodes": len(cell.game.episodes), "rows": sum(len(step.previous) for step in steps)}
        return settings | {"backtest": self.backtest.about, "experiment": self.backtest.arguments}

    def units(self) -> int:
        steps = (step for recording in self.backtest.recordings for e in recording.episodes for step in e.steps)
        return len({step.unit for step in steps if step.previous})

    def _cross(self) -> Iterator[Cell]:
        agents = [_predictor(entry) for entry in self.experiment.agents] + [Contender(CONTROL, CONTROL, CONTROL)]
        recordings, agents = self.backtest.recordings, distinct("agents", agents)
        check_size(sum(len(recording.episodes) for recording in recordings) * len(agents) * len(self._defaults))
        for recording, default, agent in product(recordings, self._defaults, agents):
            seat = self._seat(agent, default)
            uses_default = seat.model is not None and not agent.source.model
            lineup = Contender(recording.opponent, recording.opponent, ())
            yield Cell(recording, recording.name, (seat,), lineup, default if uses_default else None)

    def _episodes(self, cell: Cell) -> Iterator[Match]:
        assert isinstance(cell.game, Recording)
        for number in range(1, len(cell.game.episodes) + 1):
            after = f"{cell.id}.{number - 1}" if number > 1 and cell.game.carries_memory else None
            seed = derive_seed(self.experiment.seed, 1, False, number)
            yield Match(f"{cell.id}.{number}", cell, 1, number, False, seed, after, evaluating=False)


def _predictor(entry: Any) -> Contender:
    contender = contender_of(entry, parse_predictor)
    source = contender.source
    if isinstance(source, PlayerSpec):
        if source.teacher:
            raise BadInput(f"{contender.label} has a teacher, but a backtest has no warm-up.")
        if isinstance(source.own_builder, type) and issubclass(source.own_builder, Forecaster):
            return replace(contender, source=source.own_builder())
        can_predict = source.own_builder is not None or source.name not in SCRIPTED
    else:
        can_predict = isinstance(source, Forecaster) or takes_task(source)
    if not can_predict:
        raise BadInput(f"{contender.label} can only move. A backtest takes a method that predicts, or a Forecaster.")
    return contender
