"""One state graph for each method. A method knows only the view, never a game."""

from som_agents.graphs.door import Door
from som_agents.graphs.k_level import k_level
from som_agents.graphs.mixed import mixed
from som_agents.graphs.prompting import cot, direct, pcot, persona
from som_agents.graphs.reflexion import reflexion
from som_agents.graphs.self_refine import self_refine
from som_agents.graphs.strategy import strategist
from som_agents.graphs.structured import OpponentModel, som
from som_agents.graphs.tree_of_thoughts import tot

__all__ = [
    "Door",
    "OpponentModel",
    "cot",
    "direct",
    "k_level",
    "mixed",
    "pcot",
    "persona",
    "reflexion",
    "self_refine",
    "som",
    "strategist",
    "tot",
]
