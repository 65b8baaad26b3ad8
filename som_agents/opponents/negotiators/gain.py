"""Our own utility, which is the user's code: called with care, and probed for its shape."""

import math
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.game import game_of
from som_agents.games.offer import Terms
from som_agents.games.spaces import is_number, show
from som_agents.games.view import View
from som_agents.opponents.negotiators.scales import Floats, Scales

Utility = Callable[[Terms], float]
"""From terms to what they gain us over no deal. Minus infinity rules them out."""

_NUMBERS = (float, int, Real, Decimal)


def utility_for(view: View, utility: Utility | None) -> Utility | None:
    """The user's utility, or else that of the view's game."""
    game = game_of(view)
    return partial(game.gain_from_deal, view) if utility is None and game.offers("gain_from_deal") else utility


def gain(utility: Utility, terms: Terms) -> float:
    try:
        value: object = utility(dict(terms))
    except Exception as error:  # The user's code may fail in any way.
        raise BadInput(f"The utility raised {type(error).__name__}: {error}, for the terms {show(terms)}.") from error
    if not isinstance(value, _NUMBERS) or not float(value) < math.inf:
        said = "NaN" if value != value else f"{value!r:.60}"
        raise BadInput(f"The utility gave {said} for the terms {show(terms)}. It must give a finite number.")
    return float(value)


def gain_from(terms: Terms, utility: Utility, issues: Mapping[str, Any]) -> float:
    """What their terms gain us. They are ruled out if they leave an issue open, or overstep a range at our cost."""
    nearest = {}
    for name, space in issues.items():
        value = terms.get(name)
        nearest[name] = space.clamp(value) if space["kind"] == "number" and is_number(value) else value
        if not space.allows(nearest[name]):
            return -math.inf
    within = gain(utility, nearest)
    try:
        actual = gain(utility, terms)
    except BadInput:
        # A utility need not know values that are not legal.
        return -math.inf
    is_outside = any(not s["min"] <= terms[name] <= s["max"] for name, s in issues.items() if "min" in s)
    return -math.inf if is_outside and actual < within else actual


def gains(utility: Utility, offers: Sequence[Terms]) -> Floats:
    return np.array([gain(utility, terms) for terms in offers])


def knot_values(utility: Utility, scales: Scales) -> Floats:
    """The additive utility that is nearest to ours around our best offer, scaled to run from 0 to 1."""
    ends = np.array([scale.knots - 1 for scale in scales.each])
    starts = np.vstack([0.5 * ends, 0 * ends, ends, np.random.default_rng(0).random((5, len(ends))) * ends])
    base = starts[gains(utility, scales.terms(starts)).argmax()]
    for _ in range(2):
        probes = np.tile(base, (len(scales.knots), 1))
        probes[np.arange(len(probes)), scales.issue_of_knot] = scales.knots
        values = gains(utility, scales.terms(probes))
        base = scales.best(values)
    if not np.isfinite(values.max()):
        return np.zeros(len(values))
    # A penalty that rules terms out must not flatten all other differences.
    values = np.maximum(values, values.max() - 20 * (abs(values.max()) or 1))
    values = np.concatenate([values[part] - values[part].min() for part in scales.slices])
    return values / (sum(values[part].max() for part in scales.slices) or 1)
