"""Fits a trait model: one logistic regression of each item's rank on the evidence so far."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.opponents.learned.format import Scale, Trait, TraitLayout
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, is_numeric, label_key
from som_agents.opponents.learned.members import softmax
from som_agents.opponents.learned.regression import quietly, rounded
from som_agents.opponents.learned.trait_evidence import OTHER, SAYS, THIS, evidence_in
from som_agents.opponents.learned.traits import MOST_ITEMS, is_readable, orders_of, placings, rows_so_far
from som_agents.opponents.learned.words import common_features, is_text, sparse_table, t_values

_SEPARATORS = (" -> ", " > ", ">", " → ", "→", " | ", "|", "; ", ";", ", ", ",", " / ", "/", " - ", "-", " ")
_FOLDS, _MOST_CASES, _PHRASES_SHOWN, _MOST_ROW_FEATURES = 3, 30_000, 8, 2500
_DAMPING, _PENALTIES = 0.4, (40, 1)
# A smaller scale is a higher penalty: on words wherever they stand, and on all that the others' rows say.
_WORD_SCALE, _PARTNER_SCALE = 0.2, 0.4


@dataclass(frozen=True)
class Values:
    items: list[str]
    separator: str
    index: dict[str, int]
    """The place among all values of each one that the log has, by its key."""


def values_of(spellings: Mapping[str, str]) -> Values:
    """The values are orders if each lists the same items."""
    spellings = {key: text for key, text in sorted(spellings.items()) if key}
    for separator in _SEPARATORS:
        mark = separator.strip() or None
        lists = {key: [item.strip(" ()[]'\"") for item in text.split(mark)] for key, text in spellings.items()}
        items = sorted(next(iter(lists.values())), key=label_key)
        keys = [*map(label_key, items)]
        is_list = any(separator in text for text in spellings.values()) and 2 <= len({*keys} - {""}) == len(keys)
        if is_list and len(keys) <= MOST_ITEMS and all(sorted(map(label_key, got)) == keys for got in lists.values()):
            orders = orders_of(len(keys))
            places = {key: tuple(keys.index(label_key(item)) for item in listed) for key, listed in lists.items()}
            return Values(items, separator, {key: orders.index(order) for key, order in places.items()})
    return Values(list(spellings.values()), "", {key: index for index, key in enumerate(spellings)})


def trait_layout(moves: Moves, embedder: str | None) -> TraitLayout:
    layout = TraitLayout(numbers={}, labels=[], texts=[], embedder=embedder)
    previous = Lookback(replace(moves, action=np.zeros(len(moves)))).own(np.arange(len(moves)))[:, 0]
    for name, column in sorted(moves.variables.items()):
        if is_text(column):
            layout["texts"].append(name)
        elif not is_numeric(column):
            layout["labels"] += [name] * (1 < len(set(column.tolist())) <= len(column) // 3)
        elif len(np.unique(known := column[~np.isnan(column)])) > 1:
            steps = np.abs(column - np.append(column, np.nan)[previous])
            step = steps[steps > 0].mean() if (steps > 0).any() else known.std()
            centre, unit, step = rounded([known.mean(), known.std(), step])
            cuts = sorted(set(rounded(np.quantile(known, [0.2, 0.4, 0.6, 0.8], method="lower"), 4)))
            layout["numbers"][name] = Scale(centre=centre, unit=unit, step=step, cuts=cuts)
    return layout


def fit_trait(
    name: str, moves: Moves, values: Values, layout: TraitLayout, settled: tuple[float, float] | None = None
) -> tuple[Trait, dict[str, Any]]:
    """The model, and its part of the report. The rows' action is the trait, and is empty where it is unknown.

    Cross-validation chooses the penalty, and the sharpness that calibrates the chances, unless they are `settled`.
    """
    from scipy.sparse import diags_array, eye_array, hstack, kron
    from sklearn.linear_model import LogisticRegression

    count, table = len(values.items), placings(len(values.items), is_order=bool(values.separator))
    moves = moves[_manageable(moves, _MOST_CASES // count)]
    lookback, truth = Lookback(moves), np.array([values.index.get(key, -1) for key in moves.action.tolist()])
    evidence, sums = evidence_in(moves, layout, values.items), rows_so_far(moves, _DAMPING)
    row_names, item_names = common_features(evidence.of_row, _MOST_ROW_FEATURES), common_features(evidence.of_item)
    of_row, of_item = sparse_table(evidence.of_row, row_names), sparse_table(evidence.of_item, item_names)
    # A case is one item in one row. Each item has weights of its own on the row's features, and all share the rest.
    each, by_row = eye_array(count), [_WORD_SCALE if name.startswith(SAYS) else 1 for name in row_names]
    scales = np.append(np.repeat(by_row, count), np.ones(len(item_names)))
    scales = np.concatenate([np.ones(count), scales, _PARTNER_SCALE * scales])
    blocks = (block for side in sums for block in (kron(side @ of_row, each, "csr"), kron(side, each, "csr") @ of_item))
    design = hstack([kron(np.ones((len(moves), 1)), each), *blocks], format="csr") @ diags_array(scales)
    places = table[truth].reshape(len(design.indptr) - 1, -1)
    ranks = places.argmax(axis=1) if values.separator else places[:, 0].astype(int)
    # A long episode is not that much more evidence about one trait.
    weights = np.minimum(1, 8 / np.bincount(lookback.seat))[lookback.seat] * (truth >= 0)

    def solved(rows: Any, penalty: float) -> Floats:
        cases = np.flatnonzero(np.repeat(rows & (truth >= 0), count))
        with quietly():
            fit = LogisticRegression(C=1 / penalty, fit_intercept=False, max_iter=30)
            slopes = fit.fit(design[cases], ranks[cases], np.repeat(weights, count)[cases]).coef_.T
        return np.asarray(np.hstack([0 * slopes, slopes]) if slopes.shape[1] < places.shape[1] else slopes)

    fold, tried = (lookback.episode if lookback.episode.max() >= 4 else lookback.seat), {}
    fold = np.searchsorted(np.unique(fold[truth >= 0]), fold) % _FOLDS
    for penalty in () if settled else _PENALTIES:
        by_fold = np.array([design @ solved(fold != held, penalty) for held in range(_FOLDS)])
        scores = by_fold.reshape(_FOLDS, len(moves), -1)[fold, np.arange(len(moves))] @ table.T
        for sharpness in np.geomspace(0.25, 4, 17):
            chances = softmax(sharpness * scores)
            loss = -weights @ np.log(chances[np.arange(len(truth)), truth] + 1e-300)
            tried[loss] = penalty, sharpness, float((chances.argmax(axis=1) != truth)[truth >= 0].mean())
    penalty, sharpness, error = (*settled, None) if settled else tried[min(tried)]
    slopes = (sharpness * scales[:, None] * solved(fold >= 0, penalty)).round(4)
    on_rows, on_items = np.split(slopes[count:].reshape(2, -1, slopes.shape[1]), [len(row_names) * count], axis=1)
    on_rows = np.hstack([side.reshape(-1, table.shape[1]) for side in on_rows])
    trait = Trait(
        name=name,
        items=values.items,
        separator=values.separator,
        layout=layout,
        damping=_DAMPING,
        prior=slopes[:count].ravel().tolist(),
        of_row=dict(zip(row_names, on_rows.tolist(), strict=True)),
        of_item=dict(zip(item_names, np.hstack(list(on_items)).tolist(), strict=True)),
    )
    known = np.flatnonzero(truth >= 0)
    if item_names and values.separator:
        named = np.flatnonzero(np.repeat(truth >= 0, count) & (np.diff(of_item.indptr) > 0))
        ends = {"an item comes first": places[named, 0], "an item comes last": places[named, -1]}
        cues = {title: _cues(item_names, of_item[named], holds) for title, holds in ends.items()}
    else:
        titles = [item + " comes first" * bool(values.separator) for item in values.items]
        cues = {t: _cues(row_names, of_row[known], places[known * count + i, 0]) for i, t in enumerate(titles)}
    validation = {"trained_on": len(moves), "rows": len(known), "error": error, "penalty": penalty}
    evidence_found = {title: names for title, names in cues.items() if names}
    return trait, {"validation": validation | {"sharpness": float(sharpness)}, "evidence": evidence_found}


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
        # In a phrase, a number or a mark says little without the rest of its sentence.
        is_fragment = (THIS in name or SAYS in name) and re.search(r"\d|(^| )[^\w<]( |$)", name)
        if is_event and is_readable(name) and not is_fragment and not any(name in other for other in shown):
            shown = [*(other for other in shown if other not in name), name]
        if len(shown) == _PHRASES_SHOWN:
            break
    return [name.removeprefix(SAYS).replace(THIS, "ITEM").replace(OTHER, "ANOTHER") for name in shown]
