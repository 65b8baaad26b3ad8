"""Lays an experiment out as cells and matches, and checks it whole before anything is played."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from hashlib import blake2b
from itertools import product
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents.arena.experiment import MOST_MATCHES, Experiment
from som_agents.catalog import PlayerSpec, game_label, make_game
from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import check_options
from som_agents.core.seeds import derive_seed
from som_agents.core.specs import format_spec, parse_spec
from som_agents.games import Game
from som_agents.graphs.llm.calls import HUMAN
from som_agents.graphs.llm.transport import transport_to
from som_agents.models.factory import split_provider
from som_agents.models.settings import ModelSettings
from som_agents.plugins import is_builder

COMMON_METRICS = (
    *("win_rate", "survival_round", "outcome", "return", "adaptation_index", "optimal_moves", "calls_per_game"),
    *("prediction_error", "prediction_deviation", "prediction_error_by_round"),
)


@dataclass(frozen=True)
class Contender:
    label: str
    source: Any
    """A `PlayerSpec`, or the user's own graph or script."""
    model: str | None = None


@dataclass(frozen=True)
class Cell:
    """One agent, in seat 0, against one line-up of opponents."""

    game: Game
    game_label: str
    seats: tuple[Contender, ...]
    opponent: str
    model: str | None
    """The default model, if any seat uses it."""

    @property
    def agent(self) -> Contender:
        return self.seats[0]

    @property
    def id(self) -> str:
        names = (self.game_label, self.agent.label, self.opponent, self.model)
        agent, opponent = (re.split(r"[^\w-]", name)[0][:24] for name in (self.agent.label, self.opponent))
        return f"{agent}.vs.{opponent}.{blake2b(repr(names).encode(), digest_size=4).hexdigest()}"


@dataclass(frozen=True)
class Match:
    id: str
    cell: Cell
    chain: int
    number: int
    is_warmup: bool
    seed: int
    """The same in every cell, so that agents are compared on the same luck."""
    after: str | None
    """The match whose final memory this one starts from."""
    evaluating: bool

    @property
    def episode(self) -> str | int:
        return f"warm-up {self.number}" if self.is_warmup else self.number


class Plan:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.models: dict[str, ModelSettings | BaseChatModel] = {}
        self._defaults = {_model_label(model): model for model in experiment.default_models()}
        self._games = _distinct("game", [_game(game, experiment.rounds) for game in experiment.game])
        self._agents = _distinct("agents", [(c.label, c) for c in map(_contender, experiment.agents)])
        self._opponents = _distinct("opponents", [_lineup(entry) for entry in experiment.opponents])
        crossings = len(self._games) * len(self._agents) * len(self._opponents) * len(self._defaults)
        size = crossings * experiment.chains * (experiment.warmup + experiment.games)
        if size > MOST_MATCHES:
            raise BadInput(f"This is {size:,} matches, and a run holds at most {MOST_MATCHES:,}.")
        self.cells = list({cell.id: cell for cell in self._cross()}.values())
        self._check_models_are_used()
        self._check_shown_metrics()

    @property
    def has_human(self) -> bool:
        return any(seat.label == HUMAN for cell in self.cells for seat in cell.seats)

    def matches(self) -> list[Match]:
        """Every match after the one that it depends on, and game 1 of each cell before any game 2."""
        chains = [self._chain(cell, n) for n in range(1, self.experiment.chains + 1) for cell in self.cells]
        return list({match.id: match for stage in zip(*chains, strict=True) for match in stage}.values())

    def settings(self) -> dict[str, Any]:
        """What a run stores of the experiment."""
        return {
            **self.experiment.model_dump(exclude={"game", "agents", "opponents", "model", "models", "base_url"}),
            "game": list(self._games),
            "agents": list(self._agents),
            "opponents": list(self._opponents),
            "model": list(dict.fromkeys(cell.model for cell in self.cells if cell.model)),
            "models": {name: _identity(model) for name, model in self.models.items()},
            "cells": [
                {
                    "id": cell.id,
                    "game": cell.game_label,
                    "agent": cell.agent.label,
                    "opponent": cell.opponent,
                    "model": cell.model,
                    "seats": [{"agent": seat.label, "model": seat.model} for seat in cell.seats],
                    "rounds": cell.game.options.get("rounds"),
                }
                for cell in self.cells
            ],
        }

    def _cross(self) -> Iterator[Cell]:
        for label, default, agent, opponent in product(self._games, self._defaults, self._agents, self._opponents):
            game, rivals = self._games[label], self._opponents[opponent]
            if len(rivals) not in (1, game.seats - 1):
                raise BadInput(
                    f"{label} has {game.seats} seats, so give one opponent or {game.seats - 1}, not {len(rivals)}."
                )
            lineup = [self._agents[agent], *rivals * ((game.seats - 1) // len(rivals))]
            specs = [seat.source for seat in lineup if isinstance(seat.source, PlayerSpec)]
            if any(spec.teacher for spec in specs) and not self.experiment.warmup:
                raise BadInput("A teacher plays the warm-up games, so it needs warmup = 1 or more.")
            uses_default = any(spec.uses_model and not spec.model for spec in specs)
            seats = tuple(self._seat(contender, default) for contender in lineup)
            yield Cell(game, label, seats, opponent, default if uses_default else None)

    def _seat(self, contender: Contender, default: str) -> Contender:
        spec = contender.source
        if not (isinstance(spec, PlayerSpec) and spec.uses_model):
            return contender
        for name in filter(None, (spec.model or default, spec.teacher)):
            if name not in self.models:
                self.models[name] = self._resolve(name)
        return replace(contender, model=spec.model or default)

    def _resolve(self, name: str) -> ModelSettings | BaseChatModel:
        if isinstance(given := self._defaults.get(name), BaseChatModel):
            return given
        settings = self.experiment.model_settings(name)
        try:
            split_provider(settings)
        except BadInput:
            if self.experiment.models and name not in self.experiment.models and ":" not in name:
                raise unknown("model", name, self.experiment.models) from None
            raise
        return settings

    def _check_models_are_used(self) -> None:
        experiment = self.experiment
        unused = [name for name in experiment.models if name not in self.models]
        if unused and not experiment.model and any(cell.model not in (None, *experiment.models) for cell in self.cells):
            raise BadInput(f"Nothing uses [models.{unused[0]}]. Add model = {unused}, or give an agent model=NAME.")
        served = [m for m in self.models.values() if isinstance(m, ModelSettings) and not m.is_local]
        if experiment.base_url and self.models and not served:
            raise BadInput("No model here uses the base URL. Name the server's model, without local:.")

    def _check_shown_metrics(self) -> None:
        # A game may have metrics of its own, so only a near miss of a common one is taken for a slip.
        for name in set(self.experiment.show) - set(COMMON_METRICS):
            if get_close_matches(name, COMMON_METRICS, cutoff=0.9):
                raise unknown("metric in show,", name, COMMON_METRICS)

    def _chain(self, cell: Cell, chain: int) -> Iterator[Match]:
        experiment, after = self.experiment, None
        carries = experiment.memory == "carry"
        taught = replace(cell, seats=tuple(map(_as_teacher, cell.seats)))
        for is_warmup, count in ((True, experiment.warmup), (False, experiment.games)):
            for number in range(1, count + 1):
                name = f"{cell.id}.{f'c{chain}.' * (chain > 1)}{'w' * is_warmup}{number}"
                seed = derive_seed(experiment.seed, chain, is_warmup, number)
                evaluating = bool(experiment.warmup) and not (is_warmup or carries)
                yield Match(name, taught if is_warmup else cell, chain, number, is_warmup, seed, after, evaluating)
                after = name if is_warmup or carries else after


def _game(game: str | Game, rounds: int | None) -> tuple[str, Game]:
    if rounds is not None and isinstance(game, Game):
        game = type(game)(**game.options | check_options(game.name, type(game), {"rounds": rounds}))
    elif rounds is not None:
        name, options = parse_spec(game_label(game))
        game = format_spec(name, {**options, "rounds": rounds})
    return game_label(game), make_game(game)


def _as_teacher(contender: Contender) -> Contender:
    return replace(contender, model=getattr(contender.source, "teacher", None) or contender.model)


def _contender(player: Any) -> Contender:
    if isinstance(player, str):
        return Contender(player.strip(), PlayerSpec.parse(player))
    name = getattr(player, "name", None) or getattr(player, "__name__", type(player).__name__)
    if not is_builder(player):
        return Contender(name, player)
    if isinstance(player, partial):
        name = format_spec(getattr(player.func, "__name__", name), player.keywords)
    return Contender(name, PlayerSpec(name, {}, {}, own_builder=player))


def _lineup(entry: Any) -> tuple[str, list[Contender]]:
    rivals = [_contender(player) for player in (entry if isinstance(entry, list | tuple) else [entry])]
    return " + ".join(rival.label for rival in rivals), rivals


def _distinct(key: str, entries: list[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for label, entry in entries:
        if label in named:
            raise BadInput(f"{key} has {label!r} twice. Remove one, or give each object its own name.")
        named[label] = entry
    return named


def _model_label(model: str | BaseChatModel) -> str:
    return model if isinstance(model, str) else transport_to(model).name


def _identity(model: ModelSettings | BaseChatModel) -> dict[str, Any]:
    if isinstance(model, ModelSettings):
        return model.identity()
    return {name: getattr(model, name, None) for name in ("temperature", "top_p", "max_tokens")}
