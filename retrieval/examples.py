"""Finds the texts closest in meaning to a query. Vectors and indexes are cached, never stored."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import numpy as np
from langchain_core.embeddings import Embeddings

from som_agents.retrieval.embedder import embed
from som_agents.retrieval.index import CosineIndex


class TextSearch:
    def __init__(self, vector_of: Callable[[str], list[float]]) -> None:
        self._vector = lru_cache(maxsize=8192)(lambda text: np.array(vector_of(text), np.float32))
        self._index = lru_cache(maxsize=256)(lambda texts: CosineIndex([self._vector(text) for text in texts]))

    def nearest(self, query: str, texts: Sequence[str], count: int) -> list[int]:
        """The positions of the `count` nearest texts, nearest first. Of equally near ones, the later wins."""
        if not texts or count < 1:
            return []
        found = self._index(tuple(texts)).search(self._vector(query), len(texts))
        return [position for position, _ in sorted(found, key=lambda hit: (-round(hit[1], 4), -hit[0]))[:count]]

    def similarity(self, first: str, second: str) -> float:
        return self._index((first,)).search(self._vector(second), 1)[0][1]


def text_search(embedder: str | Embeddings) -> TextSearch:
    """A search by LangChain embeddings, or by the Hugging Face encoder of that name."""
    return _by_name(embedder) if isinstance(embedder, str) else TextSearch(embedder.embed_query)


@cache
def _by_name(name: str) -> TextSearch:
    return TextSearch(partial(embed, name))
