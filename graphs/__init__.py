"""One state graph for each method. A method knows only the view, never a game."""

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

Door = ModelClient  # Its name in the first release.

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
