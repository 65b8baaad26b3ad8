"""Fits a trait model. Its settings are chosen by cross-validation over whole episodes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.opponents.learned.equation import rounded, softmax
from som_agents.opponents.learned.format import Scale, Trait, TraitLayout
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, codes, is_numeric, label_key
from som_agents.opponents.learned.trait_evidence import OTHER, SAYS, THIS, evidence_in
from som_agents.opponents.learned.traits import MOST_ITEMS, RowsSoFar, is_readable, orders_of, placings
from som_agents.opponents.learned.words import common_features, is_text, sparse_table

_SEPARATORS = (" -> ", " > ", ">", " → ", "→", " | ", "|", "; ", ";", ", ", ",", " / ", "/", " - ", "-", " ")
_FOLDS, _ITERATIONS, _MOST_ROWS, _MOST_ROWS_A_SEAT = 5, 30, 10_000, 200
_PARTNER_WEIGHT = 0.4
_PHRASES_SHOWN, _MOST_ROW_FEATURES = 8, 2500
_TRIED: dict[str, tuple[float, ...]] = {"penalty": (200, 30, 5, 0.5), "word_weight": (0.2, 1), "damping": (0.4, 0, 0.8)}


@dataclass(frozen=True)
class Settings:
    penalty: float = 30
    word_weight: float = 0.2
    """Of words wherever they stand, beside those near an item's name."""
    damping: float = 0.4


@dataclass(frozen=True)
class Validation:
    settings: Settings
    sharpness: float
    """The factor on the scores that makes held-out beliefs calibrated."""
    rows: int
    error: float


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


class TraitFit:
    """The rows to learn from, as sparse tables. Their action is the trait, and is empty where it is unknown."""

    def __init__(self, name: str, moves: Moves, values: Values, layout: TraitLayout) -> None:
        moves = moves[_manageable(moves)]
        self._name, self._values, self._layout, self._so_far = name, values, layout, RowsSoFar(moves)
        self._truth = np.array([values.index.get(key, -1) for key in moves.action.tolist()])
        self._table = placings(len(values.items), is_order=bool(values.separator))
        evidence = evidence_in(moves, layout, values.items)
        self._row_names = common_features(evidence.of_row, _MOST_ROW_FEATURES)
        self._item_names = common_features(evidence.of_item)
        self._is_word = np.array([name.startswith(SAYS) for name in self._row_names], dtype=bool)
        self._of_row = sparse_table(evidence.of_row, self._row_names)
        self._of_item = sparse_table(evidence.of_item, self._item_names)
        episode = codes(moves.episode)
        seat = codes(episode * len(moves) + codes(moves.player))
        self._fold = (episode if episode.max() + 1 >= _FOLDS else seat) % _FOLDS
        # A long episode is not that much more evidence about one trait.
        self._row_weight = np.minimum(1, 8 / np.bincount(seat))[seat] * (self._truth >= 0)

    def choose(self) -> Validation:
        """Tries one setting at a time, and keeps the value with the least held-out log loss."""
        best, tried = Settings(), {}
        for name, values in _TRIED.items():
            if name == "word_weight" and not self._layout["texts"]:
                continue
            for settings in (replace(best, **{name: value}) for value in values):
                if settings not in tried:
                    tried[settings] = self._validate(settings)
            best = min(tried, key=lambda settings: tried[settings][0])
        return tried[best][1]

    def fit(self, chosen: Validation) -> Trait:
        settings = chosen.settings
        prior, of_row, of_item = self._unpack(chosen.sharpness * self._solve(settings, self._row_weight), settings)
        return Trait(
            name=self._name,
            items=self._values.items,
            separator=self._values.separator,
            layout=self._layout,
            damping=settings.damping,
            prior=rounded(prior, 4),
            of_row=dict(zip(self._row_names, of_row.round(4).tolist(), strict=True)),
            of_item=dict(zip(self._item_names, of_item.round(4).tolist(), strict=True)),
        )

    def phrases(self, trait: Trait) -> dict[str, list[str]]:
        """What in a player's own rows speaks most for each value, or for an item's coming first or last."""
        count, found = len(trait["items"]), {}
        ranks = count if trait["separator"] else 1
        if self._item_names and trait["separator"]:
            weights = np.array(list(trait["of_item"].values()))
            for title, sign in (("an item comes first", 1), ("an item comes last", -1)):
                found[title] = _strongest(
                    self._item_names, sign * (weights[:, 0] - weights[:, ranks - 1]), self._of_item
                )
        elif self._row_names:
            weights = np.array(list(trait["of_row"].values()))[:, : count * ranks : ranks]
            for item, column in zip(trait["items"], weights.T, strict=True):
                found[item + " comes first" * (ranks > 1)] = _strongest(self._row_names, column, self._of_row)
        return {title: names for title, names in found.items() if names}

    def _validate(self, settings: Settings) -> tuple[float, Validation]:
        scores = np.zeros((len(self._truth), len(self._table)))
        for held in (self._fold == fold for fold in np.unique(self._fold)):
            scores[held] = self._scores(self._solve(settings, self._row_weight * ~held), settings)[held]
        losses = {factor: self._loss(factor * scores, self._row_weight)[0] for factor in np.geomspace(0.25, 4, 17)}
        sharpness, known = min(losses, key=losses.__getitem__), self._truth >= 0
        error = float((scores.argmax(axis=1) != self._truth)[known].mean())
        return losses[sharpness], Validation(settings, float(sharpness), int(known.sum()), error)

    def _solve(self, settings: Settings, row_weight: Floats) -> Floats:
        from scipy.optimize import minimize

        size, count, width = len(self._truth), len(self._values.items), self._table.shape[1]

        def objective(flat: Floats) -> tuple[float, Floats]:
            loss, slopes = self._loss(self._scores(flat, settings), row_weight)
            both = np.stack(self._so_far.gradients(slopes @ self._table, settings.damping), axis=1)
            by_item = both.reshape(size, 2, count, -1).swapaxes(1, 2).reshape(size * count, -1)
            parts = slopes.sum(axis=0) @ self._table, self._of_row.T @ both.reshape(size, -1), self._of_item.T @ by_item
            gradient = np.concatenate([part.ravel() for part in self._scaled(*parts, settings)])
            return loss + settings.penalty / 2 * float(flat @ flat), gradient + settings.penalty * flat

        start = np.zeros(width * (1 + 2 * len(self._row_names)) + 2 * width // count * len(self._item_names))
        options: Any = {"maxiter": _ITERATIONS, "maxcor": 5}
        return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)

    def _unpack(self, flat: Floats, settings: Settings) -> tuple[Floats, Floats, Floats]:
        width = self._table.shape[1]
        prior, of_row, of_item = np.split(flat, [width, width * (1 + 2 * len(self._row_names))])
        ranks = width // len(self._values.items)
        return self._scaled(prior, of_row.reshape(-1, 2 * width), of_item.reshape(-1, 2 * ranks), settings)

    def _scaled(self, prior: Floats, of_row: Floats, of_item: Floats, settings: Settings) -> tuple[Any, Any, Any]:
        """A smaller scale is a higher penalty: on loose words, and on all that the others' rows say."""
        by_row = np.where(self._is_word, settings.word_weight, 1)[:, None]
        sides = [np.repeat([1, _PARTNER_WEIGHT], part.shape[1] // 2) for part in (of_row, of_item)]
        return prior, of_row * by_row * sides[0], of_item * sides[1]

    def _scores(self, flat: Floats, settings: Settings) -> Floats:
        prior, of_row, of_item = self._unpack(flat, settings)
        size, count = len(self._truth), len(self._values.items)
        scores = (self._of_item @ of_item).reshape(size, count, 2, -1).swapaxes(1, 2).reshape(size, 2, -1)
        scores = scores + (self._of_row @ of_row).reshape(size, 2, -1)
        return np.asarray((self._so_far.totals(scores[:, 0], scores[:, 1], settings.damping) + prior) @ self._table.T)

    def _loss(self, scores: Floats, row_weight: Floats) -> tuple[float, Floats]:
        """The log loss, and its slopes."""
        chances, truth = softmax(scores), (np.arange(len(scores)), self._truth)
        loss = -row_weight @ np.log(chances[truth] + 1e-300)
        chances[truth] -= 1
        return float(loss), chances * row_weight[:, None]


def _manageable(moves: Moves) -> Indices:
    """All the rows, or the first ones of each player in a sample of the episodes."""
    episode = codes(moves.episode)
    unit = episode if episode.max() >= 50 else codes(episode * len(moves) + codes(moves.player))
    rows = np.flatnonzero(RowsSoFar(moves).own_rows <= _MOST_ROWS_A_SEAT)
    shuffled = np.random.default_rng(0).permutation(unit.max() + 1)
    sizes = np.bincount(unit[rows], minlength=len(shuffled))[shuffled]
    return rows[np.isin(unit[rows], shuffled[sizes.cumsum() - sizes < _MOST_ROWS])]


def _strongest(names: Sequence[str], weights: Floats, table: Any) -> list[str]:
    """By weight, and by how often a feature occurs. A phrase takes the place of its parts."""
    strength, shown = weights * np.asarray(abs(table).sum(axis=0)) ** 0.25, list[str]()
    for name in (names[index] for index in np.argsort(-strength, kind="stable")[:500] if strength[index] > 0):
        # In a phrase, a number or a mark says little without the rest of its sentence.
        is_fragment = (THIS in name or SAYS in name) and re.search(r"\d|(^| )[^\w<]( |$)", name)
        if is_readable(name) and not is_fragment and not any(name in other for other in shown):
            shown = [*(other for other in shown if other not in name), name]
        if len(shown) == _PHRASES_SHOWN:
            break
    return [name.removeprefix(SAYS).replace(THIS, "ITEM").replace(OTHER, "ANOTHER") for name in shown]
