"""Plays one match of a plan, and gives its moves and its outcome as a run stores them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from som_agents.arena.plan import Match
from som_agents.arena.recording import Recording
from som_agents.arena.replay import replay_episode
from som_agents.arena.roster import Roster
from som_agents.arena.scoring import score_predictions
from som_agents.arena.seat import Seat, play_turn, review_game
from som_agents.core.seeds import derive_seed
from som_agents.games.check import BrokenGame
from som_agents.llm.calls import Journal
from som_agents.results.records import Move, Outcome

JournalFor = Callable[[int, int], Journal]
"""The journal of a seat's decision, by seat and by the number of events before it."""

_MOST_STEPS = 100_000


def take_seat(match: Match, index: int, roster: Roster, journal_for: JournalFor, memories: list[Any] | None) -> Seat:
    contender = match.cell.seats[index]
    return Seat(
        contender.label,
        roster.player(contender),
        derive_seed(match.seed, index),
        memories[index] if memories else {},
        partial(journal_for, index),
        roster.probe(contender) if index == 0 and not match.is_warmup else None,
        match.evaluating,
    )


async def play_match(
    match: Match,
    roster: Roster,
    journal_for: JournalFor,
    memories: list[Any] | None,
    on_moves: Callable[[list[Move]], None],
) -> Outcome:
    if isinstance(match.cell.game, Recording):
        return await replay_episode(
            match, match.cell.game, take_seat(match, 0, roster, journal_for, memories), on_moves
        )
    game = match.cell.game.new(match.seed, match.episode)
    places = {player: index for index, player in enumerate(game.players)}
    seats = {player: take_seat(match, index, roster, journal_for, memories) for player, index in places.items()}
    predictions: dict[str, dict[int, dict[str, Any]]] = {player: {} for player in places}
    secrets = {player: game.private(player).get("notes") for player in places if game.secrets}
    steps = 0
    while game.to_move():
        if (steps := steps + 1) > _MOST_STEPS:
            raise BrokenGame(game.name, "endless", f"it was still going after {_MOST_STEPS:,} steps")
        before, moves = len(game.history), []
        for event, choice in await play_turn(game, seats):
            player, decision = event["player"], choice.decision
            if decision and decision.get("predictions"):
                predictions[player][before] = decision["predictions"]
                if places[player]:  # The stored moves do not tell whether it had seen those just before its own.
                    decision = {**decision, "decided_at": before}
            if choice.action != event["action"]:  # The game's noise made it another.
                decision = {**(decision or {}), "intended": choice.action}
            moves.append(Move.of(match.id, event, places[player], seats[player].label, choice.fallback, decision))
        on_moves(moves)
    reviews = await review_game(game, seats)
    scores = [score_predictions(game, predictions[player]) for player in places]
    results: list[dict[str, Any]] = [
        {
            "player": player,
            "role": game.role_of(player),
            "private": secrets.get(player),
            "metrics": game.metrics(player) | errors | (review or {}).get("trace", {}).get("metrics", {}),
        }
        for player, (errors, _), review in zip(places, scores, reviews, strict=True)
    ]
    return Outcome(results[0]["metrics"], scores[0][1], reviews, [seat.memory for seat in seats.values()], results)
