"""Forecasts read from a model's next-token probabilities after a table of the history."""

from som_agents.opponents.next_token.forecaster import NextToken

__all__ = ["NextToken"]
