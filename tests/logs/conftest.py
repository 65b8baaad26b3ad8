import pytest

from som_agents.opponents.learned import boosting


@pytest.fixture(scope="module", autouse=True)
def few_trees():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_TREES": 8, "_STEP": 0.5, "_CHOICE_TREES": 5, "_CHOICE_STEP": 0.7}.items():
            patch.setattr(boosting, name, value)
        yield
