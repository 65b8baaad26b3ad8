"""Exact search by cosine similarity, on FAISS.

On macOS the wheels of FAISS and torch each bundle an OpenMP runtime, and a process that starts both aborts. There NumPy
does the same search, and FAISS is never imported.
"""

import sys

import numpy as np
from numpy.typing import ArrayLike, NDArray

from som_agents.core.errors import BadInput

Floats = NDArray[np.float32]


class CosineIndex:
    """The rows of `vectors`, searchable by cosine similarity. A zero vector has similarity 0 to all."""

    def __init__(self, vectors: ArrayLike) -> None:
        self._rows = _unit_rows(vectors)

    def search(self, query: ArrayLike, k: int) -> list[tuple[int, float]]:
        """The row numbers and similarities of the `k` nearest rows, or of all there are. Nearest first."""
        # FAISS pads a short answer with id −1, and fails on k = 0.
        if (k := min(k, len(self._rows))) <= 0:
            return []
        row = _unit_rows(np.reshape(query, (1, -1)))
        if row.shape[1] != self._rows.shape[1]:
            raise BadInput(f"The query has {row.shape[1]} dimensions, and the index has {self._rows.shape[1]}.")
        if sys.platform == "darwin":
            found = enumerate((self._rows @ row[0]).tolist())
        else:
            import faiss

            similarities, ids = faiss.knn(row, self._rows, k, faiss.METRIC_INNER_PRODUCT)
            found = zip(ids[0].tolist(), similarities[0].tolist(), strict=True)
        return sorted(found, key=lambda hit: (-hit[1], hit[0]))[:k]


def _unit_rows(vectors: ArrayLike) -> Floats:
    rows = np.asarray(vectors, dtype=np.float64)
    if rows.ndim != 2 or not rows.shape[1] or not np.isfinite(rows).all():
        raise BadInput("Vectors to search must be rows of finite numbers, all of one length.")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.ascontiguousarray(rows / np.where(lengths > 0, lengths, 1), dtype=np.float32)
