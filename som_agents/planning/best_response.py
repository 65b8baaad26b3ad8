"""The best move against given moves of the others, computed from the game's payoff."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.core.errors import BadInput, SomError
from som_agents.games.game import game_of
from som_agents.games.spaces import Number
from som_agents.games.view import View
from som_agents.llm import Answer
from som_agents.llm.moves import show_moves
from som_agents.llm.transcript import show_action
from som_agents.opponents.futures import already_played

_MOST_ACTIONS_TRIED = 2000


def has_payoff(view: View) -> bool:
    """Whether the seat's best response can be computed."""
    return game_of(view).offers("payoff") and (isinstance(view.legal, Number) or view.legal.actions() is not None)


def require_payoff(view: View) -> None:
    if not game_of(view).offers("payoff"):
        raise BadInput(f"respond=exact needs a payoff, and {view['game'] or 'this view'} gives none.")
    if view.seat in view.to_move:
        candidate_actions(view)


def candidate_actions(view: View) -> Sequence[Any]:
    """Every legal action, or an even grid over a range that is too large to try whole."""
    legal, actions = view.legal, view.legal.actions()
    if isinstance(legal, Number) and (actions is None or len(actions) > _MOST_ACTIONS_TRIED):
        step = (legal["max"] - legal["min"]) / _MOST_ACTIONS_TRIED
        return [legal.clamp(legal["min"] + index * step) for index in range(_MOST_ACTIONS_TRIED + 1)]
    if actions is None:
        raise BadInput(f"respond=exact cannot try every move when a move is {legal.describe()}.")
    return actions


def payoff_table(view: View, actions: Sequence[Any], rivals: Mapping[str, Sequence[Any]]) -> NDArray[np.float64]:
    """A row for each action and a column for each scenario. `rivals` has each rival's action in each scenario.

    A game may define `payoffs`, with this signature, to compute the whole table at once.
    """
    game: Any = game_of(view)
    if played := already_played(view):
        rivals = {name: [played[name]] * len(each) if name in played else each for name, each in rivals.items()}
    try:
        if computes_tables(view):
            table = np.asarray(game.payoffs(view, actions, rivals), dtype=float)
        else:
            cases = [dict(zip(rivals, column, strict=True)) for column in zip(*rivals.values(), strict=True)] or [{}]
            table = np.array([[game.payoff(view, action, case) for case in cases] for action in actions], dtype=float)
    except SomError:
        raise
    except Exception as error:  # The user's code may fail in any way.
        cause = f"{type(error).__name__}: {error}"
        raise BadInput(f"The payoff of {view['game']} failed in round {view.round}, with {cause}.") from error
    if not np.isfinite(table).all():
        action = show_action(actions[int(np.isfinite(table).all(axis=1).argmin())])
        raise BadInput(f"The payoff of {view['game']} is not a finite number for the {view.legal.name} {action}.")
    return table


def computes_tables(view: View) -> bool:
    """A subclass that changes only `payoff` must not be judged by its parent's `payoffs`."""
    owner = next(own for own in map(vars, game_of(view).__mro__) if "payoff" in own or "payoffs" in own)
    return isinstance(owner.get("payoffs"), classmethod | staticmethod)


def best_response(view: View, predictions: Mapping[str, Any]) -> Answer:
    """The action with the highest payoff against the predictions. Of equal ones, the middle one."""
    actions = candidate_actions(view)
    payoffs = payoff_table(view, actions, {rival: [action] for rival, action in predictions.items()})[:, 0]
    best = np.flatnonzero(payoffs == payoffs.max()).tolist()
    against = show_moves({**predictions, **already_played(view)}) or "no rival"
    return Answer(actions[best[len(best) // 2]], f"Computed, not reasoned by the model: best response to {against}.")
