"""Cheaper reports, for tests that look at no chart."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def without_charts():
    """They cost more than a small run does."""
    with patch("som_agents.report.page.Charts.worth_showing", return_value=[]):
        yield
