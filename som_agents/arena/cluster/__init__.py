"""Plays matches on Ray. Workers hold the players and the models; the driver keeps the run folder and the journal."""
