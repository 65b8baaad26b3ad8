"""A method's prompts and moves change only on purpose. tests/support/journals.py records them again."""

import pytest

from tests.support.journals import FOLDER, PAIRINGS, journal

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize("method", PAIRINGS)
def test_a_method_asks_and_plays_as_recorded(method, tmp_path):
    assert journal(method, tmp_path) == (FOLDER / f"{method}.jsonl").read_text(encoding="utf-8").splitlines()
