"""One state graph for each method. A method knows only the view, never a game."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from som_agents.graphs.agent import build_agent, decide, unseen, view_of
    from som_agents.graphs.application import Consultant, TooLate
    from som_agents.graphs.forecasting.check import check_forecaster
    from som_agents.graphs.forecasting.contract import Forecast, Forecaster
    from som_agents.graphs.llm import ModelClient
    from som_agents.graphs.methods.baselines.mixed import mixed
    from som_agents.graphs.methods.baselines.prompting import cot, direct, pcot, persona
    from som_agents.graphs.methods.baselines.reflexion import reflexion
    from som_agents.graphs.methods.baselines.self_refine import self_refine
    from som_agents.graphs.methods.baselines.tree_of_thoughts import tot
    from som_agents.graphs.methods.entropy import entropy_cot, multi_cot, single_cot, tree_cot
    from som_agents.graphs.methods.k_level import k_level
    from som_agents.graphs.methods.som import OpponentModel, som
    from som_agents.graphs.methods.strategist import strategist

    Door = ModelClient

__all__ = [
    "Consultant",
    "Door",
    "Forecast",
    "Forecaster",
    "ModelClient",
    "OpponentModel",
    "TooLate",
    "build_agent",
    "check_forecaster",
    "cot",
    "decide",
    "direct",
    "entropy_cot",
    "k_level",
    "mixed",
    "multi_cot",
    "pcot",
    "persona",
    "reflexion",
    "self_refine",
    "single_cot",
    "som",
    "strategist",
    "tot",
    "tree_cot",
    "unseen",
    "view_of",
]

_HOMES = {
    "agent": ("build_agent", "decide", "unseen", "view_of"),
    "application": ("Consultant", "TooLate"),
    "forecasting.check": ("check_forecaster",),
    "forecasting.contract": ("Forecast", "Forecaster"),
    "llm": ("ModelClient",),
    "methods.baselines.mixed": ("mixed",),
    "methods.baselines.prompting": ("cot", "direct", "pcot", "persona"),
    "methods.baselines.reflexion": ("reflexion",),
    "methods.baselines.self_refine": ("self_refine",),
    "methods.baselines.tree_of_thoughts": ("tot",),
    "methods.entropy": ("entropy_cot", "multi_cot", "single_cot", "tree_cot"),
    "methods.k_level": ("k_level",),
    "methods.som": ("OpponentModel", "som"),
    "methods.strategist": ("strategist",),
}

if not TYPE_CHECKING:  # Or a type checker would take any name for one of ours.

    def __getattr__(name: str) -> Any:
        # On first use, so that a run waits only for the methods that it plays.
        name = "ModelClient" if name == "Door" else name  # Its name in the first release.
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
