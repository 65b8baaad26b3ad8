"""A purchasing agent against generated suppliers: python -m benchmarks.negotiation [FIRST [COUNT]].

Twenty suppliers below 100 served to tune the agent, so the default is the 40 from 100 on. Gains are shares of what a
buyer who knew everything could gain. Intervals are 95% bootstrap intervals over suppliers.
"""

import sys
import time
from itertools import pairwise

import numpy as np
from langgraph.store.memory import InMemoryStore

from benchmarks.suppliers import Supplier
from som_agents.graphs import Consultant, strategist

DEALS = 12
BINS = (0, 0.05, 0.2, 0.5, 0.8, 0.95, 1.01)


def study(supplier, seconds, chances):
    consultant = Consultant(strategist(llm=False, utility=supplier.gain), store=InMemoryStore())
    shares, stated = [], {}

    def buyer(view):
        started = time.process_time()
        decision = consultant.consult(view)
        seconds.append(time.process_time() - started)
        stated[len(view.history)] = decision["trace"]["bargaining"].get("acceptance")
        return decision["action"]

    for number in range(1, DEALS + 2):
        stated.clear()
        deal = supplier.negotiate(buyer, number)
        shares.append(deal.gain / supplier.best)
        answered = [(chance, deal.events[i + 1]) for i, chance in stated.items() if i + 1 < len(deal.events)]
        chances += [(chance, event["action"]["kind"] == "accept") for chance, event in answered]
        if supplier.quirk != "no-last-view":
            consultant.consult(supplier.view(deal.events, number, over=True))
        if number == DEALS:
            profile = consultant.profile("acme")
    boulware, linear = (supplier.negotiate(supplier.time_based_buyer(e), 0).gain / supplier.best for e in (4, 1))
    truth = dict(zip(supplier.names, supplier.weights, strict=True))
    return {
        "first deal": shares[0],
        "deals 2 to 12": np.mean(shares[1:-1]),
        "deal 13": shares[-1],
        "Boulware buyer": boulware,
        "linear buyer": linear,
        "first deal less Boulware": shares[0] - boulware,
        "top priority right": profile["top_priority"] == max(truth, key=truth.get),
        "weights in their 80% intervals": np.mean(
            [each["low"] <= truth[each["issue"]] <= each["high"] for each in profile["priorities"]]
        ),
        "limit in its 80% interval": profile["limit"]["low"] <= supplier.limit <= profile["limit"]["high"],
    }


def with_interval(values):
    means = np.random.default_rng(0).choice(np.array(values, float), (5000, len(values))).mean(1)
    return f"{np.mean(values):.2f} ({np.quantile(means, 0.025):.2f} to {np.quantile(means, 0.975):.2f})"


def main(first=100, count=40):
    rows, kinds, seconds, chances = [], [], [], []
    for number in range(first, first + count):
        supplier = Supplier(number)
        rows.append(study(supplier, seconds, chances))
        kinds.append((supplier.tactic, supplier.counters, supplier.quirk))
        print(number, *kinds[-1], *(f"{value:.2f}" for value in rows[-1].values()), file=sys.stderr)
    for name in rows[0]:
        print(f"{name:32} {with_interval([row[name] for row in rows])}")
    for kind in dict.fromkeys(kind for column in zip(*kinds, strict=True) for kind in column):
        own = [row for row, of in zip(rows, kinds, strict=True) if kind in of]
        figures = (f"{name} {np.mean([row[name] for row in own]):.2f}" for name in ("deal 13", "top priority right"))
        print(f"{kind:14} {len(own):3} suppliers:", *figures)
    stated, accepted = np.array(chances, float).T
    for low, high in pairwise(BINS):
        if (held := (stated >= low) & (stated < high)).any():
            print(f"{held.sum():5} offers: stated {stated[held].mean():.2f}, accepted {accepted[held].mean():.2f}")
    print(f"CPU for a move: mean {1000 * np.mean(seconds):.0f} ms, 95% within {1000 * np.quantile(seconds, 0.95):.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
