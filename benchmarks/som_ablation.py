"""SOM's ablation on the recorded auction bids: what each step adds to the one before it.

    python -m benchmarks.som_ablation water_auction_test.csv runs/ablation [ROW ...]

Each row is a backtest in a folder of its own, which resumes. Name rows to run them side by side in several processes.
"""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from som_agents import backtest
from som_agents.results import statistics

MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct,dtype=int8"
VARIANTS = ("llm-only", "static", "refine", "full")
AGENTS = {name: f"som:infer=next-token,variant={name}" for name in VARIANTS} | {"code": "strategist:llm=false"}
LOG: Any = {"actor": "player", "action": "bid", "episode": "game", "round": "round", "min": 0, "max": "balance"}
RULES = "Sealed bids for water. A player at 0 hp is out. No bid exceeds the balance."
CONTROL = "same as last time"


def errors(log: str, out: Path, name: str) -> dict[str, Any]:
    """Each bid's absolute error, for this row and for the control."""
    rows = backtest(log, AGENTS[name], model=MODEL, rules=RULES, out=out / name, **LOG).predictions()
    rows = rows.set_index(["episode", "round", "player"]).sort_index()
    misses, is_control = rows["error"].astype(float), rows["agent"] == CONTROL
    return {name: misses[~is_control], CONTROL: misses[is_control]}


def summary(values: Any) -> tuple[str, list[float]]:
    """The mean with its 95% interval over games, and each game's share in it."""
    games = list(statistics.by_unit(zip(values.index.codes[0], values, strict=True), pooled=True).values())
    return "{:.1f} [{:.1f}, {:.1f}]".format(values.mean(), *statistics.interval(games)), games


def main(log: str, out: str, *names: str) -> None:
    found = {row: misses for name in names or AGENTS for row, misses in errors(log, Path(out), name).items()}
    for name, misses in found.items():
        print(f"{name}: {summary(misses)[0]} on {len(misses)} bids")
    pairs = [(a, b) for a, b in (*pairwise(VARIANTS), ("code", "full")) if {a, b} <= found.keys()]
    for before, after in pairs:
        text, games = summary(found[after] - found[before])
        needed = statistics.pairs_needed(games, len(pairs))
        p = statistics.paired_p_value(games)
        print(f"{after} - {before}: {text}, p = {p:.3f}; games that would decide a gap of this size: {needed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
