"""What earlier choices suggest for an actor's next one: features that have a value for each option.

A habit counts what the actor has chosen in a situation, over all its episodes, and starts from what everyone chooses
there. A running pattern counts within the episode, either the choices or their steps along the list of options.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout
from som_agents.opponents.learned.history import Floats, Indices, Lookback, at, codes, joined, label_key

HABIT, EVERYONE = "own habit in this situation, 0.99", "everyone in this situation"
MIXTURES = {"patterns, by their long record": 0.98, "patterns, by their short record": 0.85}

_FADES = {"ever": 0.99, "lately": 0.8}
_FEW_OPTIONS, _FEW_VALUES, _MOST_IN_A_SITUATION = 6, 4, 2

Found = Iterator[tuple[str, str, Floats]]
"""Each feature's name, its node, and its value for each row and option."""


def _running(lookback: Lookback, keys: Indices) -> Callable[[Floats, float], Floats]:
    """From values and how fast they fade to, for each row, their sum over the earlier actions with the same key."""
    from scipy.signal import lfilter

    acted, stamps = np.flatnonzero(lookback.moves.acted), keys * len(keys) + lookback.time
    order = acted[np.argsort(stamps[acted], kind="stable")]
    start, end = np.searchsorted(stamps[order], [keys * len(keys), stamps])

    def sums(values: Floats, fade: float) -> Floats:
        totals = lfilter([1], [1, -fade], np.vstack([values[:1] * 0, values[order]]), axis=0)
        return np.asarray(totals[end] - (fade ** (end - start))[:, None] * totals[start])

    return sums


def commonest_before(lookback: Lookback, rows: Indices, options: list[str], back: int = 1) -> Indices:
    """The place among the options of what most of the others chose in an earlier period, or -1."""
    shares = np.nan_to_num([lookback.mean_before(lookback.moves.action == option, rows, back) for option in options])
    return np.where(shares.any(axis=0), shares.argmax(axis=0), -1)


def habits(lookback: Lookback, rows: Indices, layout: Layout) -> Found:
    """A situation is the actor's last choice, the others', and the observations that take only a few values."""
    moves, everyone = lookback.moves, np.arange(len(lookback.moves))
    options = [label_key(option) for option in layout["options"] or []]
    chosen, last = (moves.action[:, None] == np.array(options, dtype=object)) * 1.0, lookback.own(everyone, 1)[:, 0]
    own = codes(at(moves.action, last))
    few = [name for name, labels in layout["labels"].items() if len(labels) <= _FEW_VALUES]
    seen = [codes(moves.variables[name]) for name in few if name not in layout.get("after", ())][:_MOST_IN_A_SITUATION]
    seen += [commonest_before(lookback, everyone, options)] if layout["rounds"] else []
    for name, parts in {
        "at this stage": [last < 0],
        "after this": [last < 0, *seen],
        "in this situation": [own, *seen],
    }.items():
        usual = _running(lookback, joined(*parts))(chosen, 0.998) + 1 / len(options)
        usual /= usual.sum(axis=1, keepdims=True)
        yield f"everyone {name}", OWN_LAST, np.log(usual[rows])
        for fade in (0.99, 0.6):
            counts = (_running(lookback, joined(lookback.player, *parts))(chosen, fade) + fade**2 * usual)[rows]
            yield f"own habit {name}, {fade}", OWN_LAST, np.log(counts / counts.sum(axis=1, keepdims=True))


def patterns(lookback: Lookback, rows: Indices, layout: Layout) -> Found:
    needed = np.flatnonzero(np.isin(lookback.episode, lookback.episode[rows]))
    lookback, rows = Lookback(lookback.moves[needed]), np.searchsorted(needed, rows)
    options = [label_key(option) for option in layout["options"] or []]
    # Steps go round the options in numerical or alphabetical order.
    cycle = sorted(
        options, key=lambda key: (float(key) if key.removeprefix("-").replace(".", "", 1).isdecimal() else 0, key)
    )
    count, everyone, places = len(options), np.arange(len(needed)), [cycle.index(option) for option in options]
    chosen = np.array([cycle.index(key) if key in cycle else -1 for key in lookback.moves.action.tolist()])
    theirs = np.append([cycle.index(option) for option in sorted(options)], -1)[
        commonest_before(lookback, everyone, sorted(options))
    ]
    theirs = theirs if layout["rounds"] else np.full(len(needed), -1)
    window, one_hot = lookback.own(everyone), np.eye(count + 1)[:, :count]
    own, other = list(np.append(chosen, -1)[window[:, :8]].T), [theirs, *np.append(theirs, -1)[window[:, :2]].T]
    by_seat = _running(lookback, lookback.seat)
    favourites = {"their habit": by_seat(one_hot[theirs], 0.99) + one_hot[theirs]}
    favourites["own habit"] = by_seat(one_hot[chosen], 0.99)
    anchors = {name: np.where(n.max(axis=1) > 1e-6, n.round(6).argmax(axis=1), -1) for name, n in favourites.items()}
    mixed = {name: np.ones((len(rows), count)) / count for name in MIXTURES}
    for name, context, anchor in _patterns(own, other, anchors, count):
        if _node(name) == OTHERS_LAST and not layout["rounds"]:
            continue
        start = 0 * everyone if anchor is None else anchor
        running = _running(lookback, joined(lookback.seat, *context)) if context else by_seat
        steps = (np.arange(count) - start[:, None]) % count
        for span, fade in _FADES.items():
            found = running(one_hot[_step(start, chosen, count)], fade)
            found = np.take_along_axis(found, steps, axis=1) * (start >= 0)[:, None] + 1 / count
            chances = found / found.sum(axis=1, keepdims=True)
            edge = np.log(count * chances[everyone, chosen])[:, None]
            for mixture, memory in MIXTURES.items():
                mixed[mixture] += np.exp(by_seat(edge, memory)[rows]) * chances[rows] / 20
            yield f"{name}, {span}", _node(name), np.log(count * chances[rows][:, places])
    for name, found in mixed.items():
        yield name, OWN_LAST, np.log(count * found / found.sum(axis=1, keepdims=True))[:, places]
    # What all players tend to do, such as to keep a winning move, shows before any one has a record.
    outcome = _step(theirs, own[0], count)[rows]
    for step in range(count) if count <= _FEW_OPTIONS else (0,):
        for name, anchor in (("own", own[0]), ("their", theirs)):
            marks = one_hot[np.where(anchor >= 0, (anchor + step) % count, -1)[rows]][:, places]
            yield f"{step} steps from {name} last", _node(name), marks
            for lead in range(count) if name == "own" and count <= 4 else ():
                yield f"{step} steps from own last, {lead} from theirs", OTHERS_LAST, marks * (outcome == lead)[:, None]


def _patterns(own: list[Indices], other: list[Indices], habits: dict[str, Indices], count: int) -> list[Any]:
    """Each one's name, its context, and the move from which it counts steps. The code -1 is an unknown move."""
    outcome, last_step = _step(other[0], own[0], count), _step(own[1], own[0], count)
    patterns: list[Any] = [
        ("own choices", [], None),
        ("after own last", own[:1], None),
        ("after their last", other[:1], None),
        ("after own last 2", own[:2], None),
        ("after own and their last", [own[0], other[0]], None),
        ("steps from own last", [], own[0]),
        ("steps from their last", [], other[0]),
    ]
    if count <= _FEW_OPTIONS:
        patterns += [(f"after own last {depth}", own[:depth], None) for depth in (3, 5, 8)]
        patterns += [(f"after their last {depth}", other[:depth], None) for depth in (2, 3)]
        patterns += [(f"after own and their last {depth}", own[:depth] + other[:depth], None) for depth in (2, 3)]
        patterns += [(f"steps from own {back} back", [], own[back - 1]) for back in (2, 3)]
        patterns += [(f"steps from their {back} back", [], other[back - 1]) for back in (2, 3)]
        patterns += [(f"steps from {name}", [], anchor) for name, anchor in habits.items()]
        patterns += [
            ("steps after their outcome", [outcome], own[0]),
            ("steps after own step", [last_step], own[0]),
            ("steps after own step and their outcome", [last_step, outcome], own[0]),
            ("steps after their step", [_step(other[1], other[0], count)], other[0]),
        ]
    return patterns


def _step(start: Indices, end: Indices, count: int) -> Indices:
    return np.where((start >= 0) & (end >= 0), (end - start) % count, -1)


def _node(name: str) -> str:
    return OTHERS_LAST if "their" in name else OWN_LAST
