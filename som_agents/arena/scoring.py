"""Scores an agent's predictions against what its rivals did next."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from som_agents.games import Game
from som_agents.games.game import Metrics
from som_agents.games.spaces import is_number


def score_predictions(game: Game, predictions: Mapping[int, Mapping[str, Any]]) -> tuple[Metrics, dict[str, float]]:
    """The game's mean errors, and the error in each round. `predictions` are keyed by history length.

    For numbers, the error is that of the game's summary of the rivals (K-Level, Equations 5 and 6).
    For choices it is the share missed. Free text is not scored.
    """
    errors: dict[str, list[float]] = defaultdict(list)
    deviations = []
    for start, predicted in predictions.items():
        actual = _next_actions(game, start, set(predicted))
        scored = [rival for rival in actual if game.action_kinds[actual[rival]["kind"]] != "text"]
        if not scored:
            continue
        guesses, actions = [predicted[r] for r in scored], [actual[r]["action"] for r in scored]
        numeric = all(game.action_kinds[actual[rival]["kind"]] == "number" for rival in scored)
        if numeric and all(map(is_number, guesses)):
            error = abs(game.summarize(guesses) - game.summarize(actions))
            if game.summarize(actions):
                deviations.append(error / abs(game.summarize(actions)))
        else:
            error = fmean(guess != action for guess, action in zip(guesses, actions, strict=True))
        errors[str(game.history[start]["round"])].append(error)
    if not errors:
        return {}, {}
    metrics: Metrics = {"prediction_error": fmean(error for group in errors.values() for error in group)}
    if deviations:
        metrics["prediction_deviation"] = fmean(deviations)
    return metrics, {number: fmean(group) for number, group in errors.items()}


def _next_actions(game: Game, start: int, rivals: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for index in range(start, len(game.history)):
        event = game.history[index]
        if event["player"] in rivals:
            found.setdefault(event["player"], event)
        if len(found) == len(rivals):
            break
    return found
