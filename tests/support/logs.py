"""Made-up logs whose rules are known."""

import numpy as np
import pandas as pd

COLUMNS = {"actor": "player", "action": "bid", "episode": "game", "round": "round"}


def auction_log(games=5, rounds=4, players=("Ann", "Bo"), *, noise=1.0, seed=0):
    """Everyone bids 40% of a balance, and a bit more when thirsty. The weather does not matter."""
    rng, rows = np.random.default_rng(seed), []
    for game in range(1, games + 1):
        for round in range(1, rounds + 1):
            for player in players:
                balance, thirst = int(rng.integers(100, 400)), int(rng.integers(3))
                bid = 0.4 * balance + 12 * thirst + rng.normal(0, noise)
                rows.append([game, round, player, balance, thirst, int(rng.integers(10, 30)), float(f"{bid:.2f}")])
    return pd.DataFrame(rows, columns=["game", "round", "player", "balance", "thirst", "weather", "bid"])
