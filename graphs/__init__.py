"""One state graph for each method. A method knows only the view, never a game."""

from som_agents.graphs.agent import build_agent, decide, unseen, view_of
from som_agents.graphs.application import Consultant, TooLate
from som_agents.graphs.door import Door
from som_agents.graphs.entropy import entropy_cot, multi_cot, single_cot, tree_cot
from som_agents.graphs.k_level import k_level
from som_agents.graphs.mixed import mixed
from som_agents.graphs.prompting import cot, direct, pcot, persona
from som_agents.graphs.reflexion import reflexion
from som_agents.graphs.self_refine import self_refine
from som_agents.graphs.strategy import strategist
from som_agents.graphs.structured import OpponentModel, som
from som_agents.graphs.tree_of_thoughts import tot

__all__ = [
    "Consultant",
    "Door",
    "OpponentModel",
    "TooLate",
    "build_agent",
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
