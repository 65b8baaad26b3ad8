"""Chooses and fits an equation. Every choice rests on predictions for rows that the fit has not seen."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from som_agents.opponents.learned.calibration import calibrate
from som_agents.opponents.learned.ensemble_members import Recipe, fit_member
from som_agents.opponents.learned.equation import blend, evaluate
from som_agents.opponents.learned.features import LAST, SAME_STATE, SAME_STEP, USUAL, WHO, Inputs, inputs_for
from som_agents.opponents.learned.format import Equation, Layout, Member
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, codes, label_key

FEWEST_ROWS = 6

_FOLDS, _CUTS = 5, (0.4, 0.55, 0.7, 0.85, 1.0)
_ROWS_FOR_TREES, _ROWS_FOR_A_CAP = 40, 30
_ROWS_TO_CHOOSE, _ROWS_TO_FIT, _CELLS_TO_FIT = 6000, 40_000, 4_000_000
_ROWS_TO_SHUFFLE = 20_000
_VOTES, _FEWEST_EPISODES = 10, 3

Fold = tuple[Indices, Indices]


@dataclass(frozen=True)
class Design:
    """What cross-validation chose, and what it measured."""

    weights: dict[Recipe, float]
    spread: list[float]
    misses: list[float]
    effects: dict[str, float]
    """For each node, the share of the error with that node shuffled which knowing it removes."""
    rows: Indices
    errors: Floats
    """Of each of `rows`, while it was held out."""
    guesses: Floats


def choose(moves: Moves, rows: Indices, layout: Layout, *, trees: bool = True) -> Design:
    rows = _sample(rows, _ROWS_TO_CHOOSE)
    inputs, actions = inputs_for(Lookback(moves), rows, layout), action_table(moves, rows, layout)
    folds = list(_folds(moves, rows, layout))
    held = np.concatenate([test for _, test in folds])
    recipes = _recipes(inputs, actions, layout, trees=trees and len(rows) >= _ROWS_FOR_TREES)
    fitted: list[dict[Recipe, Member]] = []
    guesses: dict[Recipe, list[Floats]] = {recipe: [] for recipe in recipes}
    for train, test in folds:
        seen, unseen = inputs[train], inputs[test]
        fitted.append({recipe: fit_member(recipe, seen, actions[train]) for recipe in recipes})
        for recipe, member in fitted[-1].items():
            guesses[recipe].append(evaluate(member, unseen))
    stacked = {recipe: np.concatenate(parts) for recipe, parts in guesses.items()}
    weights = _vote(stacked, actions[held], layout)
    blended = np.asarray(sum(weight * stacked[recipe] for recipe, weight in weights.items()))
    blends = [[members[recipe] | {"weight": weight} for recipe, weight in weights.items()] for members in fitted]
    effects = _effects(blends, folds, inputs, actions, layout)
    if layout["options"]:
        return Design(weights, [], [], effects, rows[held], 1 - actions[held, blended.argmax(axis=1)], blended)
    values = np.round(blended[:, 0]) if _is_whole(actions) else blended[:, 0]
    found = calibrate(actions[held, 0], values, inputs[held], moves.player[rows[held]], {**layout, "players": []})
    return Design(weights, found.spread, found.misses, effects, rows[held], np.abs(actions[held, 0] - values), blended)


def fit(moves: Moves, rows: Indices, layout: Layout, design: Design) -> Equation:
    lookback, is_number = Lookback(moves), not layout["options"]
    probe = inputs_for(Lookback(moves[rows[:1]]), np.arange(1), layout)
    width = len(probe.columns) + len(probe.by_option) * len(layout["options"] or [])
    some = _sample(rows, min(_ROWS_TO_FIT, _CELLS_TO_FIT // width))
    inputs, actions = inputs_for(lookback, some, layout), action_table(moves, some, layout)
    return Equation(
        layout=layout,
        whole=is_number and _is_whole(moves.action[rows]),
        never_negative=is_number and bool(moves.action[rows].min() >= 0),
        capped_by=[name for name in layout["numbers"] if is_number and _caps(moves, rows, name)],
        spread=design.spread,
        misses=design.misses,
        members=[fit_member(recipe, inputs, actions) | {"weight": share} for recipe, share in design.weights.items()],
    )


def progress(moves: Moves, rows: Indices, *, rounds: bool) -> Floats:
    """For each row, the share of its episode's rounds that have been played once its own has.

    Without common `rounds`, it is the share of its player's own actions.
    """
    episode, shares = codes(moves.episode[rows]), np.zeros(len(rows))
    if not rounds:
        episode = codes(episode * len(rows) + codes(moves.player[rows]))
    for members in np.split(np.argsort(episode, kind="stable"), np.cumsum(np.bincount(episode))[:-1]):
        played, place = np.unique(moves.round[rows[members]], return_inverse=True)
        shares[members] = (place + 1) / len(played)
    return shares


def _sample(rows: Indices, most: int) -> Indices:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def action_table(moves: Moves, rows: Indices, layout: Layout) -> Floats:
    if options := layout["options"]:
        return np.column_stack([moves.action[rows] == label_key(option) for option in options]).astype(float)
    return moves.action[rows, None]


def _is_whole(actions: Floats) -> bool:
    return bool((actions == np.round(actions)).all())


def _caps(moves: Moves, rows: Indices, name: str) -> bool:
    """Whether an observation acts as a limit, as a balance does: never passed, and sometimes nearly reached."""
    limits, actions = moves.variables[name][rows], moves.action[rows]
    is_near = (actions >= 0.9 * limits) & (limits > 0)
    binds = is_near.any() and (limits < actions.max()).any()
    return bool(len(rows) >= _ROWS_FOR_A_CAP and binds and not (actions > limits).any())


def _folds(moves: Moves, rows: Indices, layout: Layout) -> Iterator[Fold]:
    """Whole episodes are held out. With too few of them, later rounds are; with one round, single rows."""
    group = codes(moves.episode[rows])
    if group.max() + 1 < _FEWEST_EPISODES:
        done = progress(moves, rows, rounds=layout["rounds"])
        blocks = [(done <= start, (done > start) & (done <= end)) for start, end in pairwise(_CUTS)]
        if usable := [(train, test) for train, test in blocks if train.sum() > 1 and test.any()]:
            yield from ((np.flatnonzero(train), np.flatnonzero(test)) for train, test in usable)
            return
        group = np.arange(len(rows))
    for fold in range(min(_FOLDS, group.max() + 1)):
        yield np.flatnonzero(group % _FOLDS != fold), np.flatnonzero(group % _FOLDS == fold)


def _recipes(inputs: Inputs, actions: Floats, layout: Layout, *, trees: bool) -> list[Recipe]:
    """The candidates, simplest first: a tie goes to the earlier one."""
    if layout["options"]:
        patterns = bool(inputs.by_option)
        recipes = [Recipe("chances", penalty=penalty, patterns=patterns) for penalty in (None, 30, 1)]
        return [*recipes, Recipe("chances", penalty=1), *[Recipe("chances", trees=True, patterns=patterns)] * trees]
    linear = [Recipe("difference", LAST), Recipe("difference", LAST, 30), Recipe("difference", None, 30)]
    linear += [Recipe("difference", LAST, 1e-4), Recipe("difference", None, 1e-4)]
    boosted = [Recipe("difference", LAST, trees=True), Recipe("difference", None, 30, trees=True)]
    if actions.min() >= 0 and actions.any():
        anchors, wide = [LAST, _best_divisor(inputs, actions[:, 0], layout)], layout.get("wide", False)
        linear += [Recipe("ratio", anchor, 3, wide=wide) for anchor in anchors]
        boosted += [Recipe("ratio", anchor, trees=True, wide=wide) for anchor in anchors]
    if state := _best_state(inputs, actions[:, 0], layout):
        link: Any = "ratio" if actions.min() >= 0 and actions.any() else "difference"
        boosted.append(Recipe(link, SAME_STATE + state, 3, trees=True, wide=layout["wide"]))
        boosted.append(Recipe(link, SAME_STEP + state, trees=True, wide=layout["wide"]))
    return linear + boosted * trees


def _best_state(inputs: Inputs, actions: Floats, layout: Layout) -> str | None:
    """The observation at whose last recurrence the action was clearly more like this one than the last action is."""
    errors = {name: np.nansum(np.abs(inputs.columns[SAME_STATE + name] - actions)) for name in layout.get("states", [])}
    best = min(errors, key=errors.__getitem__, default=None)
    return best if best and errors[best] < 0.9 * np.nansum(np.abs(inputs.columns[LAST] - actions)) else None


def _best_divisor(inputs: Inputs, actions: Floats, layout: Layout) -> str:
    """The observation of which the action is most nearly a steady share, or else the player's usual action."""
    logs = np.log(actions + 0.02 * (actions.min() if layout.get("wide") else actions.mean()))
    positive = [name for name in layout["numbers"] if _is_positive(inputs.columns[name])]
    scatter = {name: float(np.nanstd(logs - np.log(inputs.columns[name]))) for name in positive}
    best = min(scatter, key=scatter.__getitem__, default=None)
    return best if best and scatter[best] < 0.9 * np.std(logs) else USUAL


def _is_positive(column: Floats) -> bool:
    """In every row, apart from a few gaps."""
    return bool((column > 0).mean() > 0.9 and not (column <= 0).any())


def loss(guesses: Floats, actions: Floats, layout: Layout) -> Floats:
    """Absolute error, or the Brier score, which tells chances apart more finely than a miss rate."""
    if layout["options"]:
        return np.asarray(((guesses - actions) ** 2).sum(axis=1))
    if layout.get("wide"):
        return np.asarray(np.abs(np.log(np.maximum(guesses / actions, 0.01)))[:, 0])
    return np.asarray(np.abs(guesses - actions)[:, 0])


def _vote(guesses: dict[Recipe, Floats], actions: Floats, layout: Layout) -> dict[Recipe, float]:
    """Caruana's ensemble selection: add whichever member helps the mean most, and keep the best mean."""
    chosen: list[Recipe] = []
    total, losses = np.zeros(actions.shape), []
    for count in range(1, _VOTES + 1):
        tried = {recipe: loss((total + guess) / count, actions, layout).mean() for recipe, guess in guesses.items()}
        chosen.append(min(tried, key=tried.__getitem__))
        total += guesses[chosen[-1]]
        losses.append(tried[chosen[-1]])
    size = next(index for index, each in enumerate(losses, 1) if each <= min(losses) * 1.001)
    return {recipe: round(votes / size, 12) for recipe, votes in Counter(chosen[:size]).most_common()}


def _effects(
    blends: list[list[Member]], folds: list[Fold], inputs: Inputs, actions: Floats, layout: Layout
) -> dict[str, float]:
    """Shuffle one node's inputs at a time among the held-out rows. All copies are evaluated in one go."""
    nodes = [node for node in dict.fromkeys(inputs.nodes.values()) if node != WHO]
    rng, losses = np.random.default_rng(0), np.zeros(len(nodes) + 1)
    for members, (_, test) in zip(blends, folds, strict=True):
        test = _sample(test, _ROWS_TO_SHUFFLE // len(folds) // len(losses))
        copies, donors = inputs[np.tile(test, len(losses))], rng.integers(len(inputs), size=len(test))
        for name, node in inputs.nodes.items():
            if node != WHO:
                start = nodes.index(node) * len(test)
                copy, real = (
                    (each.columns if name in inputs.columns else each.by_option)[name] for each in (copies, inputs)
                )
                copy[start : start + len(test)] = real[donors]
        found = loss(blend(members, copies), np.tile(actions[test], (len(losses), 1)), layout)
        losses += found.reshape(len(losses), -1).sum(axis=1)
    # Against a floor, or a perfect fit would credit every node with removing its rounding errors.
    floor = 1e-3 * loss(np.tile(actions.mean(axis=0), (len(actions), 1)), actions, layout).sum() + 1e-12
    return {node: float((each - losses[-1]) / max(each, floor)) for node, each in zip(nodes, losses, strict=False)}
