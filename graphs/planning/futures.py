"""Supposed futures: the view after moves that nobody has made."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.game import game_of
from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.graphs.forecasting.fields import legal_of


def rounds_left(view: View) -> int | None:
    """Counting the coming one. None if the end is unknown."""
    rounds = view["options"].get("rounds")
    return max(1, int(rounds) - view.round + 1) if is_number(rounds) else None


def with_our_move(view: View, action: Any) -> View:
    """The view in which the opponents answer our move. Where all move at once, they do not see it."""
    return view.supposing(action).replace(private=view["private"]) if view.turn_based else view


def after(view: View, actions: Mapping[str, Any]) -> View:
    """The view one round later, with these actions in its history.

    A game with a `transition` says how the players stand then. In any other, they stand as they do now.
    """
    events = [
        Event(
            id=view.last_event + place,
            round=view.round,
            player=player,
            action=action,
            kind=legal_of(view, player).name,
            variables=view.players[player]["variables"],
        )
        for place, (player, action) in enumerate(actions.items(), 1)
    ]
    game, players, movers = game_of(view), view.players, view.to_move
    if game.offers("transition"):
        players = game.transition(view, actions)
        movers = [player for player in movers if players[player]["legal"]]
    return view.replace(history=view.history + events, round=view.round + 1, players=players, to_move=movers)
