"""The free forecasters that every strategist has."""

from som_agents.opponents.choices import ChoicePatterns
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.learned.forecaster import LearnedForecaster
from som_agents.opponents.numbers import NumberPatterns
from som_agents.opponents.reactions import Motives, Reciprocity, Responses
from som_agents.opponents.rules import RuleForecaster
from som_agents.opponents.similarity import Repetition
from som_agents.planning.best_reply import BestReply


def built_in() -> list[Forecaster]:
    for_choices = [ChoicePatterns(), Reciprocity(), Motives(), Responses()]
    return [NumberPatterns(), BestReply(), *for_choices, Repetition(), RuleForecaster(), LearnedForecaster()]
