"""A belief about something hidden and fixed in an actor, which sharpens with each row of an episode.

Each row scores the trait's values. The belief is the softmax of the scores so far, its player's and the others'.
An order is scored as the sum over its items, each at its rank. Any other trait has one rank.
The scores come from one logistic regression of each item's rank on the evidence so far.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from som_agents.opponents.learned.format import Row, Scale, Trait, TraitLayout, name_key, rounded
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, at, codes, is_numeric
from som_agents.opponents.learned.regression import quietly
from som_agents.opponents.learned.trait_evidence import OTHER, SAYS, THIS, Features, evidence_in
from som_agents.opponents.learned.words import common_features, is_text, sparse_table, t_values

MOST_ITEMS = 6

_MOST_ROWS_READ, _ROWS_AT_ONCE, _MOST_CASES, _MOST_ROW_FEATURES, _PHRASES_SHOWN = 200, 20_000, 30_000, 2500, 8
_FOLDS, _DAMPING, _PENALTIES = 3, 0.4, (40, 1)
# A smaller scale is a higher penalty: on words wherever they stand, and on all that the others' rows say.
_WORD_SCALE, _PARTNER_SCALE = 0.2, 0.4


def value_names(trait: Trait) -> list[str]:
    return [*map(trait["separator"].join, permutations(trait["items"]))] if trait["separator"] else trait["items"]


def placings(trait: Trait) -> Floats:
    """For each value, a 1 for each item and rank that it holds."""
    items = np.eye(len(trait["items"]))
    return np.array([np.transpose(order).ravel() for order in permutations(items)]) if trait["separator"] else items


def beliefs(trait: Trait, moves: Moves) -> tuple[Floats, Indices]:
    """For each row, the chances of the values once it is known, and how many of its player's rows that makes."""
    from scipy.special import softmax

    count, table = len(trait["items"]), placings(trait)
    totals, so_far = np.zeros((len(moves), table.shape[1])), np.zeros(len(moves), dtype=np.intp)
    batch = (np.bincount(episode := codes(moves.episode)).cumsum() // _ROWS_AT_ONCE)[episode]

    def scored(rows: Sequence[Features], weights: Mapping[str, list[float]], width: int) -> Any:
        return sparse_table(rows, weights) @ np.array(list(weights.values())).reshape(-1, 2 * width)

    for rows in (np.flatnonzero(batch == number) for number in np.unique(batch)):
        of_row, of_item = evidence_in(moves[rows], trait["layout"], trait["items"])
        by_item = scored(of_item, trait["of_item"], table.shape[1] // count).reshape(len(rows), count, 2, -1)
        scores = by_item.swapaxes(1, 2).reshape(len(rows), 2, -1)
        scores += scored(of_row, trait["of_row"], table.shape[1]).reshape(len(rows), 2, -1)
        own, others = _rows_so_far(moves[rows], trait["damping"])
        totals[rows], so_far[rows] = own @ scores[:, 0] + others @ scores[:, 1], np.diff(own.indptr)
    return softmax((totals + trait["prior"]) @ table.T, axis=1), so_far


def _rows_so_far(moves: Moves, damping: float) -> list[Any]:
    """Matrices that add up the rows known at each row: its actor's so far, and the others' earlier ones.

    Sums are divided by their count to the power `damping`, as rows tend to repeat each other.
    """
    from scipy.sparse import csr_array

    lookback, rows, found = Lookback(moves), np.arange(len(moves)), []
    most = min(_MOST_ROWS_READ, np.bincount(lookback.episode).max())
    own, anyones = (lookback.earlier(keys, rows, most, rows >= 0) for keys in (lookback.seat, lookback.episode))
    others = np.where(lookback.seat[anyones] == lookback.seat[:, None], -1, anyones)
    for window in (np.column_stack([rows, own]), others):
        lines = np.nonzero(window >= 0)[0].astype(np.int32)
        weights = np.bincount(lines)[lines] ** -float(damping)
        found.append(csr_array((weights, (lines, window[window >= 0].astype(np.int32))), shape=(len(rows), len(rows))))
    return found


def priorities(memory: Mapping[str, Any], history: Iterable[Any], player: str, items: list[str]) -> dict[str, float]:
    """By the trait model in an agent's memory, if it has one: the chance that each item comes first for the player."""
    from scipy.special import softmax

    trait: Trait | None = (memory.get("learned") or {}).get("trait")
    if trait is None or not 2 <= len(items) <= MOST_ITEMS:
        return {}
    if trait["separator"] and sorted(map(name_key, items)) != sorted(map(name_key, trait["items"])):
        # The scorer that all items share carries over to other items. What was learned of particular ones does not.
        old, new = (np.linspace(0, 1, len(each)) for each in (trait["items"], items))
        stretch = np.kron(np.eye(2), np.array([np.interp(new, old, rank) for rank in np.eye(len(old))]))
        of_item = {name: (weights @ stretch).tolist() for name, weights in trait["of_item"].items()}
        trait = {**trait, "items": items, "of_item": of_item, "of_row": {}, "prior": [0.0] * len(items) ** 2}
    rows, table = [], placings(trait)
    for index, event in enumerate(history):
        action, texts = event["action"], trait["layout"]["texts"]
        fields = action if isinstance(action, Mapping) else {event.get("kind", "action"): action}
        variables = {name_key(name): value for name, value in {**event.get("variables", {}), **fields}.items()}
        if texts and variables.keys().isdisjoint(texts):
            variables[texts[0]] = action if isinstance(action, str) else variables.get("message")
        rows.append(Row(episode="", round=index, player=event["player"], action=None, variables=variables))
    own = [index for index, row in enumerate(rows) if row["player"] == player]
    chances = beliefs(trait, Moves.of(rows, trait["layout"]))[0][own[-1]] if own else softmax(table @ trait["prior"])
    first = dict(zip(map(name_key, trait["items"]), (chances @ table).reshape(len(trait["items"]), -1), strict=True))
    return {item: float(first[name_key(item)][0]) for item in items if name_key(item) in first}


def trait_layout(moves: Moves, embedder: str | None) -> TraitLayout:
    layout = TraitLayout(numbers={}, labels=[], texts=[], embedder=embedder)
    lookback, rows = Lookback(moves), np.arange(len(moves))
    previous = lookback.earlier(lookback.seat, rows, 1, rows >= 0)[:, 0]
    for name, column in sorted(moves.variables.items()):
        if is_text(column):
            layout["texts"].append(name)
        elif not is_numeric(column) and 1 < len(set(column.tolist())) <= len(column) // 3:
            layout["labels"].append(name)
        elif is_numeric(column) and len(np.unique(known := column[~np.isnan(column)])) > 1:
            steps = np.abs(column - at(column, previous))
            step = steps[steps > 0].mean() if (steps > 0).any() else known.std()
            centre, unit, step = rounded([known.mean(), known.std(), step])
            cuts = sorted(set(rounded(np.quantile(known, [0.2, 0.4, 0.6, 0.8], method="lower"), 4)))
            layout["numbers"][name] = Scale(centre=centre, unit=unit, step=step, cuts=cuts)
    return layout


def fit_trait(
    blank: Trait, moves: Moves, truth: Indices, settled: Mapping[str, float] | None = None
) -> tuple[Trait, dict[str, Any]]:
    """The trait with its weights, and its part of the report. `truth` is the place of each row's value, or -1.

    Cross-validation chooses the penalty, and the sharpness that calibrates the chances, unless they are `settled`.
    """
    from scipy.sparse import diags_array, eye_array, hstack, kron
    from scipy.special import softmax
    from sklearn.linear_model import LogisticRegression

    items, separator, count = blank["items"], blank["separator"], len(blank["items"])
    sample, table = _manageable(moves, _MOST_CASES // count), placings(blank)
    moves, truth, lookback = moves[sample], truth[sample], Lookback(moves[sample])
    evidence, sums = evidence_in(moves, blank["layout"], items), _rows_so_far(moves, _DAMPING)
    row_names, item_names = common_features(evidence[0], _MOST_ROW_FEATURES), common_features(evidence[1])
    of_row, of_item = sparse_table(evidence[0], row_names), sparse_table(evidence[1], item_names)
    # A case is one item in one row. Each item has weights of its own on the row's features, and all share the rest.
    each, by_row = eye_array(count), [_WORD_SCALE if name.startswith(SAYS) else 1 for name in row_names]
    scales = np.append(np.repeat(by_row, count), np.ones(len(item_names)))
    scales = np.concatenate([np.ones(count), scales, _PARTNER_SCALE * scales])
    blocks = (block for side in sums for block in (kron(side @ of_row, each, "csr"), kron(side, each, "csr") @ of_item))
    design = hstack([kron(np.ones((len(moves), 1)), each), *blocks], format="csr") @ diags_array(scales)
    places, known = table[truth].reshape(len(moves) * count, -1), truth >= 0
    ranks = places.argmax(axis=1) if separator else places[:, 0].astype(int)
    # A long episode is not that much more evidence about one trait.
    weights = np.minimum(1, 8 / np.bincount(lookback.seat))[lookback.seat] * known

    def solved(rows: Any, penalty: float) -> Floats:
        cases = np.flatnonzero(np.repeat(rows & known, count))
        with quietly():
            fit = LogisticRegression(C=1 / penalty, fit_intercept=False, max_iter=30)
            slopes = fit.fit(design[cases], ranks[cases], np.repeat(weights, count)[cases]).coef_.T
        return np.asarray(np.hstack([0 * slopes, slopes]) if slopes.shape[1] < places.shape[1] else slopes)

    unit, tried = lookback.episode if lookback.episode.max() >= 4 else lookback.seat, {}
    fold, rows = np.searchsorted(np.unique(unit[known]), unit) % _FOLDS, np.arange(len(moves))
    for penalty in () if settled else _PENALTIES:
        by_fold = np.array([design @ solved(fold != held, penalty) for held in range(_FOLDS)])
        scores = by_fold.reshape(_FOLDS, len(moves), -1)[fold, rows] @ table.T
        error = float((scores.argmax(axis=1) != truth)[known].mean())
        for sharpness in np.geomspace(0.25, 4, 17).tolist():
            loss = -weights @ np.log(softmax(sharpness * scores, axis=1)[rows, truth] + 1e-300)
            tried[loss] = {"error": error, "penalty": penalty, "sharpness": sharpness}
    best = settled or tried[min(tried)]
    slopes = (best["sharpness"] * scales[:, None] * solved(known, best["penalty"])).round(4)
    on_rows, on_items = np.split(slopes[count:].reshape(2, -1, slopes.shape[1]), [len(row_names) * count], axis=1)
    trait: Trait = {**blank, "damping": _DAMPING, "prior": slopes[:count].ravel().tolist()}
    trait["of_row"] = dict(zip(row_names, np.hstack([*on_rows.reshape(2, -1, table.shape[1])]).tolist(), strict=True))
    trait["of_item"] = dict(zip(item_names, np.hstack([*on_items]).tolist(), strict=True))
    if item_names and separator:
        named = np.flatnonzero(np.repeat(known, count) & (np.diff(of_item.indptr) > 0))
        ends = {"an item comes first": places[named, 0], "an item comes last": places[named, -1]}
        cues = {title: _cues(item_names, of_item[named], holds) for title, holds in ends.items()}
    else:
        titles = [f"{item} comes first" if separator else item for item in items]
        cues = {title: _cues(row_names, of_row[known], places[i::count, 0][known]) for i, title in enumerate(titles)}
    validation = {"trained_on": len(moves), "rows": int(known.sum()), **best}
    return trait, {"validation": validation, "evidence": {title: names for title, names in cues.items() if names}}


def _manageable(moves: Moves, most: int) -> Indices:
    """All the rows, or the first ones of each actor in a sample of the episodes."""
    lookback = Lookback(moves)
    unit = lookback.episode if lookback.episode.max() >= 50 else lookback.seat
    rows = np.flatnonzero(lookback.earlier(lookback.seat, np.arange(len(moves)), 60, unit >= 0)[:, -1] < 0)
    shuffled = np.random.default_rng(0).permutation(unit.max() + 1)
    sizes = np.bincount(unit[rows], minlength=len(shuffled))[shuffled]
    return rows[np.isin(unit[rows], shuffled[sizes.cumsum() - sizes < most])]


def _cues(names: Sequence[str], table: Any, holds: Floats) -> list[str]:
    """The phrases and events that are clearly more common where this holds. A phrase takes the place of its parts."""
    strength, shown = t_values(table, holds) if names and len(holds) else np.zeros(0), list[str]()
    for place in (place for place in np.argsort(-strength, kind="stable")[:500] if strength[place] > 3):
        name, is_event = names[place], np.ptp(table[:, [place]].data) == 0
        is_as_written = not re.search(rf"^({SAYS})?(meaning |\()|…|{THIS}\)$|^{THIS}$", name)
        # In a phrase, a number or a mark says little without the rest of its sentence.
        is_fragment = (THIS in name or SAYS in name) and re.search(r"\d|(^| )[^\w<]( |$)", name)
        if is_event and is_as_written and not is_fragment and not any(name in other for other in shown):
            shown = [*(other for other in shown if other not in name), name]
        if len(shown) == _PHRASES_SHOWN:
            break
    return [name.removeprefix(SAYS).replace(THIS, "ITEM").replace(OTHER, "ANOTHER") for name in shown]
