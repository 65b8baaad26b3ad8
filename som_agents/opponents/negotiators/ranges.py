"""The range in play on each issue. A legal range only limits an amount, and the offers on the table place it."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.offer import Terms
from som_agents.games.spaces import Number, is_number
from som_agents.opponents.negotiators.gain import Utility, gain
from som_agents.opponents.negotiators.scales import Floats, Scales
from som_agents.opponents.negotiators.talks import Talks

_FEWEST_ALONE, _FEWEST_AMONG_SEVERAL = 20, 50
_CLOSE = 2.5
"""Among several issues, a range that ends within this many times its start was set for these talks, and stays."""


def amounts_in(issues: Mapping[str, Any]) -> list[str]:
    """The issues that are read like a price: numbers from 0 up, with too many values to be a list of options."""
    fewest = _FEWEST_AMONG_SEVERAL if len(issues) > 1 else _FEWEST_ALONE
    ranges = {name: space for name, space in issues.items() if space.get("min", -1) >= 0}
    return [name for name, s in ranges.items() if s["max"] - s["min"] >= fewest * (s["whole"] or len(issues) > 1)]


def ranges_in_play(talks: Talks, ours: Floats, utility: Utility | None, before: Mapping[str, Any]) -> dict[str, Any]:
    """The issues, with each amount narrowed to the span from an opening offer to half or twice as much.

    `ours` is what each knot of the legal ranges is worth to us. The ranges from `before`, of earlier deals, stay for as
    long as the offers lie about there, since what was learned is relative to them. A new listing sets its own, unless
    what was learned is relative to the legal range.
    """
    issues, scales = dict(talks.issues), Scales(talks.issues)
    for name in amounts_in(issues):
        legal, values = issues[name], ours[scales.slices[scales.names.index(name)]]
        if len(issues) > 1 and legal["max"] <= _CLOSE * legal["min"]:
            continue
        named = [(m.player == talks.seat, m.terms[name]) for m in talks.moves if is_number(m.terms.get(name))]
        theirs = next((value for is_ours, value in named if not is_ours), None)
        first = named[0][1] if named else None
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
            low, high = (
                theirs / 2 if values[0] >= values[-1] else theirs,
                2 * theirs if values[0] <= values[-1] else theirs,
            )
        if high - low >= 2 * legal["whole"] and high > 0:
            issues[name] = dict(Number(low, high, whole=legal["whole"]))
    return issues


def break_even(utility: Utility, scales: Scales, ours: Floats) -> Terms:
    """The terms that gain us nothing, on the way from our best to our worst. It is empty if there are none."""
    good, bad = scales.best(ours), scales.best(-ours)
    if not gain(utility, scales.terms(good[None])[0]) >= 0 > gain(utility, scales.terms(bad[None])[0]):
        return {}
    for _ in range(40):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if gain(utility, scales.terms(middle[None])[0]) >= 0 else (good, middle)
    return scales.terms(good[None])[0]
