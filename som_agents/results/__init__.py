"""Stores runs, and reads statistics from them. Nothing here runs a graph or calls a model."""

from som_agents.results.results import Results

__all__ = ["Results"]
