"""A scripted player that follows a formula, for others to find out."""

from typing import Any

from som_agents.core.errors import BadInput
from som_agents.core.options import Share, checks_options
from som_agents.core.seeds import derive_rng
from som_agents.games.formula import DRAW, Formula, cell
from som_agents.games.rule_inputs import input_names, inputs_for
from som_agents.games.scripted import Script, random_move
from som_agents.games.spaces import Choice, Number
from som_agents.games.view import View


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
