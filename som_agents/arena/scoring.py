"""Scores predictions against what the opponents did next."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from som_agents.arena.recording import Step
from som_agents.games import Game, View
from som_agents.games.spaces import Number, Space, is_number

Score = dict[str, Any]
"""Its `metrics`, and what they are about."""

# A trace rounds its chances, and one action with a chance of 0 would make the whole log loss infinite.
_LEAST_CHANCE = 0.001


def game_scores(game: Game, made: Mapping[int, Mapping[str, Any]]) -> Iterator[Score]:
    """Predictions are keyed by the number of events before them. Free text is not scored."""
    for start, predicted in made.items():
        actual: dict[str, Any] = {}
        for event in (game.history[index] for index in range(start, len(game.history))):
            if event["player"] in predicted:
                actual.setdefault(event["player"], event)
            if len(actual) == len(predicted):
                break
        kinds = {player: game.action_kinds[event["kind"]] for player, event in actual.items()}
        if scored := [player for player in actual if kinds[player] != "text"]:
            guesses, actions = [predicted[p] for p in scored], [actual[p]["action"] for p in scored]
            metrics = _summary_errors(game, guesses, actions, all(kinds[player] == "number" for player in scored))
            yield {"round": game.history[start]["round"], "metrics": metrics}


def step_scores(game: Game | None, view: View, step: Step, decision: Mapping[str, Any]) -> Iterator[Score]:
    """In a backtest, one for each action. A game's own error, of its summary of the opponents, is one more."""
    given, forecasts = decision.get("predictions") or {}, decision.get("trace", {}).get("forecasts") or {}
    rows, numeric = [], True
    for player in step.previous:
        # The view has the observations of a player's first action, so a further one in this round is not scored.
        actual, legal = next(e["action"] for e in step.events if e["player"] == player), view.players[player]["legal"]
        assert legal is not None
        numeric &= isinstance(legal, Number)
        # Every agent is scored on the same rows, so one that has no prediction gets the control's.
        is_usable = is_number(given.get(player)) if isinstance(legal, Number) else given.get(player) is not None
        predicted, forecast = (given[player], forecasts.get(player) or {}) if is_usable else (step.previous[player], {})
        error = abs(predicted - actual) if isinstance(legal, Number) else float(predicted != actual)
        metrics = {"action_error" if game else "prediction_error": error, **_finer(predicted, actual, legal, forecast)}
        rows.append({"player": player, "actual": actual, "predicted": predicted, "fallback": not is_usable})
        yield rows[-1] | {end: forecast[end] for end in ("low", "high") if end in forecast} | {"metrics": metrics}
    if game:
        metrics = _summary_errors(game, [row["predicted"] for row in rows], [row["actual"] for row in rows], numeric)
        yield {"fallback": any(row["fallback"] for row in rows), "metrics": metrics}


def _finer(predicted: Any, actual: Any, legal: Space, forecast: Mapping[str, Any]) -> dict[str, float]:
    """The errors in a record's fields, and the quality of the distribution if a trace's `forecast` gives one."""
    scores = {}
    if isinstance(legal, Number) and is_number(forecast.get("low")) and is_number(forecast.get("high")):
        low, high = forecast["low"], forecast["high"]
        return {"coverage": float(low <= actual <= high), "interval_width": high - low}
    if isinstance(predicted, Mapping) and isinstance(actual, Mapping):
        fields = (name for name, value in actual.items() if is_number(value) and is_number(predicted.get(name)))
        scores = {f"{name}_error": abs(predicted[name] - actual[name]) for name in fields}
    if not isinstance(legal, Number) and (chances := forecast.get("chances")) and (options := legal.actions()):
        # A trace lists the likeliest options, and the others share what is left.
        rest = (1 - sum(chance for _, chance in chances)) / max(1, len(options) - len(chances))
        chance = next((chance for option, chance in chances if option == actual), rest)
        scores["log_loss"] = abs(math.log(max(chance, _LEAST_CHANCE)))
    return scores


def _summary_errors(game: Game, guesses: Sequence[Any], actions: Sequence[Any], numeric: bool) -> dict[str, float]:
    """For numbers, the error in the game's summary of them (K-Level, Equations 5 and 6); else the share missed."""
    if not (numeric and all(map(is_number, guesses))):
        return {"prediction_error": fmean(guess != action for guess, action in zip(guesses, actions, strict=True))}
    error = abs(game.summarize(guesses) - (actual := game.summarize(actions)))
    return {"prediction_error": error} | ({"prediction_deviation": error / abs(actual)} if actual else {})


def mean_scores(scores: Iterable[Score]) -> tuple[dict[str, Any], dict[str, float]]:
    """The mean of each of their `metrics`, and that of the prediction error in each `round`."""
    values, errors = defaultdict(list), defaultdict(list)
    for score in scores:
        for name, value in score["metrics"].items():
            values[name].append(value)
            if name == "prediction_error":
                errors[str(score["round"])].append(value)
    return {name: fmean(group) for name, group in values.items()}, {n: fmean(group) for n, group in errors.items()}
