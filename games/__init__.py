"""Games, the views that their seats get, and scripted players. No model and no LangGraph."""

from som_agents.games.check import BrokenGame, check_game
from som_agents.games.connect_four import ConnectFour
from som_agents.games.game import Game
from som_agents.games.guess_average import GuessAverage
from som_agents.games.matrix import Matrix
from som_agents.games.negotiation import Negotiation
from som_agents.games.offer import Offer
from som_agents.games.outside.spiel import OpenSpiel
from som_agents.games.outside.text_arena import TextArena
from som_agents.games.spaces import Choice, Number, Record, Text
from som_agents.games.survival_auction import SurvivalAuction
from som_agents.games.tic_tac_toe import TicTacToe
from som_agents.games.undercover import Undercover
from som_agents.games.view import View

__all__ = [
    "BrokenGame",
    "Choice",
    "ConnectFour",
    "Game",
    "GuessAverage",
    "Matrix",
    "Negotiation",
    "Number",
    "Offer",
    "OpenSpiel",
    "Record",
    "SurvivalAuction",
    "Text",
    "TextArena",
    "TicTacToe",
    "Undercover",
    "View",
    "check_game",
]
