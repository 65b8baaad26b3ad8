"""Reduces a stored run to its cells: metrics with intervals for every seat, usage, and what to be wary of."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from som_agents.results.caveats import counted, status_in_words
from som_agents.results.metrics import metric_bounds
from som_agents.results.number_types import mixed_number_types
from som_agents.results.statistics import Bounds, estimate
from som_agents.results.status import FINISHED, Status, unfinished
from som_agents.results.store import Store

WORRYING_FALLBACK_SHARE = 0.05

_USAGE = ("calls", "input_tokens", "output_tokens", "retries", "fallbacks")
_CALLS = """
SELECT match, count(*) AS calls, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
    sum(retries) AS retries, total(cost) AS cost, sum(cost IS NULL) AS unpriced,
    sum(seat = 0 AND step NOT LIKE 'probe#%') AS agent_calls, sum(seat = 0 AND step LIKE 'probe#%') AS probe_calls
FROM calls WHERE model != 'human' GROUP BY match
"""
_MOVES = "SELECT match, seat, count(*), count(fallback) FROM moves GROUP BY match, seat"


@dataclass(frozen=True)
class Played:
    """One finished game that counts, so not a warm-up. In a backtest it is one episode."""

    match: str
    chain: int
    number: int
    unit: int
    """Games with the same unit share memory, and count as one observation."""
    metrics: dict[str, float | None]
    error_by_round: dict[str, float]
    tally: Counter[str]
    seats: list[dict[str, Any]]
    """Each seat's `player`, `role` and `metrics`. Format 1 has none."""
    scores: list[dict[str, Any]]
    """In a backtest, each scored prediction with its `unit` and `metrics`."""


@dataclass
class CellData:
    info: dict[str, Any]
    games: list[Played] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    model_warnings: list[str] = field(default_factory=list)

    @property
    def main_metric(self) -> str | None:
        return next(iter(self.games[0].metrics)) if self.games else None

    @cached_property
    def scored_by_row(self) -> set[str]:
        """The metrics that a backtest has for each prediction. Their mean is over rows, and not over games."""
        return {name for game in self.games for score in game.scores for name in score["metrics"]}

    def observations(self, metric: str) -> Iterator[tuple[tuple[int, int], int, float | None, bool]]:
        """Each value of a metric: what pairs it with another cell's, its unit, it, and whether it had a fallback."""
        for game in self.games:
            if metric not in self.scored_by_row:
                yield (game.chain, game.number), game.unit, game.metrics.get(metric), bool(game.tally["fallbacks"])
                continue
            for index, score in enumerate(game.scores):
                if metric in score["metrics"]:
                    yield (game.number, index), score["unit"], score["metrics"][metric], score["fallback"]

    def estimate(self, metric: str, *others: "CellData") -> dict[str, Any]:
        """With `others`, over those cells too. Games with the same seed then count as one observation."""
        values = [(unit, value) for cell in (self, *others) for _, unit, value, _ in cell.observations(metric)]
        return estimate(values, self.bounds(metric), pooled=metric in self.scored_by_row)

    def bounds(self, metric: str) -> Bounds:
        is_share = metric == "prediction_error" and self.info.get("choices")
        return (0, 1) if is_share else metric_bounds(metric, self.info["rounds"])


def unit_of(settings: dict[str, Any]) -> str:
    if "backtest" in settings:
        return str(settings["backtest"]["unit"])
    return "chain" if settings["memory"] == "carry" or settings["chains"] > 1 else "game"


def planned_games(info: dict[str, Any], settings: dict[str, Any]) -> int:
    return int(info.get("episodes") or settings["games"] * settings["chains"])


def read_cells(store: Store) -> list[CellData]:
    settings, fingerprints = store.settings(), store.meta("fingerprints") or {}
    cells = {}
    for info in settings["cells"]:
        known = fingerprints.get(info["id"], {})
        cells[info["id"]] = CellData(info | {"fingerprint": known.get("digest"), "mixed": known.get("mixed", [])})
    for name, warning in mixed_number_types(store):
        cells[name].model_warnings.append(warning)
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for row in store.rows(_CALLS):
        tallies[row["match"]].update({key: value for key, value in dict(row).items() if key != "match"})
    for name, seat, moves, fallbacks in store.rows(_MOVES):
        tallies[name].update({"fallbacks": fallbacks, f"moves of {seat}": moves, f"fallbacks of {seat}": fallbacks})
    by_chain = unit_of(settings) == "chain" and "backtest" not in settings
    for match in store.matches():
        cell, tally = cells[match["cell"]], tallies[match["id"]]
        cell.tally.update(tally)
        if match["status"] == "failed":
            cell.errors.append(match["error"])
        elif match["status"] == "done" and not match["warmup"]:
            metrics = store.decode(match["metrics"]) | {"calls_per_game": tally["agent_calls"]}
            place = (match["id"], match["chain"], match["number"], match["chain" if by_chain else "number"])
            seats, scores = (store.decode(match[name]) or [] for name in ("seats", "scores"))
            cell.games.append(Played(*place, metrics, store.decode(match["error_by_round"]), tally, seats, scores))
    return list(cells.values())


def usage(tally: Counter[str]) -> dict[str, Any]:
    return {name: tally[name] for name in _USAGE} | {"cost": None if tally["unpriced"] else float(tally["cost"])}


def summarize_cell(cell: CellData, settings: dict[str, Any], run: Status) -> dict[str, Any]:
    games, info = cell.games, cell.info
    metrics = {name: cell.estimate(name) for name in dict.fromkeys(name for game in games for name in game.metrics)}
    defined = {name: found for name, found in metrics.items() if found["n"]}
    seats = _seats(cell, defined)
    summary = {
        **{key: info[key] for key in ("id", "game", "agent", "opponent", "model", "fingerprint", "mixed")},
        "games": len(games),
        "status": _status(cell, settings, run),
        "main_metric": cell.main_metric,
        "metrics": defined,
        "undefined": [name for name in metrics if name not in defined],
        "prediction_error_by_round": _error_by_round(games, cell.bounds("prediction_error")),
        "seats": seats,
        "paper": _paper_figures(info, settings),
        "usage": usage(cell.tally),
        "fallback_share": {"agent": _fallback_share(seats[:1]), "opponents": _fallback_share(seats[1:])},
    }
    if "backtest" in settings:
        missed = [score["fallback"] for game in games for score in game.scores if "player" in score]
        summary |= {"rows": len(missed), "probed": bool(cell.tally["probe_calls"])}
        summary["fallback_share"]["agent"] = sum(missed) / max(1, len(missed))
    if settings["memory"] == "carry":
        summary["by_game"] = {
            str(number): {
                name: estimate(
                    [(g.chain, g.metrics.get(name)) for g in games if g.number == number],
                    cell.bounds(name),
                )
                for name in defined
            }
            for number in sorted({game.number for game in games})
        }
    return summary | {"warnings": list(_warnings(cell, summary, settings, run))}


def _error_by_round(games: list[Played], bounds: Bounds) -> dict[str, Any]:
    rounds = defaultdict(list)
    for game in games:
        for number, error in game.error_by_round.items():
            rounds[number].append((game.unit, error))
    return {
        number: estimate(rounds[number], bounds) | {"left_out": len(games) - len(rounds[number])}
        for number in sorted(rounds, key=int)
    }


def _seats(cell: CellData, own_metrics: dict[str, Any]) -> list[dict[str, Any]]:
    seats = []
    for index, seat in enumerate(cell.info["seats"]):
        played = [(game.unit, game.seats[index]) for game in cell.games if game.seats]
        names = dict.fromkeys(name for _, found in played for name in found["metrics"]) if index else {}
        metrics = {
            name: estimate([(u, found["metrics"].get(name)) for u, found in played], cell.bounds(name))
            for name in names
        }
        seats.append(
            {
                "seat": index,
                "player": played[0][1]["player"] if played else None,
                **seat,
                "roles": dict(Counter(found["role"] for _, found in played if found["role"])),
                "metrics": {name: found for name, found in metrics.items() if found["n"]} if index else own_metrics,
                **{kind: sum(g.tally[f"{kind} of {index}"] for g in cell.games) for kind in ("moves", "fallbacks")},
            }
        )
    return seats


def _fallback_share(seats: list[dict[str, Any]]) -> float:
    return float(sum(seat["fallbacks"] for seat in seats) / max(1, sum(seat["moves"] for seat in seats)))


def _status(cell: CellData, settings: dict[str, Any], run: Status) -> Status:
    if len(cell.games) >= planned_games(cell.info, settings):
        return dict(FINISHED)
    return {"state": "failed", "cause": cell.errors[0]} if cell.errors else unfinished(run)


def _paper_figures(info: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    specs = info.get("specs", info)
    return {
        figures["metric"]: {"value": value, "source": figures["source"]}
        for figures in settings["paper"]
        if figures["game"] == info["game"].partition(":")[0]
        and (value := figures["values"].get(specs["agent"], {}).get(specs["opponent"])) is not None
    }


def _warnings(cell: CellData, summary: dict[str, Any], settings: dict[str, Any], run: Status) -> Iterator[str]:
    for mix in summary["mixed"]:
        games = f"{mix['after_games']} game{'s' * (mix['after_games'] != 1)}"
        yield f"It mixes two versions, as --allow-changes permitted. After {games}, {'; '.join(mix['changes'])}."
    yield from cell.model_warnings
    for side, share in summary["fallback_share"].items():
        if share >= WORRYING_FALLBACK_SHARE and "backtest" in settings:
            yield f'It gave no prediction for {share:.0%} of the rows, which count as "same as last time".'
        elif share >= WORRYING_FALLBACK_SHARE:
            yield f"{share:.0%} of the moves of the {side} were random fallbacks, which could explain the result."
    for seat in summary["seats"]:
        if share := seat["metrics"].get("forfeits", {}).get("mean"):
            who = f"{seat['agent']} in seat {seat['seat']}"
            yield f"{who} forfeited {share:.0%} of the games by invalid moves, which could explain the result."
    planned = planned_games(cell.info, settings)
    if len(cell.games) < planned:
        yield f"Only {len(cell.games)} of {planned} games have finished."
    if failed := len(cell.errors):
        yield f"{counted(failed, 'game')} failed and {'is' if failed == 1 else 'are'} left out. {cell.errors[0]}"
        if len(cell.games) + failed < planned and run["state"] in ("running", "stopped"):
            yield status_in_words(run)
