"""Plays one match of a plan, and gives its moves and its outcome as a run stores them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from som_agents.arena.journal import Answer, DecisionJournal
from som_agents.arena.plan import Match
from som_agents.arena.recording import Recording
from som_agents.arena.replay import replay_episode
from som_agents.arena.roster import Roster
from som_agents.arena.scoring import score_predictions
from som_agents.arena.seat import Choice, Seat
from som_agents.core.concurrency import together
from som_agents.core.seeds import derive_seed
from som_agents.games import Game
from som_agents.games.check import BrokenGame
from som_agents.llm.calls import Journal
from som_agents.results.records import Move, OnMoves, Outcome

JournalFor = Callable[[int, int], Journal]
"""The journal of a seat's decision, by seat and by the number of events before it."""

_MOST_STEPS = 100_000


async def play_journaled(roster: Roster, answer: Answer, match: Match, memories: list[Any], moved: OnMoves) -> Outcome:
    journal_for = partial(DecisionJournal, asyncio.get_running_loop(), answer, match.id)
    return await play_match(roster, journal_for, match, memories, moved)


async def play_match(
    roster: Roster, journal_for: JournalFor, match: Match, memories: list[Any], on_moves: OnMoves
) -> Outcome:
    seats = [
        Seat(
            contender.label,
            roster.player(contender),
            derive_seed(match.seed, index),
            memories[index] if memories else {},
            partial(journal_for, index),
            roster.probe(contender) if index == 0 and not match.is_warmup else None,
            match.evaluating,
        )
        for index, contender in enumerate(match.cell.seats)
    ]
    if isinstance(match.cell.game, Recording):
        return await replay_episode(match, match.cell.game, seats[0], on_moves)
    game = match.cell.game.new(match.seed, f"warm-up {match.number}" if match.is_warmup else match.number)
    return await _play_game(match.id, game, dict(zip(game.players, seats, strict=True)), on_moves)


async def _play_game(match: str, game: Game, seats: dict[str, Seat], on_moves: OnMoves) -> Outcome:
    places = {player: index for index, player in enumerate(seats)}
    predictions: dict[str, dict[int, dict[str, Any]]] = {player: {} for player in seats}
    secrets = {player: game.private(player).get("notes") for player in seats if game.secrets}
    for _ in range(_MOST_STEPS):
        if not (choices := await _choose(game, seats)):
            break
        before, moves = len(game.history), []
        for event in game.step({player: choice.action for player, choice in choices.items()}):
            action, decision, fallback = choices[player := event["player"]]
            if decision and decision.get("predictions"):
                predictions[player][before] = decision["predictions"]
                if places[player]:  # The stored moves do not tell whether it had seen those just before its own.
                    decision = {**decision, "decided_at": before}
            if action != event["action"]:  # The game's noise made it another.
                decision = {**(decision or {}), "intended": action}
            made = {"seat": places[player], "agent": seats[player].label, "fallback": fallback, "decision": decision}
            moves.append(Move.of(match, event, **made))
        on_moves(moves)
    else:
        raise BrokenGame(game.name, "endless", f"it was still going after {_MOST_STEPS:,} steps")
    reviews = await together(seat.review(game.view(player), len(game.history)) for player, seat in seats.items())
    scores = [score_predictions(game, predictions[player]) for player in seats]
    results: list[dict[str, Any]] = [
        {
            "player": player,
            "role": game.role_of(player),
            "private": secrets.get(player),
            "metrics": game.metrics(player) | errors | (review or {}).get("trace", {}).get("metrics", {}),
        }
        for player, (errors, _), review in zip(seats, scores, reviews, strict=True)
    ]
    return Outcome(results[0]["metrics"], scores[0][1], reviews, [seat.memory for seat in seats.values()], results)


async def _choose(game: Game, seats: dict[str, Seat]) -> dict[str, Choice]:
    """Ask all who are to move, at the same time."""
    movers, event = game.to_move(), len(game.history)
    thinkers = [player for player in movers if seats[player].is_graph]
    # A script never waits, so it needs no task, which would cost more than its move.
    choices = {
        player: await seats[player].choose(game.view(player), event) for player in movers if player not in thinkers
    }
    thoughts = await together(seats[player].choose(game.view(player), event) for player in thinkers)
    choices.update(zip(thinkers, thoughts, strict=True))
    return {player: choices[player] for player in movers}
