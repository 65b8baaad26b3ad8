"""The free forecasters that every strategist has."""

from som_agents.graphs.forecasting.choices import ChoicePatterns
from som_agents.graphs.forecasting.contract import Forecaster
from som_agents.graphs.forecasting.numbers import NumberPatterns
from som_agents.graphs.forecasting.replies import BestReply
from som_agents.graphs.forecasting.rules import RuleForecaster
from som_agents.graphs.forecasting.similarity import Repetition
from som_agents.graphs.forecasting.tabular.forecaster import LearnedForecaster


def built_in() -> list[Forecaster]:
    return [NumberPatterns(), BestReply(), ChoicePatterns(), Repetition(), RuleForecaster(), LearnedForecaster()]
