"""Equations fitted to a table of past actions."""
