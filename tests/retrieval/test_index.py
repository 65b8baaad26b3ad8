import sys

import numpy as np
import pytest

from som_agents.core.errors import BadInput
from som_agents.retrieval.index import CosineIndex


def test_ranks_by_angle_and_returns_what_it_has():
    index = CosineIndex(np.array([[0, 5], [100, 100], [1, 0], [0, 0]]))
    rows, similarities = zip(*index.search(np.array([3, 1]), 10), strict=True)
    assert rows == (2, 1, 0, 3)
    assert similarities == pytest.approx([3 / 10**0.5, 4 / 20**0.5, 1 / 10**0.5, 0])
    assert index.search(np.array([3, 1]), 0) == CosineIndex(np.zeros((0, 2))).search(np.array([3, 1]), 3) == []


@pytest.mark.parametrize(("query", "cause"), [([1, 2, 3], "3 dimensions"), ([1, np.nan], "finite")])
def test_refuses_a_bad_query(query, cause):
    with pytest.raises(BadInput, match=cause):
        CosineIndex(np.eye(2)).search(np.array(query), 1)


def test_on_macos_it_finds_the_same_without_faiss(monkeypatch):
    rng = np.random.default_rng(0)
    vectors, query = rng.normal(size=(200, 16)), rng.normal(size=16)
    with_faiss = CosineIndex(vectors).search(query, 7)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert np.array(CosineIndex(vectors).search(query, 7)) == pytest.approx(np.array(with_faiss), abs=1e-6)
