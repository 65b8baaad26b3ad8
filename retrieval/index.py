"""An exact cosine index on FAISS."""

import numpy as np
from numpy.typing import NDArray

from som_agents.core.errors import BadInput


class CosineIndex:
    """The rows of `vectors`, searchable by cosine similarity. A zero vector has similarity 0 to all."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._size = len(vectors)
        if not self._size:
            return
        import faiss

        rows = _unit_rows(vectors)
        self._index = faiss.IndexFlatIP(rows.shape[1])
        self._index.add(rows)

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


def _unit_rows(vectors: np.ndarray) -> NDArray[np.float32]:
    rows = np.asarray(vectors, dtype=np.float64)
    if rows.ndim != 2 or not rows.shape[1] or not np.isfinite(rows).all():
        raise BadInput("Vectors to search must be rows of finite numbers, all of one length.")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.ascontiguousarray(rows / np.where(lengths > 0, lengths, 1), dtype=np.float32)
