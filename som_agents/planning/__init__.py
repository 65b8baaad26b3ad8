"""From forecasts to a move. Nothing here knows a game by name."""
