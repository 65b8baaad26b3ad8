"""Lays an experiment out as cells and matches, and checks it whole before anything is played."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from itertools import product
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents.arena.experiment import MOST_MATCHES, Experiment, as_data
from som_agents.arena.names import Contender, contender_of, distinct, lineup_of, name_models, shown
from som_agents.arena.recording import Recording
from som_agents.catalog import PlayerSpec, game_label, make_game
from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import check_options
from som_agents.core.secrets import redact, remember_secrets, scrub
from som_agents.core.seeds import derive_seed
from som_agents.core.specs import format_spec, parse_spec
from som_agents.games import Game
from som_agents.llm.calls import HUMAN
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import members_of
from som_agents.opponents.contract import Forecaster

_NOT_AS_GIVEN = {"game", "agents", "opponents", "model", "models", "base_url", "api_key_env"}


@dataclass(frozen=True)
class Cell:
    """One agent, in seat 0, against one line-up of opponents."""

    game: Game | Recording
    game_label: str
    seats: tuple[Contender, ...]
    opponent: Contender
    model: str | None
    """The default model, if any seat uses it."""

    @property
    def agent(self) -> Contender:
        return self.seats[0]

    @cached_property
    def id(self) -> str:
        """It is made of keys, so that labels may change."""
        names = (self.game_label, self.agent.key, self.opponent.key, self.model)
        agent, opponent = (re.split(r"[^\w-]", name)[0][:24] for name in (self.agent.key, self.opponent.key))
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


class Plan:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.models: dict[str, ModelSettings | BaseChatModel] = {}
        self._defaults, self._labels = name_models(experiment.default_models())
        try:
            self.cells = list({cell.id: cell for cell in self._cross()}.values())
        except BadInput as error:
            raise BadInput(scrub(str(error))) from error.__cause__
        self._check_models_are_used()

    @property
    def has_human(self) -> bool:
        return any(seat.key == HUMAN for cell in self.cells for seat in cell.seats)

    def units(self) -> int:
        """How many independent observations each cell will have."""
        experiment = self.experiment
        return experiment.chains if experiment.memory == "carry" or experiment.chains > 1 else experiment.games

    def matches(self) -> list[Match]:
        """Every match after the one that it depends on, and game 1 of each cell before any game 2."""
        chains = [self._chain(cell, n) for n in range(1, self.experiment.chains + 1) for cell in self.cells]
        return list({match.id: match for stage in zip(*chains, strict=True) for match in stage}.values())

    def settings(self) -> dict[str, Any]:
        """What a run stores of the experiment."""
        cells = self.cells
        return {
            **self.experiment.model_dump(exclude=_NOT_AS_GIVEN),
            "game": list(dict.fromkeys(cell.game_label for cell in cells)),
            "agents": list(dict.fromkeys(cell.agent.key for cell in cells)),
            "opponents": list(dict.fromkeys(cell.opponent.key for cell in cells)),
            "model": list(dict.fromkeys(cell.model for cell in cells if cell.model)),
            "models": {name: _identity(model) for name, model in self.models.items()},
            "model_labels": {name: self.model_label(name) for name in self.models},
            "experiment": as_data(self.experiment, uses_default=any(cell.model for cell in cells)),
            "cells": [
                {
                    "id": cell.id,
                    **self.names(cell),
                    "specs": {"agent": cell.agent.key, "opponent": cell.opponent.key, "model": cell.model},
                    "seats": [{"agent": seat.label, "model": self.model_label(seat.model)} for seat in cell.seats],
                    "rounds": cell.game.options.get("rounds"),
                }
                for cell in cells
            ],
        }

    def names(self, cell: Cell) -> dict[str, Any]:
        """How tables show a cell."""
        players = {"agent": cell.agent.label, "opponent": cell.opponent.label}
        return {"game": cell.game_label, **players, "model": self.model_label(cell.model)}

    def model_label(self, name: str | None) -> str | None:
        return name and (self._labels.get(name) or getattr(self.models.get(name), "label", None) or name)

    def _cross(self) -> Iterator[Cell]:
        experiment = self.experiment
        games = _games(experiment)
        agents = distinct("agents", [contender_of(entry) for entry in experiment.agents])
        opponents = distinct("opponents", [lineup_of(entry) for entry in experiment.opponents])
        crossings = len(games) * len(agents) * len(opponents) * len(self._defaults)
        check_size(crossings * experiment.chains * (experiment.warmup + experiment.games))
        for (label, game), default, agent, opponent in product(games.items(), self._defaults, agents, opponents):
            if (given := len(opponent.source)) not in (1, game.seats - 1):
                raise BadInput(
                    f"{label} has {game.seats} seats, so give one opponent or {game.seats - 1}, not {given}."
                )
            lineup = [agent, *opponent.source * ((game.seats - 1) // given)]
            for name in (seat.label for seat in lineup if isinstance(seat.source, Forecaster)):
                raise BadInput(f"The forecaster {name} cannot move. Give it to strategist(forecasters=[…]).")
            specs = [seat.source for seat in lineup if isinstance(seat.source, PlayerSpec)]
            if any(spec.teacher for spec in specs) and not experiment.warmup:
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
        if not isinstance(given := self._defaults.get(name, name), str):
            return given
        settings = self.experiment.model_settings(given)
        try:
            settings.provider_and_name()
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
        for label, count in Counter(map(self.model_label, self.models)).items():
            if count > 1:
                raise BadInput(f"Two models have the label {label!r}. Give each its own.")
        if experiment.base_url and self.models and not served:
            raise BadInput("No model here uses the base URL. Name the server's model, without local:.")

    def _chain(self, cell: Cell, chain: int) -> Iterator[Match]:
        experiment, after = self.experiment, None
        carries = experiment.memory == "carry"
        teachers = (replace(seat, model=getattr(seat.source, "teacher", None) or seat.model) for seat in cell.seats)
        taught = replace(cell, seats=tuple(teachers))
        for is_warmup, count in ((True, experiment.warmup), (False, experiment.games)):
            for number in range(1, count + 1):
                name = f"{cell.id}.{f'c{chain}.' * (chain > 1)}{'w' * is_warmup}{number}"
                seed = derive_seed(experiment.seed, chain, is_warmup, number)
                evaluating = bool(experiment.warmup) and not (is_warmup or carries)
                yield Match(name, taught if is_warmup else cell, chain, number, is_warmup, seed, after, evaluating)
                after = name if is_warmup or carries else after


def check_size(matches: int) -> None:
    if matches > MOST_MATCHES:
        raise BadInput(f"This is {matches:,} matches, and a run holds at most {MOST_MATCHES:,}.")


def _games(experiment: Experiment) -> dict[str, Game]:
    games: dict[str, Game] = {}
    for label, game in (_game(entry, experiment.rounds) for entry in experiment.game):
        if games.setdefault(label, game) is not game or experiment.game.count(game) > 1:
            raise BadInput(f"game has {label!r} twice. Remove one, or give each object its own name.")
    return games


def _game(game: str | Game, rounds: int | None) -> tuple[str, Game]:
    if isinstance(game, Game):
        remember_secrets(game.options)
        if rounds is not None:
            game = type(game)(**game.options | check_options(game.name, type(game), {"rounds": rounds}))
        return scrub(game_label(game)), game
    if rounds is not None:
        name, options = parse_spec(game.strip())
        game = format_spec(name, {**options, "rounds": rounds})
    return shown(game), make_game(game)


def _identity(model: ModelSettings | BaseChatModel) -> dict[str, Any]:
    if isinstance(model, ModelSettings):
        return model.identity() | {"options": redact(model.options)}
    return {name: getattr(members_of(model)[0], name, None) for name in ("temperature", "top_p", "max_tokens")}
