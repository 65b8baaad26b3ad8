"""Entropy against move optimality in tic-tac-toe: Figure 1 of Entropy-Guided In-Context Learning.

Prints the statistics as JSON, and writes moves.csv and figure.svg.
"""

import argparse
import csv
import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from som_agents import chat_model
from som_agents.core.errors import BadInput, SomError
from som_agents.entropy_study import Observation, grouped, observe, summarize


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
    rows = observe(model, given.boards, given.seed, save, context=given.context)
    print(f". See {given.out}", file=sys.stderr)
    print(json.dumps(summarize(rows), indent=2))
    draw(rows, given.out / "figure.svg")


if __name__ == "__main__":
    try:
        main()
    except (SomError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
