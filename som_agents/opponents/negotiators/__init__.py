"""The model of an opponent in a negotiation: what it wants, how low it will go, and how it gets there."""
