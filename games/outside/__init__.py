"""Adapters to other libraries' games. Each imports its library only when a game is made."""
