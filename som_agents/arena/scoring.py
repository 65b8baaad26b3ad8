"""Scores predictions against what the opponents did next."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from som_agents.games import Game
from som_agents.games.game import Metrics
from som_agents.games.spaces import Number, Space, is_number

# A trace rounds its chances, and one action with a chance of 0 would make the whole log loss infinite.
_LEAST_CHANCE = 0.001


def score_predictions(game: Game, predictions: Mapping[int, Mapping[str, Any]]) -> tuple[Metrics, dict[str, float]]:
    """The game's mean errors, and the error in each round. `predictions` are keyed by history length.

    Free text is not scored.
    """
    steps = []
    for start, predicted in predictions.items():
        actual = _next_actions(game, start, set(predicted))
        kinds = {player: game.action_kinds[event["kind"]] for player, event in actual.items()}
        if scored := [player for player in actual if kinds[player] != "text"]:
            guesses, actions = [predicted[p] for p in scored], [actual[p]["action"] for p in scored]
            numeric = all(kinds[player] == "number" for player in scored)
            steps.append((game.history[start]["round"], step_scores(game, guesses, actions, numeric)))
    names = dict.fromkeys(name for _, scores in steps for name in scores)
    metrics: Metrics = {name: fmean(scores[name] for _, scores in steps if name in scores) for name in names}
    return metrics, mean_errors(steps)


def step_scores(game: Game, guesses: Sequence[Any], actions: Sequence[Any], numeric: bool) -> dict[str, float]:
    """For numbers, the error in the game's summary of them (K-Level, Equations 5 and 6); else the share missed."""
    if not (numeric and all(map(is_number, guesses))):
        return {"prediction_error": fmean(guess != action for guess, action in zip(guesses, actions, strict=True))}
    error = abs(game.summarize(guesses) - (actual := game.summarize(actions)))
    return {"prediction_error": error} | ({"prediction_deviation": error / abs(actual)} if actual else {})


def action_scores(predicted: Any, actual: Any, legal: Space, forecast: Mapping[str, Any]) -> dict[str, float]:
    """The `error` of one prediction, and the quality of its distribution if a trace's `forecast` gives one."""
    if isinstance(legal, Number):
        scores = {"error": abs(predicted - actual)}
        if is_number(forecast.get("low")) and is_number(forecast.get("high")):
            low, high = forecast["low"], forecast["high"]
            scores |= {"coverage": float(low <= actual <= high), "interval_width": high - low}
        return scores
    scores = {"error": float(predicted != actual)}
    if isinstance(predicted, Mapping) and isinstance(actual, Mapping):
        fields = (name for name, value in actual.items() if is_number(value) and is_number(predicted.get(name)))
        scores |= {f"{name}_error": abs(predicted[name] - actual[name]) for name in fields}
    if (chances := forecast.get("chances")) and (options := legal.actions()):
        # A trace lists the likeliest options, and the others share what is left.
        rest = (1 - sum(chance for _, chance in chances)) / max(1, len(options) - len(chances))
        chance = next((chance for option, chance in chances if option == actual), rest)
        scores["log_loss"] = abs(math.log(max(chance, _LEAST_CHANCE)))
    return scores


def mean_errors(scores: Iterable[tuple[int, Mapping[str, float]]]) -> dict[str, float]:
    """The prediction error in each round."""
    errors = defaultdict(list)
    for number, found in scores:
        if "prediction_error" in found:
            errors[str(number)].append(found["prediction_error"])
    return {number: fmean(group) for number, group in errors.items()}


def _next_actions(game: Game, start: int, opponents: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for index in range(start, len(game.history)):
        event = game.history[index]
        if event["player"] in opponents:
            found.setdefault(event["player"], event)
        if len(found) == len(opponents):
            break
    return found
