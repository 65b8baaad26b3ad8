"""Scores methods and forecasters on recorded actions."""

from som_agents.backtesting.api import backtest

__all__ = ["backtest"]
