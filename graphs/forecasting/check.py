"""Tries a forecaster on games played at random, to find the faults that would spoil a run."""

from copy import deepcopy
from random import Random
from typing import Any

from som_agents.games.game import Game
from som_agents.games.view import View
from som_agents.graphs.forecasting import guarded
from som_agents.graphs.forecasting.contract import Forecaster
from som_agents.graphs.forecasting.ensemble import Ensemble
from som_agents.graphs.forecasting.guarded import BrokenForecaster
from som_agents.graphs.planning.futures import Futures

_MOST_STEPS = 30


def check_forecaster(forecaster: Forecaster, game: Game, *, games: int = 3) -> None:
    """Raise `BadInput`, with the cause, if the forecaster breaks its contract in a game played at random.

    It must give legal actions, also after supposed moves; keep only JSON, and only in its `state`; change nothing when
    it forecasts; and have an opinion at least once.

    Args:
        forecaster: The one to check.
        game: A game of the kind that it is meant for. It watches from the first seat.
        games: How many games to play, with its memory kept from each to the next.

    Example:
        >>> from som_agents.games import SurvivalAuction
        >>> from som_agents.graphs import Forecast, Forecaster
        >>> class Half(Forecaster):
        ...     def forecast(self, view, opponent, state):
        ...         return Forecast([view.players[opponent]["variables"]["balance"] / 2])
        >>> check_forecaster(Half(), SurvivalAuction())
    """
    guarded.check_settings(forecaster)
    rng, lasting, spoke = Random(0), dict[str, Any](), False
    for number in range(games):
        played, episode, seen = game.new(number, number), dict[str, Any](), -1
        for _ in range(_MOST_STEPS):
            view, ensemble = played.view(played.players[0]), Ensemble([forecaster], lasting, episode, {})
            ensemble.learn(view, view.since(seen))
            (lasting, episode), seen = deepcopy(ensemble.stored()), view.last_event
            if view.over:
                break
            actions = {player: played.view(player).legal.sample(rng) for player in view.to_move}
            for opponent in view.rivals:
                spoke |= _check_position(forecaster, ensemble, view, opponent, Futures(view).after(view, actions))
            ensemble.expect(view)
            episode = ensemble.stored()[1]
            played.step(actions)
    if not spoke:
        raise BrokenForecaster(forecaster, f"gave no forecast in {games} games of {game.name}.")


def _check_position(forecaster: Forecaster, ensemble: Ensemble, view: View, opponent: str, future: View) -> bool:
    def ask(position: View) -> str:
        found = ensemble.opinions(position, opponent, exact=position is view, only=[forecaster])
        return repr(found) if found else ""

    state = ensemble.state(opponent, forecaster)
    before, seen = deepcopy((state.opponent, state.episode)), deepcopy(dict(view))
    first = ask(view)
    if future.players[opponent]["legal"]:
        ask(future)
        hash(ensemble.context(future, opponent, [forecaster]))
    if (state.opponent, state.episode) != before:
        raise BrokenForecaster(forecaster, "changes its state when it forecasts. Learn in update.")
    if view != seen:
        raise BrokenForecaster(forecaster, "changes the view, which other forecasters share.")
    if not forecaster.cost and ask(view) != first:
        fault = "gave two forecasts for one view. Keep what it learns in the state, and draw no random numbers."
        raise BrokenForecaster(forecaster, fault)
    return bool(first)
