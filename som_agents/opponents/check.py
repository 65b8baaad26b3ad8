"""Tries a forecaster on games played at random, to find the faults that would spoil a run."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from random import Random
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.game import Game
from som_agents.games.view import View
from som_agents.opponents import guarded
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import legal_of
from som_agents.opponents.futures import Futures
from som_agents.opponents.guarded import BrokenForecaster

_MOST_STEPS = 30


def check_forecaster(forecaster: Forecaster, game: Game | View, *, games: int = 3) -> None:
    """Raise `BadInput`, with the cause, if the forecaster breaks its contract in a game played at random.

    It must give legal actions, also after supposed moves; keep only JSON, and only in its `state`; change nothing when
    it forecasts; and have an opinion at least once.

    Args:
        forecaster: The one to check.
        game: A game of the kind that it is meant for. It watches from the first seat. An application gives a
            `View` with some history instead.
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
    if not isinstance(game, Game | View):
        raise BadInput(f"check_forecaster takes a Game, such as GuessAverage(), or a View, not {game!r:.80}.")
    rng, lasting, asked = Random(0), dict[str, Any](), list[tuple[Callable[[], str], str]]()
    for number in range(games):
        episode, seen = dict[str, Any](), -1
        for view, actions in _played(game, number, rng):
            ensemble = Ensemble([forecaster], lasting, episode, {})
            ensemble.learn(view, view.since(seen))
            (lasting, episode), seen = deepcopy(ensemble.stored()), view.last_event
            if view.over:
                break
            for opponent in view.rivals:
                ask = partial(_ask, forecaster, ensemble, view, opponent, Futures(view).after(view, actions))
                asked.append((ask, ask()))
            ensemble.expect(view)
            episode = ensemble.stored()[1]
    if not any(answer for _, answer in asked):
        where = f"{games} games of {game.name}" if isinstance(game, Game) else "this view"
        raise BrokenForecaster(forecaster, f"gave no forecast in {where}.")
    # Asking last of all finds what it has since kept on itself.
    if not forecaster.cost and any(ask() != answer for ask, answer in asked):
        fault = "gave two forecasts for one view. Keep what it learns in the state, and draw no random numbers."
        raise BrokenForecaster(forecaster, fault)


def _played(game: Game | View, number: int, rng: Random) -> Iterator[tuple[View, dict[str, Any]]]:
    """Each view of a game, with the actions that follow it."""
    if isinstance(game, View):
        yield deepcopy(game), {player: legal_of(game, player).sample(rng) for player in game.to_move}
        return
    played = game.new(number, number)
    for _ in range(_MOST_STEPS):
        view = deepcopy(played.view(played.players[0]))
        yield view, (actions := {player: played.view(player).legal.sample(rng) for player in view.to_move})
        played.step(actions)


def _ask(forecaster: Forecaster, ensemble: Ensemble, view: View, opponent: str, future: View) -> str:
    """What it says of the view. It must also bear being asked about the future, and change nothing."""
    state = ensemble.state(opponent, forecaster)
    before, seen = deepcopy((state.opponent, state.episode)), deepcopy(dict(view))
    found = ensemble.opinions(view, opponent, exact=True, only=[forecaster])
    if future.players[opponent]["legal"]:
        ensemble.opinions(future, opponent, only=[forecaster])
        ensemble.context(future, opponent, [forecaster])
    if (state.opponent, state.episode) != before:
        raise BrokenForecaster(forecaster, "changes its state when it forecasts. Learn in update.")
    if view != seen:
        raise BrokenForecaster(forecaster, "changes the view, which other forecasters share.")
    return repr(found) if found else ""
