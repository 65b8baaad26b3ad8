"""An exact cosine index on FAISS.

On macOS the wheels of FAISS and torch each bundle an OpenMP runtime, and a process that starts both aborts. There NumPy
does the same search, and FAISS is never imported.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.core.errors import BadInput


class CosineIndex:
    """The rows of `vectors`, searchable by cosine similarity. A zero vector has similarity 0 to all."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._size = len(vectors)
        if not self._size:
            return
        self._index = _flat_index(_unit_rows(vectors))

    def search(self, query: np.ndarray, k: int) -> list[tuple[int, float]]:
        """The row numbers and similarities of the `k` nearest rows, or of all there are. Nearest first."""
        # FAISS pads a short answer with id −1, and fails on k = 0.
        k = min(k, self._size)
        if k <= 0:
            return []
        row = _unit_rows(np.reshape(query, (1, -1)))
        if row.shape[1] != self._index.d:
            raise BadInput(f"The query has {row.shape[1]} dimensions, and the index has {self._index.d}.")
        similarities, ids = self._index.search(row, k)
        found = zip(ids[0].tolist(), similarities[0].tolist(), strict=True)
        return sorted(found, key=lambda hit: (-hit[1], hit[0]))


def _flat_index(rows: NDArray[np.float32]) -> Any:
    if sys.platform == "darwin":
        return _NumpyIndex(rows)
    import faiss

    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    return index


class _NumpyIndex:
    """What `CosineIndex` uses of FAISS's `IndexFlatIP`."""

    def __init__(self, rows: NDArray[np.float32]) -> None:
        self._rows, self.d = rows, rows.shape[1]

    def search(self, queries: NDArray[np.float32], k: int) -> tuple[np.ndarray, np.ndarray]:
        similarities = queries @ self._rows.T
        ids = np.argsort(-similarities, kind="stable")[:, :k]
        return np.take_along_axis(similarities, ids, axis=1), ids


def _unit_rows(vectors: np.ndarray) -> NDArray[np.float32]:
    rows = np.asarray(vectors, dtype=np.float64)
    if rows.ndim != 2 or not rows.shape[1] or not np.isfinite(rows).all():
        raise BadInput("Vectors to search must be rows of finite numbers, all of one length.")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.ascontiguousarray(rows / np.where(lengths > 0, lengths, 1), dtype=np.float32)
