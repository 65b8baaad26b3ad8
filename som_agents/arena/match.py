"""Plays one match of a plan, a game or a backtest's episode, and gives its moves and outcome as a run stores them."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from som_agents.arena.plan import Match
from som_agents.arena.recording import CONTROL, Recording
from som_agents.arena.roster import Roster
from som_agents.arena.scoring import Score, game_scores, mean_scores, step_scores
from som_agents.arena.seat import Choice, Seat
from som_agents.core.concurrency import together
from som_agents.core.seeds import derive_seed
from som_agents.games import Game
from som_agents.games.check import BrokenGame
from som_agents.llm.calls import Journal
from som_agents.results.records import Move, OnMoves, Outcome

JournalFor = Callable[[str, int, int], Journal]
"""The journal of a decision, by its match, its seat and the number of events before it."""

_MOST_STEPS = 100_000


async def play_match(roster: Roster, journal: JournalFor, match: Match, memories: list[Any], moved: OnMoves) -> Outcome:
    seats = [
        Seat(
            contender.label,
            roster.player(contender),
            derive_seed(match.seed, index),
            memories[index] if memories else {},
            partial(journal, match.id, index),
            roster.probe(contender) if index == 0 and not match.is_warmup else None,
            match.evaluating,
        )
        for index, contender in enumerate(match.cell.seats)
    ]
    if isinstance(match.cell.game, Recording):
        return await _replay_episode(match, match.cell.game, seats[0], moved)
    game = match.cell.game.new(match.seed, f"warm-up {match.number}" if match.is_warmup else match.number)
    return await _play_game(match.id, game, dict(zip(game.players, seats, strict=True)), moved)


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
    scores = [mean_scores(game_scores(game, predictions[player])) for player in seats]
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


async def _replay_episode(match: Match, recording: Recording, seat: Seat, on_moves: OnMoves) -> Outcome:
    """The agent predicts each scored step, and only then sees it. Its predictions are the moves of seat 0."""
    episode, events = recording.episodes[match.number - 1], count()
    places, scores, review = dict[str, int](), list[Score](), None

    def spelled(value: Any) -> Any:
        return recording.spellings.get(value, value) if isinstance(value, str) else value

    for view, step in recording.views(episode):
        if step is None:
            review = await seat.review(view, next(events)) if recording.carries_memory else None
        elif step.previous:
            number, control = next(events), Choice(None, {"predictions": step.previous})
            _, decision, fallback = control if seat.player is CONTROL else await seat.predict(view, number)
            place = {"episode": spelled(episode.name), "round": view.round, "period": step.period, "unit": step.unit}
            scores += (found := [place | each for each in step_scores(recording.game, view, step, decision or {})])
            predicted = {score["player"]: score["predicted"] for score in found if "player" in score}
            if missing := [score["player"] for score in found if "player" in score and score["fallback"]]:
                fallback = fallback or f"It gave no prediction of {', '.join(missing)}."
            own = {"id": number, "round": view.round, "player": view.seat, "kind": "prediction", "variables": {}}
            made = {"agent": seat.label, "fallback": fallback, "decision": {**(decision or {}), "scores": found}}
            moves = [Move.of(match.id, own | {"action": predicted}, seat=0, **made)]
            for event in step.events:
                known = {spelled(name): spelled(value) for name, value in event["variables"].items()}
                shown = {**event, "id": next(events), "kind": spelled(event["kind"]), "variables": known}
                index = places.setdefault(event["player"], len(places) + 1)
                moves.append(Move.of(match.id, shown, seat=index, agent=event["player"], fallback=None, decision=None))
            on_moves(moves)
    metrics, by_round = mean_scores(scores)
    return Outcome({"prediction_error": None} | metrics, by_round, [review], [seat.memory], scores=scores)
