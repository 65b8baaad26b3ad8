"""Plays one episode of a backtest: the agent predicts each scored step, and only then sees it."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from som_agents.arena.plan import Match
from som_agents.arena.recording import Recording, Step
from som_agents.arena.scoring import finer_scores, mean_scores, step_scores
from som_agents.arena.seat import Choice, Seat
from som_agents.games import Game, View
from som_agents.games.spaces import Number, is_number
from som_agents.results.records import Move, OnMoves, Outcome

CONTROL = "same as last time"
"""Both the name and the player of the control."""


async def replay_episode(match: Match, recording: Recording, seat: Seat, on_moves: OnMoves) -> Outcome:
    """Its moves are the agent's predictions in seat 0, each followed by the actions that it predicted."""
    episode, events = recording.episodes[match.number - 1], count()
    places, scores, review = dict[str, int](), list[dict[str, Any]](), None

    def spelled(value: Any) -> Any:
        return recording.spellings.get(value, value) if isinstance(value, str) else value

    for view, step in recording.views(episode):
        if step is None:
            review = await seat.review(view, next(events)) if recording.carries_memory else None
        elif step.previous:
            number, control = next(events), Choice(None, {"predictions": step.previous})
            _, decision, fallback = control if seat.player is CONTROL else await seat.predict(view, number)
            place = {"episode": spelled(episode.name), "round": view.round, "period": step.period, "unit": step.unit}
            scores += (found := [place | score for score in _scores(recording.game, view, step, decision or {})])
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


def _scores(game: Game | None, view: View, step: Step, decision: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each action. A game's own error, of its summary of the opponents, is one more for the whole step."""
    given, forecasts = decision.get("predictions") or {}, decision.get("trace", {}).get("forecasts") or {}
    rows, numeric = [], True
    for player in step.previous:
        # The view has the observations of a player's first action, so a further one in this round is not scored.
        event, legal = next(e for e in step.events if e["player"] == player), view.players[player]["legal"]
        assert legal is not None
        numeric &= isinstance(legal, Number)
        # Every agent is scored on the same rows, so one that has no prediction gets the control's.
        is_usable = is_number(given.get(player)) if isinstance(legal, Number) else given.get(player) is not None
        predicted, forecast = (given[player], forecasts.get(player) or {}) if is_usable else (step.previous[player], {})
        error = abs(predicted - event["action"]) if isinstance(legal, Number) else float(predicted != event["action"])
        metrics = {"action_error" if game else "prediction_error": error}
        metrics.update(finer_scores(predicted, event["action"], legal, forecast))
        rows.append({"player": player, "actual": event["action"], "predicted": predicted, "fallback": not is_usable})
        yield rows[-1] | {end: forecast[end] for end in ("low", "high") if end in forecast} | {"metrics": metrics}
    if game:
        metrics = step_scores(game, [row["predicted"] for row in rows], [row["actual"] for row in rows], numeric)
        yield {"fallback": any(row["fallback"] for row in rows), "metrics": metrics}
