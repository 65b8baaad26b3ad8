"""Free text as words and phrases, and optionally as an embedder's vectors."""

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

MOST_TOKENS = 300
"""Of one cell. The rest is not read."""

# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:'\w+)?|[^\w\s]")
_FEWEST_TEXTS, _FEWEST_WORDS = 6, 2
_RAREST_FEATURE, _MOST_FEATURES = 3, 20_000
_EMBEDDING_LENGTH = 4.0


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
    values: list[float] = []
    columns: list[int] = []
    ends = [0]
    for row in rows:
        known = [name for name in row if name in place]
        values.extend(row[name] for name in known)
        columns.extend(place[name] for name in known)
        ends.append(len(values))
    parts = np.array(values, dtype=float), np.array(columns, dtype=np.int32), np.array(ends, dtype=np.int32)
    return csr_array(parts, shape=(len(rows), len(place)))


def score_name(column: str, back: int) -> str:
    return f"words of {column}" + f", {back} back" * bool(back)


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
