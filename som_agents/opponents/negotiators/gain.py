"""Our own utility, which is the user's code: called with care, and probed for its shape and for the range in play."""

import math
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.game import game_of
from som_agents.games.offer import Offer, Terms
from som_agents.games.spaces import Number, is_number, show
from som_agents.games.view import View
from som_agents.opponents.negotiators.scales import Floats, Scales
from som_agents.opponents.negotiators.table import Talks

Utility = Callable[[Terms], float]
"""From terms to what they gain us over no deal. Minus infinity rules them out."""

_NUMBERS = (float, int, Real, Decimal)
_FEWEST_ALONE, _FEWEST_AMONG_SEVERAL = 20, 50
_CLOSE = 2.5
"""Among several issues, a range that ends within this many times its start was set for these talks, and stays."""


def utility_for(view: View, utility: Utility | None) -> Utility | None:
    """The user's utility, or else that of the view's game."""
    game = game_of(view)
    return partial(game.gain_from_deal, view) if utility is None and game.offers("gain_from_deal") else utility


def within_limits(utility: Utility, own: Offer, public: object) -> Utility:
    """An issue that our `own` legal moves narrow is a hard limit, on what we accept as on what we offer."""
    wide = public.issues if isinstance(public, Offer) else {}
    limits = {name: space for name, space in own.issues.items() if space != wide.get(name)}
    return lambda terms: utility(terms) if all(limits[name].allows(terms[name]) for name in limits) else -math.inf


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


def break_even(utility: Utility, scales: Scales, ours: Floats) -> Terms:
    """The terms that gain us nothing, on the way from our best to our worst. It is empty if there are none."""
    good, bad = scales.best(ours), scales.best(-ours)
    if not gain(utility, scales.terms(good[None])[0]) >= 0 > gain(utility, scales.terms(bad[None])[0]):
        return {}
    for _ in range(40):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if gain(utility, scales.terms(middle[None])[0]) >= 0 else (good, middle)
    return scales.terms(good[None])[0]


def amounts_in(issues: Mapping[str, Any]) -> list[str]:
    """The issues that are read like a price: numbers from 0 up, with too many values to be a list of options."""
    fewest = _FEWEST_AMONG_SEVERAL if len(issues) > 1 else _FEWEST_ALONE
    ranges = {name: space for name, space in issues.items() if space.get("min", -1) >= 0}
    return [name for name, s in ranges.items() if s["max"] - s["min"] >= fewest * (s["whole"] or len(issues) > 1)]


def ranges_in_play(talks: Talks, ours: Floats, utility: Utility | None, before: Mapping[str, Any]) -> dict[str, Any]:
    """The issues, with each amount narrowed to the span from an opening offer to half or twice as much.

    A legal range only limits an amount, and `ours` is what each of its knots is worth to us. The ranges from `before`,
    of earlier deals, stay for as long as the offers lie about there, since what was learned is relative to them. A new
    listing sets its own, unless what was learned is relative to the legal range.
    """
    issues, scales = dict[str, Any](talks.issues), Scales(talks.issues)
    for name in amounts_in(issues):
        legal, values = issues[name], ours[scales.slices[scales.names.index(name)]]
        if len(issues) > 1 and legal["max"] <= _CLOSE * legal["min"]:
            continue
        named = [(m.player == talks.seat, m.terms[name]) for m in talks.moves if is_number(m.terms.get(name))]
        theirs = next((value for is_ours, value in named if not is_ours), None)
        first: Any = named[0][1] if named else None
        latest, kept = first if theirs is None else theirs, before.get(name)
        is_listing = len(issues) == 1 and named and not named[0][0] and kept != legal
        if kept and not is_listing and (latest is None or 0.8 * kept["min"] <= latest <= 1.25 * kept["max"]):
            issues[name] = kept
            continue
        if theirs is None:
            middle = break_even(utility, scales, ours).get(name, 0) if utility else first or 0
            low, high = middle / 1.5, middle * 1.5
        elif first != theirs:
            low, high = min(first, theirs, max(first, theirs) / 2), max(first, theirs)
        else:
            low = theirs / 2 if values[0] >= values[-1] else theirs
            high = 2 * theirs if values[0] <= values[-1] else theirs
        if high - low >= 2 * legal["whole"] and high > 0:
            issues[name] = dict(Number(low, high, whole=legal["whole"]))
    return issues
