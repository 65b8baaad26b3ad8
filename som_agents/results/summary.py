"""Reduces a stored run to its cells: metrics with intervals, usage, and what to be wary of."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from som_agents.results.statistics import UNBOUNDED, Bounds, interval
from som_agents.results.store import Store

WORRYING_FALLBACK_SHARE = 0.05

_NOT_NEGATIVE = ("adaptation_index", "prediction_error", "prediction_deviation", "calls_per_game", "balance")
_USAGE = ("calls", "input_tokens", "output_tokens", "retries", "fallbacks")
_CALLS = """
SELECT match, count(*) AS calls, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
    sum(retries) AS retries, total(cost) AS cost, sum(cost IS NULL) AS unpriced,
    sum(seat = 0 AND step NOT LIKE 'probe#%') AS agent_calls
FROM calls WHERE model != 'human' GROUP BY match
"""
_MOVES = """
SELECT match, count(*) AS moves, count(fallback) AS fallbacks,
    sum(seat = 0) AS agent_moves, sum(seat = 0 AND fallback IS NOT NULL) AS agent_fallbacks
FROM moves GROUP BY match
"""


@dataclass(frozen=True)
class Played:
    """One finished game that counts, so not a warm-up."""

    match: str
    chain: int
    number: int
    unit: int
    """Games with the same unit share memory, and count as one observation."""
    metrics: dict[str, float | None]
    error_by_round: dict[str, float]
    tally: Counter[str]


@dataclass
class CellData:
    info: dict[str, Any]
    games: list[Played] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    @property
    def main_metric(self) -> str | None:
        return next(iter(self.games[0].metrics)) if self.games else None


def unit_of(settings: dict[str, Any]) -> str:
    return "chain" if settings["memory"] == "carry" or settings["chains"] > 1 else "game"


def read_cells(store: Store) -> list[CellData]:
    settings = store.settings()
    cells = {info["id"]: CellData(info) for info in settings["cells"]}
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for row in (*store.rows(_CALLS), *store.rows(_MOVES)):
        tallies[row["match"]].update({key: value for key, value in dict(row).items() if key != "match"})
    for match in store.matches():
        cell, tally = cells[match["cell"]], tallies[match["id"]]
        cell.tally.update(tally)
        if match["status"] == "failed":
            cell.errors.append(match["error"])
        elif match["status"] == "done" and not match["warmup"]:
            metrics = store.decode(match["metrics"]) | {"calls_per_game": tally["agent_calls"]}
            unit = match["chain"] if unit_of(settings) == "chain" else match["number"]
            by_round = store.decode(match["error_by_round"])
            cell.games.append(Played(match["id"], match["chain"], match["number"], unit, metrics, by_round, tally))
    return list(cells.values())


def by_unit(values: Iterable[tuple[int, float | None]]) -> dict[int, float]:
    """The mean of each unit's defined values."""
    groups = defaultdict(list)
    for unit, value in values:
        if value is not None:
            groups[unit].append(value)
    return {unit: fmean(group) for unit, group in groups.items()}


def estimate(values: list[tuple[int, float | None]], bounds: Bounds = UNBOUNDED) -> dict[str, Any]:
    means = list(by_unit(values).values())
    low, high = interval(means, bounds) if means else (None, None)
    left_out = sum(value is None for _, value in values)
    return {
        "mean": fmean(means) if means else None,
        "low": low,
        "high": high,
        "n": len(means),
        "left_out": left_out,
    }


def usage(tally: Counter[str]) -> dict[str, Any]:
    return {name: tally[name] for name in _USAGE} | {"cost": None if tally["unpriced"] else float(tally["cost"])}


def summarize_cell(cell: CellData, settings: dict[str, Any]) -> dict[str, Any]:
    games, info = cell.games, cell.info
    names = dict.fromkeys(name for game in games for name in game.metrics)
    metrics = {
        n: estimate([(g.unit, g.metrics.get(n)) for g in games], metric_bounds(n, info["rounds"])) for n in names
    }
    rounds = sorted({number for game in games for number in game.error_by_round}, key=int)
    counted = sum((game.tally for game in games), Counter[str]())
    shares = {
        "agent": counted["agent_fallbacks"] / max(1, counted["agent_moves"]),
        "opponents": (counted["fallbacks"] - counted["agent_fallbacks"])
        / max(1, counted["moves"] - counted["agent_moves"]),
    }
    summary = {
        **{key: info[key] for key in ("id", "game", "agent", "opponent", "model")},
        "games": len(games),
        "main_metric": cell.main_metric,
        "metrics": {name: found for name, found in metrics.items() if found["n"]},
        "undefined": [name for name, found in metrics.items() if not found["n"]],
        "prediction_error_by_round": {
            number: estimate([(g.unit, g.error_by_round.get(number)) for g in games], (0, math.inf))
            for number in rounds
        },
        "paper": _paper_figures(info, settings),
        "usage": usage(cell.tally),
        "fallback_share": shares,
        "warnings": _warnings(cell, shares, settings),
    }
    if settings["memory"] == "carry":
        summary["by_game"] = {
            str(number): {
                name: estimate(
                    [(g.chain, g.metrics.get(name)) for g in games if g.number == number],
                    metric_bounds(name, info["rounds"]),
                )
                for name in summary["metrics"]
            }
            for number in sorted({game.number for game in games})
        }
    return summary


def metric_bounds(metric: str, rounds: int | None) -> Bounds:
    if metric.endswith(("win_rate", "optimal_moves", "belief_in_truth")):
        return (0, 1)
    if metric == "survival_round" and rounds:
        return (1, rounds)
    return (-1, 1) if metric == "outcome" else (0, math.inf) if metric in _NOT_NEGATIVE else UNBOUNDED


def _paper_figures(info: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {
        figures["metric"]: {"value": value, "source": figures["source"]}
        for figures in settings["paper"]
        if figures["game"] == info["game"].partition(":")[0]
        and (value := figures["values"].get(info["agent"], {}).get(info["opponent"])) is not None
    }


def _warnings(cell: CellData, shares: dict[str, float], settings: dict[str, Any]) -> list[str]:
    warnings = [
        f"{share:.0%} of the moves of the {side} were random fallbacks, which could explain the result."
        for side, share in shares.items()
        if share >= WORRYING_FALLBACK_SHARE
    ]
    planned = settings["games"] * settings["chains"]
    if cell.errors:
        warnings.append(f"{len(cell.errors)} failed and are left out. {cell.errors[0]}")
    elif len(cell.games) < planned:
        warnings.append(f"Only {len(cell.games)} of {planned} games have finished.")
    return warnings
