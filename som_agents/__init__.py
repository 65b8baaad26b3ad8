"""LLM agents that model their opponents, as LangGraph graphs.

Games and views are in `som_agents.games`, and the methods' builders in `som_agents.graphs`.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from som_agents.api import aplay, arun, chat_model, estimate, make_agent, play, run
    from som_agents.arena.runner import RunIncomplete
    from som_agents.backtesting import backtest
    from som_agents.core.errors import BadInput, SomError
    from som_agents.games.check import check_game
    from som_agents.llm import NoAnswer
    from som_agents.logs import LearnedModel, learn
    from som_agents.results import Results
    from som_agents.textarena_agent import TextArenaAgent

__all__ = [
    "BadInput",
    "LearnedModel",
    "NoAnswer",
    "Results",
    "RunIncomplete",
    "SomError",
    "TextArenaAgent",
    "aplay",
    "arun",
    "backtest",
    "chat_model",
    "check_game",
    "estimate",
    "learn",
    "make_agent",
    "play",
    "run",
]

_HOMES = {
    "BadInput": "core.errors",
    "SomError": "core.errors",
    "backtest": "backtesting",
    "learn": "logs",
    "LearnedModel": "logs",
    "check_game": "games.check",
    "TextArenaAgent": "textarena_agent",
    "NoAnswer": "llm",
    "Results": "results",
    "RunIncomplete": "arena.runner",
}

# In a clone made without symbolic links, as on Windows, `games` here is a text file, and the packages lie one level up.
if Path(__file__).with_name("games").is_file():
    __path__.append(str(Path(__file__).parents[1]))


def __getattr__(name: str) -> Any:
    # On first use, so that `som-agents --help` does not wait for LangGraph.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
