"""The games that a report lists, and the order in which they get its limited room."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from som_agents.results import Results
from som_agents.results.metrics import better

Game = dict[str, Any]
"""An entry of `Results.matches()`, with its `label`, and whether it `has_fault`."""


@dataclass(frozen=True)
class CellGames:
    games: list[Game]
    extremes: dict[str, dict[str, Game]]
    """For each metric in which the games differ: the "worst", or if that is not known the "lowest" and "highest"."""

    @property
    def faulty(self) -> list[Game]:
        return [game for game in self.games if game["has_fault"]]


def games_by_cell(results: Results) -> dict[str, CellGames]:
    is_backtest, groups = "backtest" in results.settings, defaultdict(list)
    episodes = {
        game["id"]: game["scores"][0]["episode"] for cell in results.data for game in cell.games if game["scores"]
    }
    for game in results.matches():
        chain = f"Chain {game['chain']}, " * (results.settings["chains"] > 1)
        label = f"{chain}{'Episode' if is_backtest else 'Warm-up' if game['warmup'] else 'Game'} {game['number']}"
        forfeits = [seat["player"] for seat in game["seats"] if seat["metrics"].get("forfeits")]
        has_fault = bool(game["fallbacks"] or forfeits or game["status"]["state"] != "finished")
        more = {"label": label, "episode": episodes.get(game["id"]), "forfeits": forfeits, "has_fault": has_fault}
        groups[game["cell"]].append(game | more)
    return {cell["id"]: CellGames(own := groups[cell["id"]], _extremes(own, cell["metrics"])) for cell in results.cells}


def _extremes(games: list[Game], metrics: Collection[str]) -> dict[str, dict[str, Game]]:
    extremes = {}
    for name in metrics:
        scored = [game for game in games if not game["warmup"] and game["metrics"].get(name) is not None]
        if len(values := {game["metrics"][name] for game in scored}) > 1:
            low, high = (next(g for g in scored if g["metrics"][name] == end) for end in (min(values), max(values)))
            ends = {"lower": {"worst": high}, "higher": {"worst": low}, None: {"lowest": low, "highest": high}}
            extremes[name] = ends[better(name)]
    return extremes


def by_priority(cells: Collection[CellGames], whole: Collection[str]) -> list[Game]:
    """Those asked for; each cell's first game, worst games and first fault; the other faults; and then the rest.

    Within each of these the cells take turns, so that each keeps some.
    """
    ranked = []
    for cell in cells:
        games, turns = sorted(cell.games, key=lambda game: game["warmup"]), Counter[int]()
        extremes = (game for ends in cell.extremes.values() for game in ends.values())
        leading = {game["id"] for game in (*games[:1], *extremes, *cell.faulty[:1])}
        for game in games:
            tier = 0 if game["id"] in whole else 1 if game["id"] in leading else 2 if game["has_fault"] else 3
            turns[tier] += 1
            ranked.append(((tier, turns[tier]), game))
    return [game for _, game in sorted(ranked, key=lambda entry: entry[0])]
