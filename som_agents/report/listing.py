"""The games that a report lists, and the order in which they get its limited room."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from som_agents.results import Results
from som_agents.results.metrics import lower_is_better
from som_agents.results.store import Store

Game = dict[str, Any]
"""An entry of `Results.matches()`, with its `label`, and whether it `has_fault`."""


@dataclass(frozen=True)
class CellGames:
    games: list[Game]
    worst: dict[str, Game]
    """By metric, where the games differ in it."""

    @property
    def faulty(self) -> list[Game]:
        return [game for game in self.games if game["has_fault"]]


def games_by_cell(results: Results, store: Store) -> dict[str, CellGames]:
    is_backtest, groups = "backtest" in results.settings, defaultdict(list)
    first_scores = "SELECT id, json_extract(scores, '$[0].episode') FROM matches"
    episodes = {row[0]: row[1] for row in store.rows(first_scores)} if is_backtest else {}
    for game in results.matches():
        chain = f"Chain {game['chain']}, " * (results.settings["chains"] > 1)
        label = f"{chain}{'Episode' if is_backtest else 'Warm-up' if game['warmup'] else 'Game'} {game['number']}"
        forfeits = [seat["player"] for seat in game["seats"] if seat["metrics"].get("forfeits")]
        has_fault = bool(game["fallbacks"] or forfeits or game["status"]["state"] != "finished")
        more = {"label": label, "episode": episodes.get(game["id"]), "forfeits": forfeits, "has_fault": has_fault}
        groups[game["cell"]].append(game | more)
    return {cell["id"]: CellGames(own := groups[cell["id"]], _worst(own, cell["metrics"])) for cell in results.cells}


def _worst(games: list[Game], metrics: Collection[str]) -> dict[str, Game]:
    worst = {}
    for name in metrics:
        scored = [game for game in games if not game["warmup"] and game["metrics"].get(name) is not None]
        if len(values := {game["metrics"][name] for game in scored}) > 1:
            value = max(values) if lower_is_better(name) else min(values)
            worst[name] = next(game for game in scored if game["metrics"][name] == value)
    return worst


def by_priority(cells: Collection[CellGames], whole: Collection[str]) -> list[Game]:
    """Those asked for; each cell's first game, worst games and first fault; the other faults; and then the rest.

    Within each of these the cells take turns, so that each keeps some.
    """
    ranked = []
    for cell in cells:
        games, turns = sorted(cell.games, key=lambda game: game["warmup"]), Counter[int]()
        leading = {game["id"] for game in (*games[:1], *cell.worst.values(), *cell.faulty[:1])}
        for game in games:
            tier = 0 if game["id"] in whole else 1 if game["id"] in leading else 2 if game["has_fault"] else 3
            turns[tier] += 1
            ranked.append(((tier, turns[tier]), game))
    return [game for _, game in sorted(ranked, key=lambda entry: entry[0])]
