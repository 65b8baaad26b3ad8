"""Free text as words and phrases, optionally as an embedder's vectors, and as a score that is fitted to them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.opponents.learned.format import WordScore, rounded
from som_agents.opponents.learned.history import Column, Floats, is_numeric

# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:'\w+)?|[^\w\s]")
_MOST_TOKENS, _FEWEST_TEXTS, _FEWEST_WORDS, _RAREST_FEATURE, _MOST_FEATURES = 300, 6, 2, 3, 20_000
_EMBEDDING_LENGTH, _FOLDS, _LEAST_T, _PHRASES_SHOWN = 4.0, 5, 2.8, 10


def tokens(text: str) -> list[str]:
    """The words and marks of a text that `label_key` has put in lower case."""
    return _TOKEN.findall(text[: 20 * _MOST_TOKENS].replace("’", "'"))[:_MOST_TOKENS]


def phrases(text: str) -> dict[str, float]:
    """A 1 for each word, and for each pair of neighbouring words."""
    found = tokens(text)
    words = (token for token in found if not token.isascii() or token[0].isalnum())
    pairs = (f"{first} {second}" for first, second in pairwise(found) if first[0].isalnum() and second[0].isalnum())
    return dict.fromkeys([*words, *pairs], 1.0)


def is_text(column: Column) -> bool:
    """Whether a column holds sentences, rather than a few labels or one code for each row."""
    texts = [] if is_numeric(column) else [text for text in dict.fromkeys(column.tolist()) if text][:200]
    words = sum(token.isalpha() for text in texts for token in tokens(text))
    return len(texts) >= _FEWEST_TEXTS and words >= _FEWEST_WORDS * len(texts)


@lru_cache(maxsize=50_000)
def meaning(embedder: str, text: str) -> Floats:
    """The text's embedding, scaled to weigh about as much as a short sentence's phrases."""
    from som_agents.retrieval.embedder import embed

    vector = np.array(embed(embedder, text))
    return np.asarray(_EMBEDDING_LENGTH * vector / np.linalg.norm(vector))


def common_features(rows: Iterable[Iterable[str]], most: int = _MOST_FEATURES) -> list[str]:
    counts = Counter(name for row in rows for name in row)
    return [name for name, count in counts.most_common(most) if count >= _RAREST_FEATURE]


def sparse_table(rows: Sequence[Mapping[str, float]], names: Iterable[str]) -> Any:
    """A row for each of `rows`, and a column for each of the names."""
    from scipy.sparse import csr_array

    place = {name: index for index, name in enumerate(names)}
    cells = [(line, place[name], row[name]) for line, row in enumerate(rows) for name in row if name in place]
    lines, columns, values = np.array(cells, dtype=float).reshape(-1, 3).T
    return csr_array((values, (lines.astype(np.int32), columns.astype(np.int32))), shape=(len(rows), len(place)))


def t_values(table: Any, values: Floats) -> Floats:
    """For each column of a sparse table, its correlation with the values, in standard errors."""
    from sklearn.feature_selection import r_regression

    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(r_regression(table, values)) * np.sqrt(len(values)))


def word_scores(score: WordScore, texts: Column, outputs: int) -> Floats:
    """For each text, the sum of its phrases' weights."""
    weights, scores = score["weights"], {}
    for text in set(texts.tolist()):
        known = [weights[phrase] for phrase in phrases(text) if phrase in weights]
        if text and "embedder" in score:
            if len(vector := meaning(score["embedder"], text)) != len(score["meaning"]):
                raise BadInput(f"This model was not learned with the embedder that is now named {score['embedder']}.")
            known.append(vector @ np.array(score["meaning"]))
        scores[text] = np.sum(known, axis=0) if known else score.get("usual", [0.0] * outputs)
    return np.array([scores[text] for text in texts.tolist()])


def fit_text(texts: Column, misses: Floats, embedder: str | None) -> tuple[WordScore, Floats] | None:
    """Ridge regression of what the other inputs miss, and what it leaves. None unless it helps on held-out rows."""
    from scipy.sparse import hstack
    from sklearn.linear_model import Ridge

    if not (names := common_features(found := [*map(phrases, texts)])):
        return None
    vectors = np.array([meaning(embedder, text) * bool(text) if embedder else [0.0] for text in texts.tolist()])
    words, fold = sparse_table(found, names), np.arange(len(texts)) * _FOLDS // len(texts)
    table = hstack([words, vectors], format="csr")

    def fitted(rows: Column) -> tuple[Any, Any]:
        strength = np.abs([t_values(words[rows], each) for each in misses[rows].T]).max(axis=0)
        kept = np.append(np.flatnonzero(strength > _LEAST_T), len(names) + np.arange(vectors.shape[1]))
        return kept, Ridge(alpha=10 if embedder else 2).fit(table[rows][:, kept], misses[rows])

    left = misses.copy()
    for held in (fold == number for number in np.unique(fold)):
        kept, fit = fitted(~held)
        left[held] -= fit.predict(table[held][:, kept]).reshape(held.sum(), -1)
    gains = ((misses - misses.mean(axis=0)) ** 2 - left**2).sum(axis=1)
    if gains.mean() <= 2 * gains.std() / len(gains) ** 0.5:
        return None
    kept, fit = fitted(fold >= 0)
    slopes = [rounded(row, 5) for row in np.atleast_2d(fit.coef_).T]
    score = WordScore(back=0, weights={names[c]: row for c, row in zip(kept, slopes, strict=True) if c < len(names)})
    if embedder:
        score["embedder"], score["meaning"] = embedder, slopes[-vectors.shape[1] :]
    return score, left


def telling_phrases(score: WordScore, texts: Column, options: list[str] | None) -> Iterator[dict[str, Any]]:
    """The phrase that best explains the scores, then the best for the other rows, with their counts and effects."""
    # "a" or "of" may predict well, but would tell the reader nothing.
    names = [name for name in score["weights"] if len(name) > 3 or not name.isascii()]
    names.sort(key=lambda name: -min(map(len, name.split())))
    words, scores = sparse_table([*map(phrases, texts)], names), word_scores(score, texts, len(options or ()) or 1)
    left, chosen = np.ones(len(texts), dtype=bool), dict[str, Column]()
    while names and len(chosen) < _PHRASES_SHOWN and left.sum() > 2:
        strength = np.abs([t_values(words[left], each) for each in scores[left].T]).max(axis=0).round(6)
        if strength.max() < 4 or scores[left].std(axis=0).max() <= 0.3 * scores.std(axis=0).max():
            break
        chosen[names[strength.argmax()]] = has_it = words[:, [strength.argmax()]].toarray()[:, 0] > 0
        left &= ~has_it
    for name, has_it in chosen.items():
        effects = scores[has_it].mean(axis=0) - scores[left].mean(axis=0)
        found = {"phrase": name, "rows": int(has_it.sum()), "effect": rounded([effects.max()], 3)[0]}
        yield found | {"option": options[effects.argmax()]} if options else found
