"""Scores methods and forecasters on recorded actions (docs/backtest.md)."""

from som_agents.backtesting.api import backtest

__all__ = ["backtest"]
