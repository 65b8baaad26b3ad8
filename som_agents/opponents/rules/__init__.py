"""Rules: formulas for an opponent's action that a person can read and code can run, and the search for them."""

from som_agents.opponents.rules.forecaster import RuleForecaster
from som_agents.opponents.rules.proposed import ProposedRules
from som_agents.opponents.rules.rule import Rule
from som_agents.opponents.rules.search import find_rule, judge

__all__ = ["ProposedRules", "Rule", "RuleForecaster", "find_rule", "judge"]
