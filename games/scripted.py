"""Players that follow a script and use no model: controls, and the opponents of K-Level's Table 7.

Numbers are cut to a whole one, then clamped to the legal range. The paper says "variance 5" where
its authors' code, and this one, use a standard deviation of 5.
"""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.spaces import Number
from som_agents.games.view import View

Script = Callable[[View, int], Any]
"""From a view, and a seed that is the seat's own for the whole game, to an action."""

Spread = Annotated[float, Field(ge=0)]


def random_move(view: View, seed: int) -> Any:
    return view.legal.sample(derive_rng(seed, view.last_event))


def random() -> Script:
    """Any legal move, each as likely."""
    return random_move


def all_in() -> Script:
    """Always the highest legal number."""
    return lambda view, seed: _numbers(view)["max"]


@checks_options
def level0_fix(*, start: float = 40) -> Script:
    """Always the same number."""
    return lambda view, seed: _numbers(view).clamp(start)


@checks_options
def level0_var(*, start: float = 40, sd: Spread = 5) -> Script:
    """Normal around one number."""
    return lambda view, seed: _around(start, sd, view, seed)


@checks_options
def monotrend_fix(*, start: float = 40, step: float = 5) -> Script:
    """Down by the same step each round."""
    return lambda view, seed: _numbers(view).clamp(start - step * (view.round - 1))


@checks_options
def monotrend_var(*, start: float = 40, min_step: int = 1, max_step: int = 5) -> Script:
    """Down by a step that each player draws once."""
    if min_step > max_step:
        raise BadInput(f"monotrend-var needs min_step at most max_step, not {min_step} and {max_step}.")

    def play(view: View, seed: int) -> Any:
        step = derive_rng(seed, "step").randint(min_step, max_step)
        return _numbers(view).clamp(start - step * (view.round - 1))

    return play


@checks_options
def lastbids_fix(*, start: float = 40) -> Script:
    """The last round's target."""
    return lambda view, seed: _numbers(view).clamp(_last_target(view, start))


@checks_options
def lastbids_var(*, start: float = 40, sd: Spread = 5) -> Script:
    """Normal around the last round's target."""
    return lambda view, seed: _around(_last_target(view, start), sd, view, seed)


def _numbers(view: View) -> Number:
    if not isinstance(view.legal, Number):
        raise BadInput(f"It plays numbers, and a move here is {view.legal.describe()}.")
    return view.legal


def _around(mean: float, sd: float, view: View, seed: int) -> Any:
    return _numbers(view).clamp(derive_rng(seed, view.last_event).gauss(mean, sd))


def _last_target(view: View, start: float) -> float:
    variables = view.players[view.seat]["variables"]
    if "last_target" not in variables:
        raise BadInput("It follows the last target, and this game has none.")
    return start if variables["last_target"] is None else float(variables["last_target"])
