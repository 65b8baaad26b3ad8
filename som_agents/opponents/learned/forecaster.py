"""A model learned from a log, as a `Forecaster`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.spaces import Choice, Number, is_number
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.learned import forecasting
from som_agents.opponents.learned.features import variable_kinds
from som_agents.opponents.learned.format import Row, name_key
from som_agents.opponents.learned.history import WINDOW, Floats, label_key
from som_agents.opponents.learned.learned import Learned, learned_in
from som_agents.opponents.learned.weighing import PERCENTILES

_RELIED_ON, _CHOICES_READ = 0.05, 200
_UNSEEN_OPTION = 0.01
_NOTE = "learned from a log"


class HasMemory(Protocol):
    def to_memory(self) -> dict[str, Any]: ...


class LearnedForecaster(Forecaster):
    """Forecasts with a model from `learn`. The log's columns are matched to the opponent's variables by name.

    It has no opinion where the model predicts another kind of action, or where the view has none of the
    observations on which the model relies.

    Args:
        model: What `learn` returned, or its data. By default it is the one in the agent's memory, if there is one.

    Example:
        >>> from som_agents import learn
        >>> log = [{"who": "Ann", "cost": cost, "bid": 2 * cost} for cost in (5, 9, 4, 7, 3, 8, 6, 2, 9, 5)]
        >>> forecaster = LearnedForecaster(learn(log, actor="who", action="bid"))
        >>> ann = {"variables": {"cost": 6}, "legal": Number(0, 50)}
        >>> forecaster.forecast(View(rules="", seat="Ann", players={"Ann": ann}), "Ann", State()).quantile(0.5)
        12
    """

    name = "learned"
    prior = 50.0

    def __init__(self, model: HasMemory | Mapping[str, Any] | None = None) -> None:
        self._learned = (
            None if model is None else learned_in(model if isinstance(model, Mapping) else model.to_memory())
        )
        if model is not None and self._learned is None:
            raise BadInput("This opponent model was not learned from a log. Make one with: som-agents learn")

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        """A distribution over the opponent's legal actions, from its variables and the view's earlier rounds."""
        learned, legal = self._learned or learned_in(state.memory), view.players[opponent]["legal"]
        if learned is None or "equation" not in learned:
            return None
        equation, options = learned["equation"], learned["equation"]["layout"]["options"]
        if not isinstance(legal, Choice | Number) or not _has_inputs(learned, view.players[opponent]["variables"]):
            return None
        moves = forecasting.moves_for(equation["layout"], _rows(learned, view, opponent))
        found = forecasting.estimates(equation, moves, np.array([len(moves) - 1]), PERCENTILES)
        if options:
            return _over_options(dict(zip(map(label_key, options), found.value[0].tolist(), strict=True)), legal)
        return _over_numbers(found.quantiles[0], legal)


def _has_inputs(learned: Learned, variables: Mapping[str, Any]) -> bool:
    observations = variable_kinds(learned["equation"]["layout"]).keys() - {_round_name(learned)}
    effects = learned["report"].get("effects", {})
    relied_on = any(effects.get(name, 0) > _RELIED_ON for name in observations)
    return not relied_on or not observations.isdisjoint(map(name_key, variables))


def _round_name(learned: Learned) -> str:
    """A log may have had its own name for the round."""
    return learned["columns"]["round"] or "round"


def _rows(learned: Learned, view: View, opponent: str) -> list[Row]:
    """The view's latest actions of the kind that the model predicts, and then the one to forecast."""
    legal, is_choice = view.players[opponent]["legal"], learned["equation"]["layout"]["options"]
    events = view.history[-(_CHOICES_READ if is_choice else WINDOW + 1) * len(view.players) :]
    events = [event for event in events if is_choice or is_number(event["action"])]
    events = [event for event in events if legal and event["kind"] == legal.name] or events

    def row(player: str, round: int, action: Any, variables: Mapping[str, Any]) -> Row:
        variables = {_round_name(learned): round, **variables}
        return Row(episode="", round=round, player=player, action=action, variables=variables)

    next_round = max([view.round, *(event["round"] + 1 for event in events if event["player"] == opponent)])
    rows = [row(event["player"], event["round"], event["action"], event["variables"]) for event in events]
    return [*rows, row(opponent, next_round, None, view.players[opponent]["variables"])]


def _over_options(chances: Mapping[str, float], legal: Choice | Number) -> Forecast | None:
    actions = legal.actions()
    if actions is None or len(actions) > 1000 or chances.keys().isdisjoint(map(label_key, actions)):
        return None
    weights = [chances.get(label_key(action), _UNSEEN_OPTION / len(actions)) + 1e-9 for action in actions]
    return Forecast(list(actions), weights, note=_NOTE)


def _over_numbers(values: Floats, legal: Choice | Number) -> Forecast | None:
    """Each value counts for the legal action that is nearest to it."""
    if not np.isfinite(values).all():
        return None
    if isinstance(legal, Number):
        nearest = [legal.clamp(round(value) if legal["whole"] else value) for value in values.tolist()]
    elif all(map(is_number, options := legal.actions())):
        nearest = [options[index] for index in np.abs(values[:, None] - np.array(options)).argmin(axis=1)]
    else:
        return None
    counts = Counter(nearest)
    return Forecast(list(counts), list(counts.values()), note=_NOTE)
