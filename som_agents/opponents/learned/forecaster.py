"""A model learned from a log, as a `Forecaster`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.games.spaces import Choice, Number, is_number
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.learned.forecasting import estimates
from som_agents.opponents.learned.format import Row, name_key, variable_kinds
from som_agents.opponents.learned.history import WINDOW, Moves, label_key
from som_agents.opponents.learned.learned import learned_in

_RELIED_ON, _CHOICES_READ, _MOST_OPTIONS, _UNSEEN_OPTION = 0.05, 200, 1000, 0.01
_NOTE = "learned from a log"


class LearnedForecaster(Forecaster):
    """Forecasts with the model from `learn` in the agent's memory. Columns are matched to variables by name.

    It has no opinion where the model predicts another kind of action, or where the view has none of the
    observations on which the model relies.
    """

    name = "learned"
    prior = 50.0

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        learned, legal = learned_in(state.memory), view.players[opponent]["legal"]
        if learned is None or "equation" not in learned or not isinstance(legal, Choice | Number):
            return None
        layout, round_name = learned["equation"]["layout"], learned["columns"]["round"] or "round"
        observations, effects = variable_kinds(layout).keys() - {round_name}, learned["report"].get("effects", {})
        is_missing = observations.isdisjoint(map(name_key, view.players[opponent]["variables"]))
        if is_missing and any(effects.get(name, 0) > _RELIED_ON for name in observations):
            return None
        moves = Moves.of(_rows(view, opponent, round_name, is_choice=bool(layout["options"])), layout)
        found = estimates(learned["equation"], moves, np.array([len(moves) - 1]), np.arange(1, 100) / 100)
        if layout["options"]:
            return _over_options(dict(zip(map(label_key, layout["options"]), found.value[0], strict=True)), legal)
        return _over_numbers(found.quantiles[0].tolist(), legal)


def _rows(view: View, opponent: str, round_name: str, *, is_choice: bool) -> list[Row]:
    """The view's latest actions of the kind that the model predicts, and then the one to forecast."""
    events = view.history[-(_CHOICES_READ if is_choice else WINDOW + 1) * len(view.players) :]
    events = [event for event in events if is_choice or is_number(event["action"])]
    legal = view.players[opponent]["legal"]
    events = [event for event in events if legal and event["kind"] == legal.name] or events

    def row(player: str, round: int, action: Any, variables: Mapping[str, Any]) -> Row:
        return Row(episode="", round=round, player=player, action=action, variables={round_name: round, **variables})

    next_round = max([view.round, *(event["round"] + 1 for event in events if event["player"] == opponent)])
    rows = [row(event["player"], event["round"], event["action"], event["variables"]) for event in events]
    return [*rows, row(opponent, next_round, None, view.players[opponent]["variables"])]


def _over_options(chances: Mapping[str, float], legal: Choice | Number) -> Forecast | None:
    actions = legal.actions()
    if actions is None or len(actions) > _MOST_OPTIONS or chances.keys().isdisjoint(map(label_key, actions)):
        return None
    weights = [chances.get(label_key(action), _UNSEEN_OPTION / len(actions)) + 1e-9 for action in actions]
    return Forecast(list(actions), weights, note=_NOTE)


def _over_numbers(values: list[float], legal: Choice | Number) -> Forecast | None:
    """Each value counts for the legal action that is nearest to it."""
    if not np.isfinite(values).all() or (isinstance(legal, Choice) and not all(map(is_number, legal.actions()))):
        return None
    if isinstance(legal, Number):
        counts = Counter(legal.clamp(round(value) if legal["whole"] else value) for value in values)
    else:
        options = legal.actions()
        counts = Counter(options[place] for place in np.abs(np.subtract.outer(values, options)).argmin(axis=1))
    return Forecast(list(counts), list(counts.values()), note=_NOTE)
