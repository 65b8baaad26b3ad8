"""The graph factories that langgraph.json lists: one for each method, `match` and `consultant`."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache, partial

from langchain_core.runnables import RunnableConfig

from som_agents.catalog import METHODS
from som_agents.core.options import option_defaults
from som_agents.graphs.agent import Agent
from som_agents.studio.consulting import build_consultant
from som_agents.studio.matches import Players, build_match
from som_agents.studio.methods import ModelChoice, build_method


def _factory(build: Callable[..., Agent], names: Collection[str]) -> Callable[[RunnableConfig], Awaitable[Agent]]:
    """Settings such as K or the players change a graph's shape, so the server builds one for each assistant."""
    cached = lru_cache(maxsize=128)(lambda settings: build(**json.loads(settings)))

    async def factory(config: RunnableConfig) -> Agent:
        given = {key: v for key, v in config.get("configurable", {}).items() if key in names and v not in (None, "")}
        # Building imports libraries and reads files, which the server forbids on its event loop.
        return await asyncio.to_thread(cached, json.dumps(given, sort_keys=True))

    return factory


match = _factory(build_match, Players.model_fields)
consultant = _factory(build_consultant, ())
for _name, _method in METHODS.items():
    _settings = [*ModelChoice.model_fields, *option_defaults(_method)]
    globals()[_name.replace("-", "_")] = _factory(partial(build_method, _name), _settings)
