import pytest

from som_agents.core.errors import SomError
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search


def test_real_embeddings_find_meaning_without_shared_words():
    search, texts = text_search(DEFAULT_EMBEDDER), ["has plenty of cash", "is close to death", "likes blue"]
    assert search.nearest("a wealthy player", texts, 1) == [0]
    assert search.nearest("almost dying", texts, 9)[0] == 1
    assert search.similarity("a hot drink", "a warm beverage") > 0.7 > search.similarity("a hot drink", "has wheels")


def test_of_equal_texts_the_later_wins_and_none_give_none():
    search = text_search(DEFAULT_EMBEDDER)
    assert search.nearest("a", ["a", "a", "a"], 2) == [2, 1]
    assert search.nearest("a", [], 2) == []


def test_a_folder_that_is_no_embedder(tmp_path):
    with pytest.raises(SomError, match="Cannot load the embedder"):
        text_search(str(tmp_path)).similarity("a", "b")
