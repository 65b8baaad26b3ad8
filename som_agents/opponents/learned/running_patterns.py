"""What each player's own earlier choices suggest for its next: inputs that have a value for each option.

A pattern counts what has followed a context, such as the last pair of moves. It counts the choices themselves,
or their steps along the list of options from an anchor, such as the opponent's last move. How much to trust each
pattern is learned across players, and each player's running record of them is an input too.
"""

from collections.abc import Iterator

import numpy as np

from som_agents.games.spaces import is_number
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout
from som_agents.opponents.learned.history import Floats, Indices, Lookback, codes, label_key
from som_agents.opponents.learned.named_inputs import Origin, others_actions

REMEMBERED = 200
"""How many of a player's earlier choices are kept for the patterns."""
MIXTURES = {"patterns, by their long record": 0.98, "patterns, by their short record": 0.85}

_FADES = {"ever": 0.99, "lately": 0.8}
_FEW_OPTIONS = 6

Pattern = tuple[str, list[Indices], Indices | None]
"""Its name, its context, and its anchor. The code -1 is an unknown move."""


class _Running:
    """For each row, a fading sum over the rows of earlier rounds that have the same key."""

    def __init__(self, keys: Indices, time: Indices, counted: Indices) -> None:
        keys = np.unique(keys, return_inverse=True)[1] * len(keys)
        self._order = counted[np.argsort((keys + time)[counted], kind="stable")]
        ordered = (keys + time)[self._order]
        self._start, self._end = np.searchsorted(ordered, keys), np.searchsorted(ordered, keys + time)

    def sums(self, values: Floats, fade: float) -> Floats:
        from scipy.signal import lfilter

        totals = lfilter([1], [1, -fade], np.vstack([values[:1] * 0, values[self._order]]), axis=0)
        carried = (fade ** (self._end - self._start))[:, None] * totals[self._start]
        return np.asarray(totals[self._end] - carried)


def pattern_inputs(lookback: Lookback, rows: Indices, layout: Layout) -> Iterator[tuple[str, str, Floats]]:
    """Each input's name, its node, and its value for each row and option."""
    episode = codes(lookback.moves.episode)
    needed = np.flatnonzero(np.isin(episode, episode[rows]))
    lookback, rows, options = Lookback(lookback.moves[needed]), np.searchsorted(needed, rows), layout["options"] or []
    moves, count, everyone = lookback.moves, len(options), np.arange(len(needed))
    cycle = {key: place for place, key in enumerate(sorted(map(label_key, options), key=_natural))}
    places = [cycle[label_key(option)] for option in options]

    def coded(labels: np.ndarray) -> Indices:
        return np.array([cycle.get(label, -1) for label in labels.tolist()], dtype=np.intp)

    chosen, window, theirs = coded(moves.action), lookback.own(everyone), np.full(len(moves), -1)
    if layout["rounds"]:
        theirs = coded(others_actions(lookback, everyone, Origin("others", "", 1), options))
    own = list(np.append(chosen, -1)[window[:, :8]].T)
    other = [theirs, *np.append(theirs, -1)[window[:, :2]].T]
    seat, time = codes(episode[needed] * len(moves) + codes(moves.player)), np.unique(moves.round, False, True)[1]
    acted, one_hot = np.flatnonzero(chosen >= 0), np.eye(count + 1)[:, :count]
    by_seat = _Running(seat, time, acted)

    def counts(context: list[Indices], symbols: Indices) -> dict[str, Floats]:
        keys = seat
        for part in context:
            keys = keys * (count + 1) + part + 1
        running = _Running(keys, time, acted) if context else by_seat
        return {name: running.sums(one_hot[symbols], fade) for name, fade in _FADES.items()}

    def habit(context: list[Indices], symbols: Indices, now: Indices | None = None) -> Indices:
        found = counts(context, symbols)["lately" if context else "ever"] + (0 if now is None else one_hot[now])
        return np.where(found.max(axis=1) > 1e-6, found.round(6).argmax(axis=1), -1)

    habits = {"their habit": habit([], theirs, theirs), "own habit": habit([], chosen)}
    mixed = {name: np.ones((len(rows), count)) / count for name in MIXTURES}
    for name, context, anchor in _patterns(own, other, habits, count, alone=not layout["rounds"]):
        start = np.zeros(len(moves), dtype=np.intp) if anchor is None else anchor
        steps = (np.arange(count) - start[:, None]) % count
        for fade, found in counts(context, _step(start, chosen, count)).items():
            found = np.take_along_axis(found, steps, axis=1) * (start >= 0)[:, None] + 1 / count
            chances = found / found.sum(axis=1, keepdims=True)
            edge = np.log(count * chances[everyone, chosen])[:, None]
            for mixture, memory in MIXTURES.items():
                mixed[mixture] += np.exp(by_seat.sums(edge, memory)[rows]) * chances[rows] / 20
            yield f"{name}, {fade}", _node(name), np.log(count * chances[rows][:, places]).astype(np.float32)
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


def _patterns(
    own: list[Indices], other: list[Indices], habits: dict[str, Indices], count: int, *, alone: bool
) -> list[Pattern]:
    outcome, last_step = _step(other[0], own[0], count), _step(own[1], own[0], count)
    patterns: list[Pattern] = [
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
    return [pattern for pattern in patterns if not alone or _node(pattern[0]) == OWN_LAST]


def _step(start: Indices, end: Indices, count: int) -> Indices:
    return np.where((start >= 0) & (end >= 0), (end - start) % count, -1)


def _node(name: str) -> str:
    return OTHERS_LAST if "their" in name else OWN_LAST


def _natural(key: str) -> tuple[float, str]:
    """Numbers in their order, and other options by the alphabet."""
    try:
        return (float(key) if is_number(float(key)) else 0), key
    except ValueError:
        return 0, key
