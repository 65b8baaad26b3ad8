"""report.html: one file that works offline. It is made from stored data alone."""

from som_agents.report.page import write_report

__all__ = ["write_report"]
