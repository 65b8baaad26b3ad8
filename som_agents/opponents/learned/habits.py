"""What earlier choices suggest for an actor's next one: features that have a value for each row and option.

A habit counts what the actor has chosen in a situation, over all its episodes, and starts from what everyone chooses
there. A running pattern counts within the episode, either the choices or their steps along the list of options.
"""

from collections.abc import Callable, Iterator

import numpy as np

from som_agents.opponents.learned.format import Layout
from som_agents.opponents.learned.history import Column, Floats, Indices, Lookback, at, codes, joined

HABIT, EVERYONE = "own habit in this situation, 0.99", "everyone in this situation"
MIXTURES = {"patterns, by their long record": 0.98, "patterns, by their short record": 0.85}

_FEW_OPTIONS, _FEW_VALUES, _MOST_IN_A_SITUATION = 6, 4, 2


def commonest_before(lookback: Lookback, rows: Indices, options: list[str], back: int = 1) -> Column:
    """What most of the others chose in an earlier period. A tie goes to the first in the alphabet."""
    ordered = np.array(sorted(options), dtype=object)
    shares = np.nan_to_num([lookback.mean_before(lookback.moves.action == option, rows, back) for option in ordered])
    return np.where(shares.any(axis=0), ordered[shares.argmax(axis=0)], "")


def habits(lookback: Lookback, rows: Indices, options: list[str], layout: Layout) -> Iterator[tuple[str, Floats]]:
    """A situation is the actor's last choice, the others', and the observations that take only a few values."""
    moves, is_first = lookback.moves, lookback.previous < 0
    chosen, own = 1.0 * (moves.action[:, None] == np.array(options, dtype=object)), at(moves.action, lookback.previous)
    few = [name for name, labels in layout["labels"].items() if len(labels) <= _FEW_VALUES]
    seen = [moves.variables[name] for name in few if name not in layout.get("after", ())][:_MOST_IN_A_SITUATION]
    seen += [commonest_before(lookback, np.arange(len(moves)), options)] if layout["rounds"] else []
    situations = {"at this stage": [is_first], "after this": [is_first, *seen], "in this situation": [own, *seen]}
    for name, parts in situations.items():
        situation = joined(*map(codes, parts))
        usual = _shares(_running(lookback, situation)(chosen, 0.998) + 1 / len(options))
        yield f"everyone {name}", np.log(usual[rows])
        for fade in (0.99, 0.6):
            counts = _running(lookback, joined(lookback.player, situation))(chosen, fade) + fade**2 * usual
            yield f"own habit {name}, {fade}", np.log(_shares(counts[rows]))


def patterns(lookback: Lookback, rows: Indices, options: list[str], rounds: bool) -> Iterator[tuple[str, Floats]]:
    """Here a move is its place in a cycle of the options, in numerical or alphabetical order, or -1 if unknown."""
    needed = np.flatnonzero(np.isin(lookback.episode, lookback.episode[rows]))
    lookback, rows = Lookback(lookback.moves[needed]), np.searchsorted(needed, rows)
    numbers = {key: float(key) for key in options if key.removeprefix("-").replace(".", "", 1).isdecimal()}
    cycle = {key: place for place, key in enumerate(sorted(options, key=lambda key: (numbers.get(key, 0), key)))}
    count, everyone, places = len(options), np.arange(len(needed)), [cycle[option] for option in options]
    chosen = np.array([cycle.get(key, -1) for key in lookback.moves.action])
    theirs = np.array([cycle.get(key, -1) if rounds else -1 for key in commonest_before(lookback, everyone, options)])
    window, one_hot = lookback.own(everyone), np.eye(count + 1)[:, :count]
    own, other = list(np.append(chosen, -1)[window[:, :8]].T), [theirs, *np.append(theirs, -1)[window[:, :2]].T]
    by_seat = _running(lookback, lookback.seat)

    def step(start: Indices, end: Indices) -> Indices:
        return np.where((start >= 0) & (end >= 0), (end - start) % count, -1)

    # Each pattern has a context, and the move from which it counts steps. Steps from `zero` are the choices themselves.
    zero, outcome, last_step = 0 * everyone, step(theirs, own[0]), step(own[1], own[0])
    tried: dict[str, tuple[list[Indices], Indices]] = {
        "own choices": ([], zero),
        "after own last": (own[:1], zero),
        "after their last": (other[:1], zero),
        "after own last 2": (own[:2], zero),
        "after own and their last": ([own[0], theirs], zero),
        "steps from own last": ([], own[0]),
        "steps from their last": ([], theirs),
    }
    if count <= _FEW_OPTIONS:
        tried |= {f"after own last {depth}": (own[:depth], zero) for depth in (3, 5, 8)}
        for depth in (2, 3):
            tried[f"after their last {depth}"] = other[:depth], zero
            tried[f"after own and their last {depth}"] = own[:depth] + other[:depth], zero
            tried[f"steps from own {depth} back"] = [], own[depth - 1]
            tried[f"steps from their {depth} back"] = [], other[depth - 1]
        for whose, moves, latest in (("their", theirs, one_hot[theirs]), ("own", chosen, 0)):
            counts = (by_seat(one_hot[moves], 0.99) + latest).round(6)
            tried[f"steps from {whose} habit"] = [], np.where(counts.any(axis=1), counts.argmax(axis=1), -1)
        tried["steps after their outcome"] = [outcome], own[0]
        tried["steps after own step"] = [last_step], own[0]
        tried["steps after own step and their outcome"] = [last_step, outcome], own[0]
        tried["steps after their step"] = [step(other[1], theirs)], theirs
    mixed = {name: np.ones((len(rows), count)) / count for name in MIXTURES}
    for name, (context, start) in ((name, each) for name, each in tried.items() if rounds or "their" not in name):
        running, steps = _running(lookback, joined(lookback.seat, *context)), np.arange(count) - start[:, None]
        for span, fade in {"ever": 0.99, "lately": 0.8}.items():
            counts = np.take_along_axis(running(one_hot[step(start, chosen)], fade), steps % count, axis=1)
            chances = _shares(counts * (start >= 0)[:, None] + 1 / count)
            edge = np.log(count * chances[everyone, chosen])[:, None]
            for mixture, memory in MIXTURES.items():
                mixed[mixture] += np.exp(by_seat(edge, memory)[rows]) * chances[rows] / 20
            yield f"{name}, {span}", np.log(count * chances[rows][:, places])
    yield from ((name, np.log(count * _shares(found))[:, places]) for name, found in mixed.items())
    # What all players tend to do, such as to keep a winning move, shows before any one has a record.
    for size in range(count) if count <= _FEW_OPTIONS else (0,):
        for whose, start in (("own", own[0]), ("their", theirs)):
            marks = step(start[rows, None], np.array(places)) == size
            yield f"{size} steps from {whose} last", marks
            for lead in range(count) if whose == "own" and count <= 4 else ():
                yield f"{size} steps from own last, {lead} from theirs", marks & (outcome[rows, None] == lead)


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


def _shares(counts: Floats) -> Floats:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))
