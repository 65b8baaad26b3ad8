"""Builds each player and model of a plan once, when it is first needed."""

import os
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents.arena.names import Contender
from som_agents.arena.plan import Plan
from som_agents.catalog import PlayerSpec
from som_agents.graphs import ModelClient
from som_agents.graphs.agent import Agent
from som_agents.graphs.baselines.prompting import probe
from som_agents.llm.calls import Reply
from som_agents.llm.factory import build_model
from som_agents.llm.prices import PriceList
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import members_of
from som_agents.opponents.contract import Forecaster

# A client that is garbage-collected can hang the requests of others, so models live as long as the process.
_models: dict[tuple[object, ...], BaseChatModel] = {}


class Roster:
    def __init__(self, plan: Plan, *, offline: bool = False) -> None:
        self._plan, self._offline = plan, offline
        self._players: dict[tuple[object, ...], Any] = {}
        self._probes: dict[tuple[object, ...], Agent] = {}
        self._prices: dict[tuple[str, int], PriceList] = {}

    def player(self, contender: Contender) -> Any:
        """A compiled graph, or a script."""
        source, model = contender.source, contender.model
        if not isinstance(source, PlayerSpec | Forecaster):
            return source
        if (key := (id(source), model)) not in self._players:
            if isinstance(source, Forecaster):
                from som_agents.graphs.forecasting.wiring import forecasting_agent

                self._players[key] = forecasting_agent(source)
            else:
                self._players[key] = source.build(self._model(model) if model else None)
        return self._players[key]

    def probe(self, contender: Contender) -> Agent | None:
        if not (self._plan.experiment.probe and contender.model):
            return None
        if (key := (contender.key, contender.model)) not in self._probes:
            self._probes[key] = probe(ModelClient(self._model(contender.model), **contender.source.client_options))
        return self._probes[key]

    def cost(self, model: str, reply: Reply) -> float | None:
        """The dollars for a reply, or None if the model's price is not known."""
        if (key := (model, reply.member)) not in self._prices:
            # A user's own graph may call a model of which all that we know is its name.
            known = self._plan.models.get(model)
            served = members_of(known)[reply.member] if isinstance(known, BaseChatModel) else known
            self._prices[key] = PriceList.of(served) if served else PriceList.by_name(model)
        return self._prices[key].cost(reply)

    async def wait_for_rate_limit(self, name: str) -> None:
        """For a call that another process makes, whose own limiter knows nothing of the others'."""
        if name in self._plan.models and (limiter := self._model(name).rate_limiter):
            await limiter.aacquire()

    def _model(self, name: str) -> BaseChatModel:
        settings = self._plan.models[name]
        if not isinstance(settings, ModelSettings):
            return settings
        # A key or address set in the environment since the last run makes it another model.
        key = (name, settings.model_dump_json(), self._offline, hash(frozenset(os.environ.items())))
        if key not in _models:
            _models[key] = build_model(settings, name, offline=self._offline)
        return _models[key]
