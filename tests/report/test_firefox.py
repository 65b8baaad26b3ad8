"""The report's main path, in Firefox."""

import os

import pytest

from tests.support.firefox import FIREFOX, firefox

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (FIREFOX or os.environ.get("CI")), reason="needs Firefox: make firefox"),
]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as opened:
        yield opened


@pytest.mark.parametrize("width", [390, 1280])
def test_from_a_metric_to_a_cell_a_fault_and_a_prompt_and_back(tab, faulty, width):
    tab.do("browsingContext.setViewport", viewport={"width": width, "height": 800})
    tab.do("browsingContext.navigate", url="about:blank", wait="complete")
    tab.do("browsingContext.navigate", url=(faulty.folder / "report.html").as_uri(), wait="complete")
    assert tab.evaluate("document.querySelector('.charts img').naturalWidth")["value"] > 0
    tab.evaluate("Object.assign(document.querySelector('select'), {value: 'calls_per_game'}).onchange()")
    tab.do("browsingContext.reload", wait="complete")
    tab.find(".matrix caption", "calls_per_game")
    assert tab.evaluate("document.querySelector('select').value")["value"] == "calls_per_game"

    tab.click(".matrix a", "⚠")
    tab.click(".games button", "faults")
    tab.click(".games tbody tr:first-child .fault a")
    tab.find("#round-label", "Round 2 ⚠")
    tab.find(".moves .own", "random fallback")
    tab.click("#next")
    tab.do("browsingContext.reload", wait="complete")
    tab.find("#round-label", "Round 3")
    tab.click(".call summary")
    tab.find(".call pre", "Round 3 of 3")
    assert tab.evaluate("document.documentElement.scrollWidth")["value"] <= width
    tab.do("browsingContext.traverseHistory", delta=-1)
    tab.find("h1", "direct against random")
    assert tab.errors == []
