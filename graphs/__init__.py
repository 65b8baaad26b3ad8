"""One state graph for each method. A method knows only the view, never a game."""

from som_agents.graphs.agent import decide, unseen, view_of
from som_agents.graphs.application.consultant import Consultant
from som_agents.graphs.application.consultation import TooLate
from som_agents.graphs.application.middleware import NegotiationMiddleware
from som_agents.graphs.baselines.mixed import mixed
from som_agents.graphs.baselines.prompting import cot, direct, pcot, persona
from som_agents.graphs.baselines.self_critique import reflexion, self_refine
from som_agents.graphs.baselines.tree_of_thoughts import tot
from som_agents.graphs.building import build_agent
from som_agents.graphs.entropy.wiring import entropy_cot, multi_cot, single_cot, tree_cot
from som_agents.graphs.forecasting.wiring import next_token
from som_agents.graphs.k_level.wiring import k_level
from som_agents.graphs.som import OpponentModel, som
from som_agents.graphs.strategist import strategist
from som_agents.llm import ModelClient
from som_agents.opponents.check import check_forecaster
from som_agents.opponents.contract import Forecast, Forecaster
from som_agents.opponents.next_token import NextToken
from som_agents.planning.bargaining.reading import aread_moves, read_moves

__all__ = [
    "Consultant",
    "Forecast",
    "Forecaster",
    "ModelClient",
    "NegotiationMiddleware",
    "NextToken",
    "OpponentModel",
    "TooLate",
    "aread_moves",
    "build_agent",
    "check_forecaster",
    "cot",
    "decide",
    "direct",
    "entropy_cot",
    "k_level",
    "mixed",
    "multi_cot",
    "next_token",
    "pcot",
    "persona",
    "read_moves",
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
