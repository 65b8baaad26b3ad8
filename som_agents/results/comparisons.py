"""Compares each two agents that met the same opponents with the same seeds."""

from collections import defaultdict
from itertools import combinations
from typing import Any

from som_agents.results.statistics import ALPHA, holm, paired_p_value
from som_agents.results.summary import CellData, by_unit, estimate


def compare(cells: list[CellData]) -> list[dict[str, Any]]:
    """On each game's main metric, with Holm's correction over all the comparisons of the run."""
    columns = defaultdict(list)
    for cell in cells:
        if cell.games:
            columns[cell.info["game"], cell.info["opponent"]].append(cell)
    pairs = [
        (first, second)
        for column in columns.values()
        for first, second in combinations(column, 2)
        if first.info["seats"][1:] == second.info["seats"][1:] and _differences(first, second)
    ]
    every_game = holm([paired_p_value(_differences(*pair)) for pair in pairs])
    clean_games = holm([paired_p_value(_differences(*pair, clean=True)) for pair in pairs])
    return [_verdict(*pair, p, clean_p) for pair, p, clean_p in zip(pairs, every_game, clean_games, strict=True)]


def _differences(first: CellData, second: CellData, *, clean: bool = False) -> list[float]:
    """`clean` leaves out each pair of games that has a fallback move."""
    metric = first.main_metric or ""
    others = {(game.chain, game.number): game for game in second.games}
    differences = []
    for ours in first.games:
        theirs = others.get((ours.chain, ours.number))
        if theirs and not (clean and ours.tally["fallbacks"] + theirs.tally["fallbacks"]):
            a, b = ours.metrics.get(metric), theirs.metrics.get(metric)
            differences.append((ours.unit, None if a is None or b is None else a - b))
    return list(by_unit(differences).values())


def _verdict(first: CellData, second: CellData, p: float, clean_p: float) -> dict[str, Any]:
    difference = estimate(list(enumerate(_differences(first, second))))
    names = [cell.info["agent"] for cell in (first, second)]
    if len({cell.info["model"] for cell in (first, second)} - {None}) > 1:
        names = [f"{cell.info['agent']} on {cell.info['model']}" for cell in (first, second)]
    metric, opponent, supported = first.main_metric, first.info["opponent"], p < ALPHA
    evidence = f"{difference['n']} pairs, corrected p = {p:.2g}"
    if supported:
        ahead, behind = names if difference["mean"] > 0 else names[::-1]
        words = f"{ahead} is ahead of {behind} by {abs(difference['mean']):.2f} in {metric}: supported ({evidence})."
        if clean_p >= ALPHA:
            words += " Fallbacks could explain it: it is not supported without the games that had any."
    else:
        words = f"A difference between {names[0]} and {names[1]} in {metric} is not supported ({evidence})."
    return {
        "game": first.info["game"],
        "opponent": opponent,
        "agent": names[0],
        "other": names[1],
        "metric": metric,
        "difference": difference,
        "p_value": p,
        "supported": supported,
        "verdict": f"Against {opponent}: {words}",
    }
