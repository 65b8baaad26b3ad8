"""How well `learn` finds each competitor's reaction to a held price cut, on generated markets (docs/results.md).

Run from the repository's root: python -m benchmarks.markets [MARKETS] [FIRST_SEED]
"""

import logging
import sys
from collections import Counter

import numpy as np
import pandas as pd

from som_agents import learn
from tests.support.logs import market, true_reaction

PERIODS, WALKS = 4, 200
COLUMNS = {"actor": "shop", "action": "price", "round": "week"}


def main(markets: int = 30, first_seed: int = 1000) -> None:
    logging.disable(logging.WARNING)
    counts: Counter[str] = Counter()
    for seed in range(first_seed, first_seed + markets):
        rng = np.random.default_rng(seed)
        lags = {f"after {lag + 1}": [0.0] * lag + [rng.uniform(0.3, 1)] for lag in range(3)}
        lags |= {"gradual": list(rng.dirichlet([3, 3, 3]) * rng.uniform(0.5, 1)), "deaf": []}
        weeks, noise, inertia = int(rng.choice([52, 104])), rng.choice([0.05, 0.1, 0.2]), rng.choice([0, 0, 0.4])
        log = market(lags, weeks=weeks, noise=noise, inertia=inertia, seed=seed)
        # Half of the logs do not say when a promotion ran.
        model = learn(log, ignore=["promo"] * (seed % 2), **COLUMNS)
        cut = -0.1 * log.our_price.iloc[-1]
        for shop, found in model.scenario({"our_price": "-10%"}, periods=PERIODS).actors.items():
            truth, kind = (
                true_reaction(lags[shop], PERIODS, inertia),
                "promotions " + ("hidden" if seed % 2 else "known"),
            )
            misses = np.abs(np.array(found.change, dtype=float) - cut * truth)
            counts[f"{kind}: competitors"] += 1
            counts[f"{kind}: within a fifth of the cut in every period"] += bool(misses.max() <= 0.2 * abs(cut))
            counts[f"{kind}: right verdict"] += found.verdict == ("reacts" if lags[shop] else "does not react")
            counts["periods"] += PERIODS
            counts["periods inside the 95% margin"] += int(
                (misses <= np.subtract(found.change_high, found.change)).sum()
            )
    for seed in range(first_seed, first_seed + WALKS // 10):
        walks = pd.DataFrame(50 + np.random.default_rng(seed).normal(0, 0.3, (52, 11)).cumsum(axis=0))
        log = walks.rename(columns={10: "our_price"}).rename_axis("week").reset_index()
        model = learn(log.melt(["week", "our_price"], var_name="shop", value_name="price"), **COLUMNS)
        verdicts = [found.verdict for found in model.scenario({"our_price": "-1%"}).actors.values()]
        counts[f"of {WALKS} random walks, said to react"] += sum(verdict.startswith("reacts") for verdict in verdicts)
    for name, count in sorted(counts.items()):
        print(f"{name}: {count}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
