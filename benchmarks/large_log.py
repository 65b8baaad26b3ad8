"""Writes a made-up log of 100,000 bids, for timing `som-agents learn`: python benchmarks/large_log.py large.csv"""

import sys

import numpy as np
import pandas as pd

ROWS, PLAYERS, ROUNDS = 100_000, 5, 20

rng, row = np.random.default_rng(1), np.arange(ROWS)
log = pd.DataFrame({"game": row // (PLAYERS * ROUNDS), "round": row // PLAYERS % ROUNDS + 1})
log["player"] = np.array(list("abcde"))[row % PLAYERS]
for index in range(12):
    log[f"x{index}"] = rng.uniform(1, 100, ROWS).round(2)
log["region"] = rng.choice(list("nsew"), ROWS)
mood_of_game = rng.normal(0, 5, ROWS // (PLAYERS * ROUNDS))[log.game]
log["bid"] = (0.5 * log.x0 + 10 * (log.x1 > 50) + mood_of_game + rng.normal(0, 2, ROWS) + 20).round(2)
log.to_csv(sys.argv[1], index=False, sep=";", decimal=",")
