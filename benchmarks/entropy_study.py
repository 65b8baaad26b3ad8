"""Entropy against move optimality in tic-tac-toe: Figure 1 of Entropy-Guided In-Context Learning.

Prints the statistics as JSON, and writes moves.csv and figure.svg.
"""

import argparse
import csv
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import kendalltau, spearmanr

from som_agents import chat_model
from som_agents.core.errors import BadInput, SomError
from som_agents.entropy_study import Observation, observe
from som_agents.results.statistics import interval

GROUPS = ("suboptimal", "moderate", "near-optimal")
_RESAMPLES = 1000


def summarize(rows: Sequence[Observation]) -> dict[str, Any]:
    """Rank correlations, and the mean entropy of each group of moves."""
    if not rows:
        raise BadInput("The model gave no usable move on any board.")
    return {
        "boards": len(rows),
        "entropy_sources": sorted({row["entropy_source"] for row in rows}),
        "optimal_moves": _mean([float(row["percentile"] == 100) for row in rows if row["can_err"]], 1),
        "all_boards": _correlations(rows),
        "boards_with_a_wrong_move": _correlations([row for row in rows if row["can_err"]]),
        "entropy": {name: _mean(entropies, math.inf) for name, entropies in grouped(rows).items()},
    }


def grouped(rows: Sequence[Observation]) -> dict[str, list[float]]:
    """The entropies of the moves in each third of the percentile scale."""
    thirds = [min(2, int(row["percentile"] * 3 / 100 + 1e-9)) for row in rows]
    return {
        name: [row["entropy"] for row, third in zip(rows, thirds, strict=True) if third == index]
        for index, name in enumerate(GROUPS)
    }


def _mean(values: list[float], ceiling: float) -> dict[str, Any] | None:
    if not values:
        return None
    low, high = interval(values, (0, ceiling))
    return {"mean": fmean(values), "low": low, "high": high, "n": len(values)}


def _correlations(rows: Sequence[Observation]) -> dict[str, Any] | None:
    """With 95% bootstrap intervals. None if entropy or optimality never varies."""
    pairs = np.array([[row["entropy"], row["percentile"]] for row in rows])
    if len(rows) < 3 or not np.ptp(pairs, axis=0).all():
        return None
    draws = pairs[np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))]
    found: dict[str, Any] = {"n": len(rows)}
    for name, test in (("spearman", spearmanr), ("kendall", kendalltau)):
        value, p = test(*pairs.T)
        low, high = np.quantile([test(*draw.T)[0] for draw in draws if np.ptp(draw, axis=0).all()], [0.025, 0.975])
        found[name] = {"value": float(value), "low": float(low), "high": float(high), "p_value": float(p)}
    return found


def draw(rows: list[Observation], path: Path) -> None:
    figure = Figure(figsize=(6, 7), layout="constrained")
    boxes, scatter = figure.subplots(2)
    groups = grouped(rows)
    boxes.boxplot(list(groups.values()), tick_labels=[f"{name} ({len(group)})" for name, group in groups.items()])
    boxes.set(ylabel="entropy (nats)")
    percentiles, entropies = [row["percentile"] for row in rows], [row["entropy"] for row in rows]
    scatter.scatter(percentiles, entropies, s=12, alpha=0.4)
    if len(set(percentiles)) > 1:
        scatter.plot([0, 100], np.polyval(np.polyfit(percentiles, entropies, 1), [0, 100]), color="black")
    scatter.set(xlabel="optimality percentile of the move", ylabel="entropy (nats)")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="as in som-agents play")
    parser.add_argument("--base-url")
    parser.add_argument("--boards", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--context", choices=["none", "fixed", "entropy"], default="none")
    parser.add_argument("--entropy", choices=["vocabulary", "legal"], default="vocabulary")
    parser.add_argument("--out", type=Path, default=Path("runs/entropy-study"))
    given = parser.parse_args()

    def save(rows: list[Observation]) -> None:
        given.out.mkdir(parents=True, exist_ok=True)
        with (given.out / "moves.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(Observation.__annotations__))
            writer.writeheader()
            writer.writerows(rows)
        print(f"\r{len(rows)} of {given.boards} boards answered", end="", file=sys.stderr)

    model = chat_model(given.model, base_url=given.base_url)
    rows = observe(model, given.boards, given.seed, save, context=given.context, entropy=given.entropy)
    print(f". See {given.out}", file=sys.stderr)
    print(json.dumps(summarize(rows), indent=2))
    draw(rows, given.out / "figure.svg")


if __name__ == "__main__":
    try:
        main()
    except (SomError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
