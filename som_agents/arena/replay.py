"""Plays one episode of a backtest: the agent predicts each scored step, and only then sees it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from statistics import fmean
from typing import Any

from som_agents.arena.plan import Match
from som_agents.arena.recording import Recording, Step
from som_agents.arena.scoring import action_scores, mean_errors, step_scores
from som_agents.arena.seat import Choice, Seat
from som_agents.games import View
from som_agents.games.spaces import Number, Space, is_number
from som_agents.results.records import Move, Outcome

CONTROL = "same as last time"
"""Both the name and the player of the control."""


async def replay_episode(
    match: Match, recording: Recording, seat: Seat, on_moves: Callable[[list[Move]], None]
) -> Outcome:
    """Its moves are the agent's predictions in seat 0, each followed by the actions that it predicted."""
    episode, events = recording.episodes[match.number - 1], count()
    places: dict[str, int] = {}
    scores: list[dict[str, Any]] = []
    review = None

    def spelled(value: Any) -> Any:
        return recording.spellings.get(value, value) if isinstance(value, str) else value

    for view, step in recording.views(episode):
        if step is None:
            review = await seat.review(view, next(events)) if recording.carries_memory else None
        elif step.previous:
            choice = await _predict(seat, view, step, number := next(events))
            place = {"episode": spelled(episode.name), "round": view.round, "period": step.period, "unit": step.unit}
            scores += (found := [place | score for score in _scores(recording, view, step, choice)])
            predicted = {score["player"]: score["predicted"] for score in found if "player" in score}
            if missing := [score["player"] for score in found if "player" in score and score["fallback"]]:
                choice.fallback = choice.fallback or f"It gave no prediction of {', '.join(missing)}."
            own = {"id": number, "round": view.round, "player": view.seat, "kind": "prediction", "variables": {}}
            decision = {**(choice.decision or {}), "scores": found}
            moves = [Move.of(match.id, own | {"action": predicted}, 0, seat.label, choice.fallback, decision)]
            for event in step.events:
                known = {spelled(name): spelled(value) for name, value in event["variables"].items()}
                shown = {**event, "id": next(events), "kind": spelled(event["kind"]), "variables": known}
                index = places.setdefault(event["player"], len(places) + 1)
                moves.append(Move.of(match.id, shown, index, event["player"], None, None))
            on_moves(moves)
    values: dict[str, list[float]] = defaultdict(list, prediction_error=[])
    for score in scores:
        for name, value in score["metrics"].items():
            values[name].append(value)
    metrics = {name: fmean(group) if group else None for name, group in values.items()}
    by_round = mean_errors((score["round"], score["metrics"]) for score in scores)
    return Outcome(metrics, by_round, [review], [seat.memory], scores=scores)


async def _predict(seat: Seat, view: View, step: Step, event: int) -> Choice:
    if seat.player is CONTROL:
        return Choice(None, {"predictions": step.previous})
    return await seat.predict(view, event)


def _scores(recording: Recording, view: View, step: Step, choice: Choice) -> Iterator[dict[str, Any]]:
    """One for each action. A game's own error, of its summary of the opponents, is one more for the whole step."""
    decision = choice.decision or {}
    given, forecasts = decision.get("predictions") or {}, decision.get("trace", {}).get("forecasts") or {}
    rows = []
    for event in (event for event in step.events if event["player"] in step.previous):
        player, legal = event["player"], view.players[event["player"]]["legal"]
        assert legal is not None
        # Every agent is scored on the same rows, so one that has no prediction gets the control's.
        is_missing = not _is_usable(given.get(player), legal)
        predicted = step.previous[player] if is_missing else given[player]
        forecast = {} if is_missing else forecasts.get(player) or {}
        metrics = action_scores(predicted, event["action"], legal, forecast)
        row = {"player": player, "actual": event["action"], "predicted": predicted, "fallback": is_missing}
        rows.append((row | {end: forecast[end] for end in ("low", "high") if end in forecast}, metrics, legal))
    for row, metrics, _ in rows:
        name = "action_error" if recording.game else "prediction_error"
        yield row | {"metrics": {name: metrics.pop("error"), **metrics}}
    if recording.game:
        guesses, actions = ([row[key] for row, _, _ in rows] for key in ("predicted", "actual"))
        metrics = step_scores(recording.game, guesses, actions, all(isinstance(legal, Number) for *_, legal in rows))
        yield {"fallback": any(row["fallback"] for row, _, _ in rows), "metrics": metrics}


def _is_usable(prediction: Any, legal: Space) -> bool:
    return is_number(prediction) if isinstance(legal, Number) else prediction is not None
