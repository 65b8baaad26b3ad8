"""Compares each two agents that met the same opponents with the same seeds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from som_agents.results.caveats import counted
from som_agents.results.metrics import better
from som_agents.results.statistics import ALPHA, by_unit, estimate, fewest_pairs, holm, paired_p_value, pairs_needed
from som_agents.results.summary import CellData


def comparable(cells: Sequence[dict[str, Any]]) -> Iterator[tuple[int, int]]:
    """The places of each two cells that differ only in their agent."""
    columns = defaultdict(list)
    for index, cell in enumerate(cells):
        columns[cell["game"], cell["opponent"], repr(cell["seats"][1:])].append(index)
    for column in columns.values():
        yield from combinations(column, 2)


def compare(cells: list[CellData], unit: str = "game") -> list[dict[str, Any]]:
    """On each game's main metric, with Holm's correction over all the comparisons of the run."""
    pairs = [(cells[a], cells[b]) for a, b in comparable([cell.info for cell in cells])]
    found = [(pair, differences) for pair in pairs if (differences := _differences(*pair))]
    every_game = holm([paired_p_value(differences) for _, differences in found])
    clean_games = holm([paired_p_value(_differences(*pair, clean=True)) for pair, _ in found])
    return [
        _verdict(*pair, differences, p, clean_p, unit, len(found))
        for (pair, differences), p, clean_p in zip(found, every_game, clean_games, strict=True)
    ]


def too_few_to_decide(units: int, comparisons: int, unit: str) -> str | None:
    """The warning for a design in which no result, however clear, could support a difference."""
    if not comparisons or units >= (fewest := fewest_pairs(comparisons)):
        return None
    among = f" among {comparisons:,} comparisons" * (comparisons > 1)
    size = counted(units, unit)
    return f"With {size}, no difference between agents can be supported{among}. It takes at least {fewest}."


def _differences(first: CellData, second: CellData, *, clean: bool = False) -> list[float]:
    """One for each unit. `clean` leaves out each pair that has a fallback."""
    metric = first.main_metric or ""
    others = {key: (value, fell_back) for key, _, value, fell_back in second.observations(metric)}
    differences = []
    for key, unit, ours, fell_back in first.observations(metric):
        theirs, they_fell_back = others.get(key, (None, False))
        if ours is not None and theirs is not None and not (clean and (fell_back or they_fell_back)):
            differences.append((unit, ours - theirs))
    return list(by_unit(differences, pooled=metric in first.scored_by_row).values())


def _verdict(
    first: CellData, second: CellData, differences: list[float], p: float, clean_p: float, unit: str, comparisons: int
) -> dict[str, Any]:
    difference = estimate(list(enumerate(differences)))
    names = [cell.info["agent"] for cell in (first, second)]
    if len({cell.info["model"] for cell in (first, second)} - {None}) > 1:
        names = [f"{cell.info['agent']} on {cell.info['model']}" for cell in (first, second)]
    metric, opponent, supported = first.main_metric or "", first.info["opponent"], p < ALPHA
    evidence = f"{counted(difference['n'], 'pair')}, corrected p {'< 1e-12' if p < 1e-12 else f'= {p:.2g}'}"
    needed = None if supported else pairs_needed(differences, comparisons)
    if supported:
        ahead, behind = names if (difference["mean"] > 0) != (better(metric) == "lower") else names[::-1]
        gap = f"{size:.2f}" if (size := abs(difference["mean"])) >= 0.01 else f"{size:.2g}"
        relation = "ahead of" if better(metric) else "higher than"
        words = f"{ahead} is {relation} {behind} by {gap} in {metric}: supported ({evidence})."
        if clean_p >= ALPHA:
            words += " Fallbacks could explain it: it is not supported without the pairs that had any."
    else:
        words = f"A difference between {names[0]} and {names[1]} in {metric} is not supported ({evidence}). "
        words += _outlook(differences, needed, fewest_pairs(comparisons), unit)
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
