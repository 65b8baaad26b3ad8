"""Players that follow a script and use no model: controls, the opponents of K-Level's Table 7, and a formula.

Table 7's numbers are cut to a whole one, then clamped to the legal range. The paper says "variance 5" where
its authors' code, and this one, use a standard deviation of 5.
"""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Share, checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.formula import DRAW, Formula, cell
from som_agents.games.rule_inputs import input_names, inputs_for
from som_agents.games.spaces import Choice, Number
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
    return lambda view, seed: _descend(start, step, view)


@checks_options
def monotrend_var(*, start: float = 40, min_step: int = 1, max_step: int = 5) -> Script:
    """Down by a step that each player draws once."""
    if min_step > max_step:
        raise BadInput(f"monotrend-var needs min_step at most max_step, not {min_step} and {max_step}.")
    return lambda view, seed: _descend(start, derive_rng(seed, "step").randint(min_step, max_step), view)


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


def _descend(start: float, step: float, view: View) -> Any:
    return _numbers(view).clamp(start - step * (view.round - 1))


def _around(mean: float, sd: float, view: View, seed: int) -> Any:
    return _numbers(view).clamp(derive_rng(seed, view.last_event).gauss(mean, sd))


def _last_target(view: View, start: float) -> float:
    variables = view.players[view.seat]["variables"]
    if "last_target" not in variables:
        raise BadInput("It follows the last target, and this game has none.")
    return start if variables["last_target"] is None else float(variables["last_target"])


@checks_options
def rule(*, formula: str = "", noise: Share = 0.0) -> Script:
    """Follows a formula, such as 0.3 * balance, and plays at random while that has no value.

    `noise` is a number's standard deviation as a share of it, or the chance of a random choice. In the formula,
    "our" means the first other seat.
    """
    parsed = _parse(formula)
    if not parsed.parents and parsed.value(parsed.follow({}, {})) is None:
        raise BadInput(f"The formula {formula!r:.80} never has a value.")

    def play(view: View, seed: int) -> Any:
        legal, rng = view.legal, derive_rng(seed, "rule", view.last_event)
        if not isinstance(legal, Number | Choice):
            raise BadInput(f"It plays numbers and choices, and a move here is {legal.describe()}.")
        watched = view.as_seen_by(next((seat for seat in view.players if seat != view.seat), view.seat))
        draw = derive_rng(seed, "draw", view.last_event).random()
        value = parsed.value(inputs_for(parsed, watched, view.seat) | {DRAW: draw})
        if formula in legal.get("options", ()) and formula not in input_names(watched, view.seat):
            value = formula  # A spec takes the quotes off 'fold'.
        if value is None:
            Formula.parse(parsed.text, input_names(watched, view.seat, named=True))
            return random_move(view, seed)
        if isinstance(legal, Number) and isinstance(value, float):
            number = min(max(value * rng.gauss(1, noise), legal["min"]), legal["max"])
            return legal.check(round(number) if legal["whole"] else number)
        for option in legal.get("options", ()):
            if cell(option) == value:
                return legal.sample(rng) if rng.random() < noise else option
        raise BadInput(f"Its formula gave {value!r:.40}, and a move here is {legal.describe()}.")

    return play


def _parse(formula: str) -> Formula:
    if not formula.strip():
        raise BadInput("rule needs a formula, as in 'rule:formula=0.3 * balance'.")
    try:
        return Formula.parse(formula)
    except BadInput:
        # A spec takes the outer quotes off 'fold' if pot > 9 else 'call'.
        if formula.count("'") < 2:
            raise
        return Formula.parse(f"'{formula}'")
