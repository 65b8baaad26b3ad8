"""Compares each two agents that met the same opponents with the same seeds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from som_agents.results.caveats import counted
from som_agents.results.metrics import better
from som_agents.results.statistics import ALPHA, by_unit, estimate, fewest_pairs, holm, paired_p_value, pairs_needed
from som_agents.results.summary import CellData
from som_agents.results.tables import figure


def comparable(cells: Sequence[dict[str, Any]]) -> Iterator[tuple[int, int]]:
    """The places of each two cells that differ only in their agent."""
    columns = defaultdict(list)
    for index, cell in enumerate(cells):
        columns[cell["game"], cell["opponent"], repr(cell["seats"][1:])].append(index)
    for column in columns.values():
        yield from combinations(column, 2)


def compare(cells: list[CellData], unit: str = "game") -> list[dict[str, Any]]:
    """On each game's main metric, and on a backtest's log loss, with Holm's correction over all the comparisons."""
    pairs = [(cells[a], cells[b]) for a, b in comparable([cell.info for cell in cells])]
    asked = [(a, b, a.main_metric or "") for a, b in pairs]
    asked += [(a, b, "log_loss") for a, b in pairs if "log_loss" in a.scored_by_row]
    found = [(question, differences) for question in asked if (differences := _differences(*question))]
    every_game = holm([paired_p_value(differences) for _, differences in found])
    clean_games = holm([paired_p_value(_differences(*question, clean=True)) for question, _ in found])
    return [
        _verdict(*question, differences, p, clean_p, unit, len(found))
        for (question, differences), p, clean_p in zip(found, every_game, clean_games, strict=True)
    ]


def too_few_to_decide(units: int, comparisons: int, unit: str) -> str | None:
    """The warning for a design in which no result, however clear, could support a difference."""
    if not comparisons or units >= (fewest := fewest_pairs(comparisons)):
        return None
    among = f" among {comparisons:,} comparisons" * (comparisons > 1)
    size = counted(units, unit)
    return f"With {size}, no difference between agents can be supported{among}. It takes at least {fewest}."


def _differences(first: CellData, second: CellData, metric: str, *, clean: bool = False) -> list[float]:
    """One for each unit. `clean` leaves out each pair that has a fallback."""
    others = {key: (value, fell_back) for key, _, value, fell_back in second.observations(metric)}
    differences = []
    for key, unit, ours, fell_back in first.observations(metric):
        theirs, they_fell_back = others.get(key, (None, False))
        if ours is not None and theirs is not None and not (clean and (fell_back or they_fell_back)):
            differences.append((unit, ours - theirs))
    return list(by_unit(differences, pooled=metric in first.scored_by_row).values())


def _verdict(
    first: CellData,
    second: CellData,
    metric: str,
    differences: list[float],
    p: float,
    clean_p: float,
    unit: str,
    among: int,
) -> dict[str, Any]:
    difference = estimate(list(enumerate(differences)))
    names, opponent, supported = [first.info["name"], second.info["name"]], first.info["opponent"], p < ALPHA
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
        words += _outlook(differences, needed, fewest_pairs(among), unit)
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
        "verdict": f"{'Predicting' if first.scored_by_row else 'Against'} {opponent}: {words}",
    }


def _outlook(differences: list[float], needed: int | None, fewest: int, unit: str) -> str:
    have = len(differences)
    if needed is None:
        too_few = f"{counted(have, unit)} cannot decide: it takes at least {fewest}."
        return too_few if have < fewest else "The gap is too small for any feasible run to settle."
    if have < 2:
        return f"One {unit} cannot decide: it takes at least {fewest}."
    too_few = f"{counted(have, unit)} cannot decide. " * (have < fewest)
    return f"{too_few}If the gap is real, about {counted(needed - have, f'more {unit}')} would settle it."
