"""Bargaining: the offer, acceptance or walk-away with the best expected final gain, and its message."""
