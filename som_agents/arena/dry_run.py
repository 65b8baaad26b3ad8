"""Bounds what a run costs, by playing some of it with stand-ins for the models.

No method is known here. Each player is charged the calls of its dearest decision, for as many decisions as its game
can hold.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from som_agents.arena.match import play_match
from som_agents.arena.pairings import check_pairings
from som_agents.arena.plan import Match, Plan
from som_agents.arena.recording import Recording
from som_agents.arena.roster import Roster
from som_agents.arena.stand_in import STYLES, StandIn, Style
from som_agents.catalog import PlayerSpec
from som_agents.core.seeds import derive_seed
from som_agents.games import Game
from som_agents.games.scripted import random_move
from som_agents.results.comparisons import comparable
from som_agents.results.records import Move
from som_agents.results.statistics import fewest_pairs
from som_agents.results.summary import counted, unit_of

# A player such as `mixed` decides by the seed how it will play a whole game, so one game does not show its worst.
_PLAYS, _PLAYS_IF_THEY_DIFFER = 6, 12
_RANDOM_GAMES, _RANDOM_MOVES = 300, 5000


@dataclass(eq=False)
class _Seen:
    """What one player has asked for in one game, so far."""

    moves: list[int] = field(default_factory=list)
    """For each play, the calls of its dearest decision."""
    review: int = 0
    totals: Counter[str] = field(default_factory=Counter)

    @property
    def is_settled(self) -> bool:
        return len(self.moves) >= (_PLAYS_IF_THEY_DIFFER if len(set(self.moves)) > 1 else _PLAYS)


async def estimate(plan: Plan, finished: set[str]) -> dict[str, Any]:
    """The most calls that the matches still to play make, with their tokens and dollars, and a prompt of each kind."""
    roster, matches, settings = Roster(plan, offline=True), plan.matches(), plan.settings()
    await check_pairings(matches, roster)
    rehearsal, chains = _Rehearsal(roster), defaultdict[str, list[Match]](list)
    totals: dict[str, Counter[str]] = {cell.id: Counter() for cell in plan.cells}
    for match in matches:
        chains[match.cell.id] += [match] * (match.chain == 1)
    for chain in chains.values():
        await rehearsal.play_cell(chain, are_alike=plan.experiment.memory == "fresh" and "backtest" not in settings)
    for match in (match for match in matches if match.id not in finished):
        totals[match.cell.id].update(rehearsal.bound(match), matches=1)
    pairs, warnings = len(list(comparable(settings["cells"]))), []
    if pairs and plan.units() < (fewest := fewest_pairs(pairs)):
        size, among = counted(plan.units(), unit_of(settings)), f" among {pairs:,} comparisons" * (pairs > 1)
        warnings = [f"With {size}, no difference between agents can be supported{among}. It takes {fewest} or more."]
    return {
        "dry_run": True,
        "cells": [plan.names(cell) | {"usage": _usage(totals[cell.id])} for cell in plan.cells],
        "usage": _usage(sum(totals.values(), Counter())),
        "warnings": warnings,
        "prompts": rehearsal.prompts,
    }


class _Rehearsal:
    def __init__(self, roster: Roster) -> None:
        self._roster, self._most_turns = roster, cache(_most_turns)
        self._seen: dict[object, _Seen] = defaultdict(_Seen)
        self.prompts: dict[str, str] = {}

    async def play_cell(self, chain: list[Match], *, are_alike: bool) -> None:
        """If its games `are_alike`, each play takes the next of them. Otherwise each takes the whole chain."""
        warmup, games = ([match for match in chain if match.is_warmup == flag] for flag in (True, False))
        memories: dict[tuple[Style, str | None], list[Any]] = {}
        for play in range(max(len(STYLES), len(games) * are_alike)):
            if all(play and seen.is_settled for seen in self._payers(games[0]).values()):
                return
            style = STYLES[play % len(STYLES)]
            for match in [*warmup * (play < len(STYLES)), *([games[play % len(games)]] if are_alike else games)]:
                memories[style, match.id] = await self._play(match, style, memories.get((style, match.after), []))

    def bound(self, match: Match) -> dict[str, Any]:
        """Tokens and dollars are those of so many calls of the usual size."""
        game, totals = match.cell.game, Counter[str]()
        for index, seen in self._payers(match).items():
            if isinstance(game, Recording):
                turns = sum(bool(step.previous) for step in game.episodes[match.number - 1].steps)
            else:
                turns = self._most_turns(game)[index]
            calls = turns * max(seen.moves) + seen.review
            totals.update({name: total * calls / seen.totals["calls"] for name, total in seen.totals.items()})
        return dict(totals)

    def _payers(self, match: Match) -> dict[int, _Seen]:
        """By seat. A player's record is shared by the cells that it sits in, but not by a backtest's episodes."""
        cell = match.cell
        place = match.id if isinstance(cell.game, Recording) else (cell.game_label, match.is_warmup)
        return {
            index: self._seen[place, seat.key, seat.model, index == 0]
            for index, seat in enumerate(cell.seats)
            if hasattr(self._roster.player(seat), "ainvoke")
            and (seat.model or not isinstance(seat.source, PlayerSpec) or seat.source.own_builder)
        }

    async def _play(self, match: Match, style: Style, memories: list[Any]) -> list[Any]:
        asked: dict[tuple[str, int, int], StandIn] = defaultdict(lambda: StandIn(self._roster, style))
        moves: list[Move] = []
        outcome = await play_match(self._roster, lambda *decision: asked[decision], match, memories, moves.extend)
        payers, dearest = self._payers(match), Counter[_Seen]()
        for (_, index, event), stand_in in asked.items():
            if seen := payers.get(index):
                seen.totals.update(stand_in.totals)
                if event < len(moves):
                    dearest[seen] = max(dearest[seen], stand_in.totals["calls"])
                else:
                    seen.review = max(seen.review, stand_in.totals["calls"])
                label = match.cell.seats[index].label
                self.prompts |= {f"{label}, step {kind}": prompt for kind, prompt in stand_in.prompts.items()}
        for seen in set(payers.values()):
            seen.moves.append(dearest[seen])
        return outcome.memories


def _most_turns(like: Game) -> list[int]:
    """For each seat, in any of some random games. One that ends before its last round is taken to go on as it began."""
    most, moves = [0] * like.seats, 0
    for seed in range(_RANDOM_GAMES):
        game = like.new(seed)
        while game.to_move():
            game.step({player: random_move(game.view(player), derive_seed(seed, player)) for player in game.to_move()})
        for index, player in enumerate(game.players):
            if rounds := [event["round"] for event in game.history if event["player"] == player]:
                share = min(1, rounds[-1] / (like.options.get("rounds") or 1))
                most[index] = max(most[index], math.ceil(len(rounds) / share - 1e-9))
        if (moves := moves + len(game.history)) > _RANDOM_MOVES:
            break
    return most


def _usage(totals: Counter[str]) -> dict[str, Any]:
    counts = {name: round(totals[name]) for name in ("matches", "calls", "input_tokens", "output_tokens")}
    return counts | {"cost": None if totals["unpriced"] else float(totals["cost"])}
