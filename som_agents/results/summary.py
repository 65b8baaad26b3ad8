"""Reduces a stored run to its cells: metrics with intervals for every seat, usage, and what to be wary of."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from som_agents.results.statistics import UNBOUNDED, Bounds, estimate
from som_agents.results.store import Row, Store

Cell = dict[str, Any]
"""An entry of `Results.cells`."""
Status = dict[str, Any]
"""A `state` (finished, running, stopped or failed), and its `cause` in words or None."""

_STATES = {"running": "Still running.", "stopped": "Stopped early.", "failed": "Failed."}
_COSTS = ("adaptation_index", "prediction_deviation", "calls_per_game", "log_loss", "interval_width", "forfeits")
_GAINS = ("return", "outcome", "survival_round", "balance", "score_per_round", "belief_in_truth")
_GAINS_OF_A_DEAL = ("gain", "joint_gain", "share_of_best", "deal_rate")
_WORRYING_FALLBACK_SHARE = 0.05
_USAGE = ("calls", "input_tokens", "output_tokens", "retries", "unanswered", "fallbacks")
_CALLS = """
SELECT match, status, seat = 0 AS is_own, step LIKE 'probe#%' AS is_probe, count(*) AS calls, sum(retries) AS retries,
    sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens, total(cost) AS cost, count(cost) AS priced
FROM calls WHERE model != 'human' AND status != 'failed' GROUP BY 1, 2, 3, 4
"""
_MOVES = "SELECT match, seat, count(*) AS moves, count(fallback) AS fallbacks FROM moves GROUP BY match, seat"


@dataclass
class CellData:
    """What a cell has played. Each of its `games` and `scores` has `metrics`, tells whether it had a `fallback`, and
    has a `key` that pairs it with another cell's. Those of one `unit` are not independent, and count as one.
    """

    info: dict[str, Any]
    games: list[Row] = field(default_factory=list)
    """The finished ones, warm-ups aside. In a backtest they are episodes."""
    scores: list[Row] = field(default_factory=list)
    """Each prediction that a backtest has scored, also in unfinished episodes."""
    tally: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return bool(len(self.games) >= self.info["planned_games"])

    @property
    def main_metric(self) -> str | None:
        return next(iter(self.games[0]["metrics"])) if self.games else "prediction_error" if self.scores else None

    @cached_property
    def periods(self) -> dict[int, str]:
        """The log's own name for each round, if all episodes agree on it."""
        named = {(score["round"], score["period"]) for score in self.scores if score.get("period")}
        return dict(named) if len(dict(named)) == len(named) else {}

    @cached_property
    def scored_by_row(self) -> list[str]:
        """The metrics that a backtest has for each prediction. Their mean is over rows, and not over games."""
        return list(dict.fromkeys(name for score in self.scores for name in score["metrics"]))

    @cached_property
    def predicts_choices(self) -> bool:
        """Then the prediction error is a share. In a game, only numbers also have a deviation."""
        scored = [game["metrics"] for game in self.games if game["metrics"].get("prediction_error") is not None]
        are_shares = all(each["prediction_error"] <= 1 and "prediction_deviation" not in each for each in scored)
        return bool(self.info.get("choices", are_shares))

    def observations(self, metric: str) -> list[Row]:
        return [score for score in self.scores if metric in score["metrics"]] or self.games

    def estimate(self, metric: str, *others: "CellData") -> dict[str, Any]:
        """With `others`, over those cells too. Games with the same seed then count as one observation."""
        rows = (row for cell in (self, *others) for row in cell.observations(metric))
        values = [(row["unit"], row["metrics"].get(metric)) for row in rows]
        return estimate(values, self.bounds(metric), pooled=metric in self.scored_by_row)

    def series(self, metric: str, *others: "CellData", by_round: bool = False) -> dict[int, dict[str, Any]]:
        """An estimate for each game's number, or of the prediction error for each round."""
        values = defaultdict(list)
        for game in (game for cell in (self, *others) for game in cell.games):
            points = game["error_by_round"] if by_round else {game["number"]: game["metrics"].get(metric)}
            for place, value in points.items():
                values[int(place)].append((game["unit"], value))
        return {place: estimate(values[place], self.bounds(metric)) for place in sorted(values)}

    def bounds(self, metric: str) -> Bounds:
        if metric.endswith(("win_rate", "optimal_moves", "belief_in_truth")) or metric in ("coverage", "forfeits"):
            return (0, 1)
        if metric == "prediction_error" and self.predicts_choices:
            return (0, 1)
        if metric == "survival_round" and self.info["rounds"]:
            return (1, self.info["rounds"])
        if metric == "outcome":
            return (-1, 1)
        return (0, math.inf) if metric in (*_COSTS, "balance", "prediction_error", "action_error") else UNBOUNDED


def better(metric: str) -> Literal["lower", "higher"] | None:
    """None where the name does not tell, as for a metric of a user's game, which may be a profit or a regret."""
    if metric in _COSTS or metric.endswith("_error"):
        return "lower"
    is_gain = metric in (*_GAINS, *_GAINS_OF_A_DEAL) or metric.endswith(("win_rate", "optimal_moves"))
    return "higher" if is_gain else None


def unit_of(settings: dict[str, Any]) -> str:
    if "backtest" in settings:
        return str(settings["backtest"]["unit"])
    return "chain" if settings["memory"] == "carry" or settings["chains"] > 1 else "game"


def read_cells(store: Store, settings: dict[str, Any]) -> list[CellData]:
    fingerprints, tallies = store.meta("fingerprints") or {}, _tallies(store)
    has_several_models = len({info["model"] for info in settings["cells"]} - {None}) > 1
    cells, is_backtest = {}, "backtest" in settings
    for info in settings["cells"]:
        known = fingerprints.get(info["id"], {})
        name = f"{info['agent']} on {info['model']}" if has_several_models and info["model"] else info["agent"]
        more = {"name": name, "fingerprint": known.get("digest"), "mixed": known.get("mixed", [])}
        more["planned_games"] = info.get("episodes") or settings["games"] * settings["chains"]
        cells[info["id"]] = CellData(info | more)
    for match in (match for match in store.matches() if match["cell"] in cells):
        cell, tally, number = cells[match["cell"]], tallies[match["id"]], match["number"]
        cell.tally.update(tally)
        if is_backtest:
            cell.scores += (score | {"key": (number, index)} for index, score in enumerate(store.scores(match)))
        if match["status"] == "failed":
            cell.errors.append(match["error"])
        elif match["status"] == "done" and not match["warmup"]:
            # In a backtest the probe is how a method predicts, so its calls are that method's own.
            match["metrics"]["calls_per_game"] = tally["agent_calls"] + tally["probe_calls"] * is_backtest
            match |= {"key": (match["chain"], number), "tally": tally, "fallback": bool(tally["fallbacks"])}
            cell.games.append(match | {"unit": match["chain"] if unit_of(settings) == "chain" else number})
    return list(cells.values())


def _tallies(store: Store) -> dict[str, Counter[str]]:
    """The calls, dollars and moves of each match."""
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for row in store.rows(_CALLS):
        tally, calls = tallies[row["match"]], row["calls"]
        tally.update(retries=row["retries"], unpriced=calls - row["priced"])
        if row["status"] == "answered":
            tally.update({name: row[name] for name in ("calls", "input_tokens", "output_tokens", "cost")})
            tally["probe_calls" if row["is_probe"] else "agent_calls"] += calls * row["is_own"]
        else:
            tally.update(unanswered=calls, estimated_cost=row["cost"], retries=calls * (row["status"] == "unanswered"))
    for row in store.rows(_MOVES):
        of_seat = {f"{kind} of {row['seat']}": row[kind] for kind in ("moves", "fallbacks")}
        tallies[row["match"]].update(of_seat, fallbacks=row["fallbacks"])
    return tallies


def usage(cells: Iterable[CellData]) -> dict[str, Any]:
    """`cost` is the sum of what the provider reported and of our estimate for the requests that it never answered."""
    tally = sum((cell.tally for cell in cells), Counter[str]())
    reported, estimated = float(tally["cost"]), float(tally["estimated_cost"])
    costs = {"cost": reported + estimated, "reported_cost": reported, "estimated_cost": estimated}
    return {name: tally[name] for name in _USAGE} | (dict.fromkeys(costs) if tally["unpriced"] else costs)


def summarize_cell(cell: CellData, settings: dict[str, Any], run: Status) -> Cell:
    games, info = cell.games, cell.info
    names = dict.fromkeys([*(name for game in games for name in game["metrics"]), *cell.scored_by_row])
    metrics = {name: found for name in names if (found := cell.estimate(name))["n"]}
    seats = [_seat(cell, index) for index in range(len(info["seats"]))]
    seats[0]["metrics"] = metrics
    reached = Counter(number for game in games for number in game["error_by_round"])
    summary = {
        **{key: info[key] for key in ("id", "game", "agent", "opponent", "model", "name", "fingerprint", "mixed")},
        "games": len(games),
        "planned_games": info["planned_games"],
        "status": part_status(cell.is_finished, next(iter(cell.errors), None), run),
        "main_metric": cell.main_metric,
        "metrics": metrics,
        "undefined": [name for name in names if name not in metrics],
        "prediction_error_by_round": {
            str(number): found | {"left_out": len(games) - reached[str(number)], "period": cell.periods.get(number)}
            for number, found in cell.series("prediction_error", by_round=True).items()
        },
        "seats": seats,
        "paper": _paper_figures(info, settings),
        "usage": usage([cell]),
        "fallback_share": {"agent": _fallback_share(seats[:1]), "opponents": _fallback_share(seats[1:])},
    }
    if "backtest" in settings:
        missed = [score["fallback"] for score in cell.scores if "player" in score]
        summary |= {"rows": len(missed), "planned_rows": info.get("rows"), "probed": bool(cell.tally["probe_calls"])}
        summary["fallback_share"]["agent"] = sum(missed) / max(1, len(missed))
    if settings["memory"] == "carry":
        curves = {name: cell.series(name) for name in metrics}
        numbers = sorted({game["number"] for game in games})
        summary["by_game"] = {str(number): {name: curves[name][number] for name in metrics} for number in numbers}
    return summary | {"warnings": list(_warnings(cell, summary, run))}


def _seat(cell: CellData, index: int) -> dict[str, Any]:
    played = [game["seats"][index] | {"unit": game["unit"]} for game in cell.games if game["seats"]]
    names = dict.fromkeys(name for seat in played for name, value in seat["metrics"].items() if value is not None)
    values = {name: [(seat["unit"], seat["metrics"].get(name)) for seat in played] for name in names}
    return {
        "seat": index,
        "player": played[0]["player"] if played else None,
        **cell.info["seats"][index],
        "roles": dict(Counter(seat["role"] for seat in played if seat["role"])),
        "metrics": {name: estimate(values[name], cell.bounds(name)) for name in names},
        **{kind: cell.tally[f"{kind} of {index}"] for kind in ("moves", "fallbacks")},
    }


def _fallback_share(seats: list[dict[str, Any]]) -> float:
    return float(sum(seat["fallbacks"] for seat in seats) / max(1, sum(seat["moves"] for seat in seats)))


def _paper_figures(info: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    specs = info.get("specs", info)
    return {
        figures["metric"]: {"value": value, "source": figures["source"]}
        for figures in settings["paper"]
        if figures["game"] == info["game"].partition(":")[0]
        and (value := figures["values"].get(specs["agent"], {}).get(specs["opponent"])) is not None
    }


def _warnings(cell: CellData, summary: Cell, run: Status) -> Iterator[str]:
    is_backtest, planned = "rows" in summary, summary["planned_games"]
    for mix in summary["mixed"]:
        games = counted(mix["after_games"], "game")
        yield f"It mixes two versions, as --allow-changes permitted. After {games}, {'; '.join(mix['changes'])}."
    for side, share in summary["fallback_share"].items():
        if share >= _WORRYING_FALLBACK_SHARE and is_backtest:
            yield f'It gave no prediction for {share:.0%} of the rows, which count as "same as last time".'
        elif share >= _WORRYING_FALLBACK_SHARE:
            yield f"{share:.0%} of the moves of the {side} were random fallbacks, which could explain the result."
    for seat in summary["seats"]:
        if share := seat["metrics"].get("forfeits", {}).get("mean"):
            who = f"{seat['agent']} in seat {seat['seat']}"
            yield f"{who} forfeited {share:.0%} of the games by invalid moves, which could explain the result."
    if not cell.is_finished and summary.get("planned_rows"):
        rows = f"{summary['rows']:,} of {summary['planned_rows']:,} rows"
        yield f"Only {rows} have been scored, so compare it with others by the paired differences alone."
    elif not cell.is_finished:
        yield f"Only {len(cell.games)} of {planned} games have finished."
    if failed := len(cell.errors):
        left_out = f" and {'is' if failed == 1 else 'are'} left out" * (not is_backtest)
        yield f"{counted(failed, 'episode' if is_backtest else 'game')} failed{left_out}. {cell.errors[0]}"
        if len(cell.games) + failed < planned and run["state"] in ("running", "stopped"):
            yield status_in_words(run)


def caveats(cell: Cell) -> list[str]:
    """A cell's warnings, why it is unfinished, and its fallback moves, however few."""
    found = list(cell["warnings"])
    if cell["status"]["state"] in ("running", "stopped"):  # The cause of a failure is among the warnings.
        found.append(status_in_words(cell["status"]))
    if fallbacks := cell["usage"]["fallbacks"]:
        found.append(f"It has {counted(fallbacks, 'fallback move')}.")
    return found


def part_status(is_finished: bool, error: str | None, run: Status) -> Status:
    """That of a cell or a game. If it neither finished nor failed by itself, it shares the run's fate."""
    if is_finished:
        return {"state": "finished", "cause": None}
    state = "failed" if error else "running" if run["state"] == "running" else "stopped"
    return {"state": state, "cause": error or run["cause"]}


def status_in_words(status: Status) -> str:
    """Why a run, a cell or a game is unfinished. For a finished one, nothing."""
    return f"{_STATES.get(status['state'], '')} {status['cause'] or ''}".strip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
