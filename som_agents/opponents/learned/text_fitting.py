"""Turns a column of free text into a score: ridge regression, from its phrases, of what the other inputs miss."""

import re
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Any

import numpy as np

from som_agents.opponents.learned.equation import rounded
from som_agents.opponents.learned.format import WordScore
from som_agents.opponents.learned.history import Column, Floats, Indices
from som_agents.opponents.learned.words import common_features, meaning, phrases, sparse_table

_FOLDS, _MOST_PHRASES, _PHRASES_SHOWN = 5, 800, 10
_THRESHOLDS, _PENALTIES = (4, 2.5, 0), (1, 10, 100)
_LEAST_GAIN, _LEAST_T, _RARE = 0.02, 2, 0.03


@dataclass(frozen=True)
class TextFit:
    score: WordScore
    held_out: Floats
    """Each row's score, from a fit that did not see it."""
    phrases: list[tuple[str, int, Floats]]
    """Those that mattered most: how many rows have each, and how much higher those score than the rest."""


def fit_text(texts: Column, misses: Floats, back: int, embedder: str | None) -> TextFit | None:
    """None if the text does not help on rows that were held out. `misses` has a column for each output."""
    from scipy.sparse import csr_array, hstack

    found = {text: dict.fromkeys(phrases(text), 1.0) for text in set(texts.tolist())}
    rows = [found[text] for text in texts.tolist()]
    names = common_features(rows)
    words = sparse_table(rows, names)
    vectors = _vectors(texts, embedder)
    table, fold = hstack([words, csr_array(vectors)], format="csr"), np.arange(len(rows)) * _FOLDS // len(rows)
    tried = {setting: np.zeros((2, *misses.shape)) for setting in product(_THRESHOLDS, _PENALTIES)}
    for held in (fold == number for number in range(_FOLDS)):
        for setting, (columns, slopes) in _ridges(table[~held], misses[~held], len(names)).items():
            tried[setting][0, held], tried[setting][1, held] = table[held][:, columns] @ slopes[1:], slopes[0]
    losses = {setting: ((misses - parts.sum(axis=0)) ** 2).sum(axis=1) for setting, parts in tried.items()}
    best = min(losses, key=lambda setting: losses[setting].mean())
    before = ((misses - misses.mean(axis=0)) ** 2).sum(axis=1)
    gains = before - losses[best]
    if gains.mean() <= max(_LEAST_GAIN * before.mean(), _LEAST_T * gains.std() / len(gains) ** 0.5):
        return None
    columns, slopes = _ridges(table, misses, len(names))[best]
    kept = columns[columns < len(names)]
    score = WordScore(
        back=1 if back else 0, weights={names[c]: rounded(row, 5) for c, row in zip(kept, slopes[1:], strict=False)}
    )
    if embedder:
        score["embedder"], score["meaning"] = embedder, [rounded(row, 5) for row in slopes[1 + len(kept) :]]
    if (np.asarray(abs(table[:, columns]).sum(axis=1)) == 0).mean() < _RARE:
        score["usual"] = rounded(np.median(table[:, columns] @ slopes[1:], axis=0), 5)
    # Each fold splits the level between its intercept and its words in its own way, so all take the last fit's.
    held_out = tried[best].sum(axis=0) - slopes[0]
    return TextFit(
        score, held_out, _telling([names[c] for c in kept], words[:, kept], table[:, columns] @ slopes[1:], texts)
    )


def _vectors(texts: Column, embedder: str | None) -> Floats:
    if embedder is None:
        return np.zeros((len(texts), 0))
    return np.array([meaning(embedder, text) * bool(text) for text in texts.tolist()])


def _t_values(words: Any, misses: Floats) -> Floats:
    """For each phrase, how far the rows that have it lie from the rest, in standard errors."""
    counts, centred = np.asarray(words.sum(axis=0)), misses - misses.mean(axis=0)
    errors = np.sqrt(counts * (1 - counts / len(misses)))[:, None] * centred.std(axis=0)
    return np.asarray((np.abs(words.T @ centred) / np.where(errors > 0, errors, np.inf)).max(axis=1, initial=0))


def _ridges(table: Any, misses: Floats, phrase_count: int) -> dict[tuple[float, int], tuple[Indices, Floats]]:
    """For each setting, the columns that pass its threshold, and the intercept followed by their slopes."""
    strength = _t_values(table[:, :phrase_count], misses)
    columns = np.append(np.sort(np.argsort(-strength)[:_MOST_PHRASES]), np.arange(phrase_count, table.shape[1]))
    strength, chosen = np.append(strength, np.full(table.shape[1] - phrase_count, np.inf))[columns], table[:, columns]
    means, level = np.asarray(chosen.mean(axis=0)), misses.mean(axis=0)
    gram = (chosen.T @ chosen).toarray() - len(misses) * np.outer(means, means)
    products, fits = chosen.T @ (misses - level), {}
    for threshold, penalty in product(_THRESHOLDS, _PENALTIES):
        kept = np.flatnonzero(strength > threshold)
        slopes = np.linalg.solve(gram[np.ix_(kept, kept)] + penalty * np.eye(len(kept)), products[kept])
        fits[threshold, penalty] = columns[kept], np.vstack([level - means[kept] @ slopes, slopes])
    return fits


def _telling(names: list[str], words: Any, scores: Floats, texts: Column) -> list[tuple[str, int, Floats]]:
    """The phrase that best explains the scores, then the best for the rows that do not have it, and so on."""
    left, chosen = np.ones(len(scores), dtype=bool), list[tuple[str, Column]]()
    # "a" or "of" may predict well, but would tell the reader nothing.
    is_telling = np.array([len(name) > 3 or not name.isascii() for name in names])
    while names and len(chosen) < _PHRASES_SHOWN and left.sum() > 2:
        strength = _t_values(words[left], scores[left]) * is_telling
        has = words[:, [int(strength.argmax())]].toarray()[:, 0] > 0
        if strength.max() < _THRESHOLDS[0] or not (left & ~has).any():
            break
        shift = np.abs(scores[has & left].mean(axis=0) - scores[left & ~has].mean(axis=0)).max()
        if shift < 0.3 * scores.std(axis=0).max():
            break
        chosen.append((_extended(names[strength.argmax()], texts[has]), has))
        left &= ~has
    return [(name, int(has.sum()), scores[has].mean(axis=0) - scores[left].mean(axis=0)) for name, has in chosen]


def _extended(phrase: str, texts: Column) -> str:
    """With the words before and after it that all these texts share."""
    around = [found for text in texts.tolist() if (found := re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text))]
    if not around:
        return phrase
    before = _shared_start([f" {found.string[: found.start()]}"[::-1][:30] for found in around])[::-1]
    after = _shared_start([f"{found.string[found.end() :]} "[:30] for found in around])
    whole = before[before.find(" ") :] * (" " in before) + phrase + after[: after.rfind(" ") + 1]
    return re.sub(r"\s*\([^)]*$", "", whole).strip()


def _shared_start(texts: list[str]) -> str:
    return "".join(
        letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    )
