"""The free forecasters that every strategist has."""

from som_agents.graphs.forecasting.choices import ChoicePatterns
from som_agents.graphs.forecasting.contract import Forecaster
from som_agents.graphs.forecasting.numbers import NumberPatterns
from som_agents.graphs.forecasting.reactions import Motives, Reciprocity, Responses
from som_agents.graphs.forecasting.replies import BestReply
from som_agents.graphs.forecasting.rules import RuleForecaster
from som_agents.graphs.forecasting.similarity import Repetition
from som_agents.graphs.forecasting.tabular.forecaster import LearnedForecaster


def built_in() -> list[Forecaster]:
    for_choices = [ChoicePatterns(), Reciprocity(), Motives(), Responses()]
    return [NumberPatterns(), BestReply(), *for_choices, Repetition(), RuleForecaster(), LearnedForecaster()]
