"""Where users import the search for rules. It is in `som_agents.opponents.rules`."""

from som_agents.opponents.rules import Rule, RuleForecaster, find_rule, judge

__all__ = ["Rule", "RuleForecaster", "find_rule", "judge"]
