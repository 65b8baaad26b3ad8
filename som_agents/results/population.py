"""An agent's results against all its opponents together, as in the repeated rock-paper-scissors benchmark.

Population return is the mean return over the opponents. Exploitability is the most that any one of them
takes from the agent on average. As the greatest of many noisy means, it is too high when games are few.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from som_agents.results.statistics import by_unit, estimate
from som_agents.results.summary import CellData

POPULATION_METRICS = ("population_return", "exploitability")


def populations(cells: Iterable[CellData]) -> list[dict[str, Any]]:
    """One entry for each game, agent and model with several opponents."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.info["game"], cell.info["agent"], cell.info["seats"][0]["model"]].append(cell)
    entries = []
    for (game, agent, model), group in groups.items():
        returns = [by_unit((played.unit, played.metrics.get("return")) for played in cell.games) for cell in group]
        # Only the games finished against everyone, or a run in progress would be scored on an easier field.
        units = sorted(set.intersection(*map(set, returns)))
        if len(group) < 2 or not units:
            continue
        losses = [estimate([(unit, -found[unit]) for unit in units]) for found in returns]
        worst = max(range(len(group)), key=lambda index: losses[index]["mean"])
        metrics = {
            "population_return": estimate([(unit, found[unit]) for unit in units for found in returns]),
            "exploitability": losses[worst],
        }
        entries.append(
            {"game": game, "agent": agent, "model": model, "opponents": len(group), "games": len(units)}
            | {"name": group[0].info["name"], "cells": [cell.info["id"] for cell in group]}
            | {"worst_opponent": group[worst].info["opponent"], "metrics": metrics}
        )
    return entries
