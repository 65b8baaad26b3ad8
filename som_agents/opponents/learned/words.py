"""Free text as words and phrases, optionally as an embedder's vectors, and as a score that is fitted to them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.opponents.learned.format import WordScore
from som_agents.opponents.learned.history import Column, Floats, is_numeric
from som_agents.opponents.learned.regression import rounded

MOST_TOKENS = 300
"""Of one cell. The rest is not read."""

# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:'\w+)?|[^\w\s]")
_FEWEST_TEXTS, _FEWEST_WORDS = 6, 2
_RAREST_FEATURE, _MOST_FEATURES = 3, 20_000
_EMBEDDING_LENGTH, _FOLDS, _LEAST_T, _PHRASES_SHOWN = 4.0, 5, 2.8, 10


def tokens(text: str) -> list[str]:
    """The words and marks of a text that `label_key` has put in lower case."""
    return _TOKEN.findall(text[: 20 * MOST_TOKENS].replace("’", "'"))[:MOST_TOKENS]


def phrases(text: str) -> list[str]:
    """Each word and each pair of neighbouring words, once."""
    found = tokens(text)
    words = (token for token in found if not token.isascii() or token[0].isalnum())
    pairs = (f"{first} {second}" for first, second in pairwise(found) if first[0].isalnum() and second[0].isalnum())
    return list(dict.fromkeys([*words, *pairs]))


def is_text(column: Column) -> bool:
    """Whether a column holds sentences, rather than a few labels or one code for each row."""
    texts = [] if is_numeric(column) else [text for text in dict.fromkeys(column.tolist()) if text][:200]
    words = sum(token.isalpha() for text in texts for token in tokens(text))
    return len(texts) >= _FEWEST_TEXTS and words >= _FEWEST_WORDS * len(texts)


@lru_cache(maxsize=50_000)
def meaning(embedder: str, text: str) -> Floats:
    """The text's embedding, scaled to weigh about as much as a short sentence's phrases."""
    from som_agents.retrieval.embedder import SentenceEmbedder

    vector = np.array(SentenceEmbedder(embedder).embed_query(text))
    return np.asarray(_EMBEDDING_LENGTH * vector / np.linalg.norm(vector))


def common_features(rows: Iterable[Iterable[str]], most: int = _MOST_FEATURES) -> list[str]:
    counts = Counter(name for row in rows for name in row)
    return [name for name, count in counts.most_common(most) if count >= _RAREST_FEATURE]


def sparse_table(rows: Sequence[Mapping[str, float]], names: Iterable[str]) -> Any:
    """A row for each of `rows`, and a column for each of the names."""
    from scipy.sparse import csr_array

    place = {name: index for index, name in enumerate(names)}
    cells = [
        (row, place[name], value) for row, found in enumerate(rows) for name, value in found.items() if name in place
    ]
    lines, columns, values = np.array(cells, dtype=float).reshape(-1, 3).T
    return csr_array((values, (lines.astype(np.int32), columns.astype(np.int32))), shape=(len(rows), len(place)))


def t_values(table: Any, values: Floats) -> Floats:
    """For each column of a sparse table, its correlation with the values, in standard errors."""
    from sklearn.feature_selection import r_regression

    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(r_regression(table, values)) * np.sqrt(len(values)))


def word_scores(score: WordScore, texts: Column, outputs: int) -> Floats:
    """For each text, the sum of its phrases' weights."""
    distinct = {text: index for index, text in enumerate(dict.fromkeys(texts.tolist()))}
    weights, scores = score["weights"], np.zeros((len(distinct), outputs))
    for text, index in distinct.items():
        known = [weights[phrase] for phrase in phrases(text) if phrase in weights]
        scores[index] = np.sum(known, axis=0) if known or (text and "embedder" in score) else score.get("usual", 0)
    if "embedder" in score and (filled := [text for text in distinct if text]):
        vectors = np.array([meaning(score["embedder"], text) for text in filled])
        if vectors.shape[1] != len(score.get("meaning", [])):
            raise BadInput(f"This model was not learned with the embedder that is now named {score['embedder']}.")
        scores[[distinct[text] for text in filled]] += vectors @ np.array(score["meaning"])
    return scores[[distinct[text] for text in texts.tolist()]]


def fit_text(texts: Column, misses: Floats, embedder: str | None) -> tuple[WordScore, Floats] | None:
    """Ridge regression of what the other inputs miss. None unless it helps on rows that were held out."""
    from scipy.sparse import csr_array, hstack
    from sklearn.linear_model import Ridge

    found = [dict.fromkeys(phrases(text), 1.0) for text in texts.tolist()]
    words = sparse_table(found, names := common_features(found))
    vectors = np.array([meaning(embedder, text) * bool(text) if embedder else [0] for text in texts.tolist()])
    table, fold = hstack([words, csr_array(vectors)], format="csr"), np.arange(len(texts)) * _FOLDS // len(texts)

    def fitted(rows: Column) -> tuple[Any, Any]:
        strength = np.abs([t_values(words[rows], each) for each in misses[rows].T]).max(axis=0)
        kept = np.append(np.flatnonzero(strength > _LEAST_T), len(names) + np.arange(vectors.shape[1]))
        return kept, Ridge(alpha=10 if embedder else 2).fit(table[rows][:, kept], misses[rows])

    left = misses.copy()
    for held in (fold == number for number in np.unique(fold)) if names else ():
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


def telling_phrases(score: WordScore, texts: Column, outputs: int) -> list[tuple[str, int, Floats]]:
    """The phrase that best explains the scores, then the best for the other rows, with their counts and effects."""
    # "a" or "of" may predict well, but would tell the reader nothing.
    names = sorted(
        (name for name in score["weights"] if len(name) > 3 or not name.isascii()),
        key=lambda name: -min(map(len, name.split())),
    )
    words, scores = (
        sparse_table([dict.fromkeys(phrases(text), 1.0) for text in texts], names),
        word_scores(score, texts, outputs),
    )
    left, chosen = np.ones(len(texts), dtype=bool), list[tuple[str, Column]]()
    while (
        names
        and len(chosen) < _PHRASES_SHOWN
        and left.sum() > 2
        and scores[left].std(axis=0).max() > 0.3 * scores.std(axis=0).max()
    ):
        strength = np.abs([t_values(words[left], each) for each in scores[left].T]).max(axis=0).round(6)
        if strength.max() < 4:
            break
        chosen.append((names[strength.argmax()], words[:, [strength.argmax()]].toarray()[:, 0] > 0))
        left &= ~chosen[-1][1]
    return [(name, int(has.sum()), scores[has].mean(axis=0) - scores[left].mean(axis=0)) for name, has in chosen]
