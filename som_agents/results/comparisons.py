"""What takes several cells: two agents against the same opponents, and one agent against all of its opponents."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from som_agents.results.statistics import ALPHA, by_unit, estimate, fewest_pairs, holm, paired_p_value, pairs_needed
from som_agents.results.summary import CellData, better, counted
from som_agents.results.tables import figure


class _Pair(NamedTuple):
    first: CellData
    second: CellData
    metric: str

    def differences(self, *, clean: bool = False) -> list[float]:
        """One for each unit. `clean` leaves out each pair that has a fallback."""
        ours, theirs = (self._values(cell, clean) for cell in (self.first, self.second))
        found = ((unit, value - theirs[key][1]) for key, (unit, value) in ours.items() if key in theirs)
        return list(by_unit(found, pooled=self.metric in self.first.scored_by_row).values())

    def _values(self, cell: CellData, clean: bool) -> dict[object, tuple[int, float]]:
        rows = (row for row in cell.observations(self.metric) if not (clean and row["fallback"]))
        return {r["key"]: (r["unit"], value) for r in rows if (value := r["metrics"].get(self.metric)) is not None}


def comparable(cells: Sequence[dict[str, Any]]) -> Iterator[tuple[int, int]]:
    """The places of each two cells that differ only in their agent."""
    columns = defaultdict(list)
    for index, cell in enumerate(cells):
        columns[cell["game"], cell["opponent"], repr(cell["seats"][1:])].append(index)
    for column in columns.values():
        yield from combinations(column, 2)


def compare(cells: list[CellData], unit: str) -> list[dict[str, Any]]:
    """On each game's main metric, and on a backtest's log loss, with Holm's correction over all the comparisons."""
    pairs = [_Pair(cells[a], cells[b], cells[a].main_metric or "") for a, b in comparable([c.info for c in cells])]
    pairs += [pair._replace(metric="log_loss") for pair in pairs if "log_loss" in pair.first.scored_by_row]
    pairs = [pair for pair in pairs if pair.differences()]
    p_values = (holm([paired_p_value(pair.differences(clean=clean)) for pair in pairs]) for clean in (False, True))
    return [_verdict(pair, p, clean_p, unit, len(pairs)) for pair, p, clean_p in zip(pairs, *p_values, strict=True)]


def _verdict(pair: _Pair, p: float, clean_p: float, unit: str, among: int) -> dict[str, Any]:
    (first, second, metric), differences = pair, pair.differences()
    names, opponent, supported = [first.info["name"], second.info["name"]], first.info["opponent"], p < ALPHA
    # The bounds keep a few equal differences from looking certain, where the test says that they are not.
    low, high = (-math.inf, math.inf) if supported else first.bounds(metric)
    difference = estimate(list(enumerate(differences)), (low - high, high - low))
    evidence = f"{counted(difference['n'], 'pair')}, corrected p {'< 1e-12' if p < 1e-12 else f'= {p:.2g}'}"
    needed = None if supported else pairs_needed(differences, among)
    if supported:
        ahead, behind = names if (difference["mean"] > 0) != (better(metric) == "lower") else names[::-1]
        gap = figure(difference if difference["mean"] > 0 else estimate(list(enumerate(-d for d in differences))))
        relation = "ahead of" if better(metric) else "higher than"
        words = f"{ahead} is {relation} {behind} by {gap} in {metric}: supported ({evidence})."
        if clean_p >= ALPHA:
            words += " Fallbacks could explain it: it is not supported without the pairs that had any."
    else:
        words = f"A difference between {names[0]} and {names[1]} in {metric} is not supported ({evidence}). "
        words += f"The first minus the second is {figure(difference)}. "
        words += _outlook(len(differences), needed, fewest_pairs(among), unit)
    return {
        "game": first.info["game"],
        "opponent": opponent,
        "agent": names[0],
        "other": names[1],
        "cells": [first.info["id"], second.info["id"]],
        "metric": metric,
        "difference": difference,
        "p_value": p,
        "supported": supported,
        "unit": unit,
        "more_needed": needed and needed - len(differences),
        "verdict": f"{'Forecasts for' if first.scored_by_row else 'Against'} {opponent}: {words}",
    }


def _outlook(have: int, needed: int | None, fewest: int, unit: str) -> str:
    too_few = f"{counted(have, unit)} cannot decide: it takes at least {fewest}. " * (have < fewest)
    if needed and have > 1:
        return f"{too_few}If the gap is real, about {counted(needed - have, f'more {unit}')} would settle it."
    return too_few.strip() or "The gap is too small for any feasible run to settle."


def populations(cells: list[CellData]) -> list[dict[str, Any]]:
    """For each game, agent and model with several opponents, as in the repeated rock-paper-scissors benchmark.

    Population return is the mean return over the opponents. Exploitability is the most that any one of them
    takes from the agent on average. As the greatest of many noisy means, it is too high when games are few.
    """
    groups, entries = defaultdict(list), []
    for cell in cells:
        groups[cell.info["game"], cell.info["agent"], cell.info["seats"][0]["model"]].append(cell)
    for (game, agent, model), group in groups.items():
        returns = [by_unit((row["unit"], row["metrics"].get("return")) for row in cell.games) for cell in group]
        # Only the games finished against everyone, or a run in progress would be scored on an easier field.
        units = sorted(set.intersection(*map(set, returns)))
        if len(group) < 2 or not units:
            continue
        losses = [estimate([(unit, -found[unit]) for unit in units]) for found in returns]
        worst = max(range(len(group)), key=lambda index: losses[index]["mean"])
        mean = estimate([(unit, found[unit]) for unit in units for found in returns])
        entry = {"game": game, "agent": agent, "model": model, "opponents": len(group), "games": len(units)}
        entry |= {"name": group[0].info["name"], "cells": [cell.info["id"] for cell in group]}
        entry["worst_opponent"] = group[worst].info["opponent"]
        entries.append(entry | {"metrics": {"population_return": mean, "exploitability": losses[worst]}})
    return entries
