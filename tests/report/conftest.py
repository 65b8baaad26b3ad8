"""One browser for each file of tests, and a few runs that all of them share."""

import shutil
import zlib

import pytest
from playwright.sync_api import expect, sync_playwright

from som_agents import backtest, play, run
from som_agents.graphs import som
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel

# Playwright passes these by default. A reader's browser has none of them.
UNTHROTTLING = [
    "--disable-ipc-flooding-protection",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-back-forward-cache",
]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, ignore_default_args=UNTHROTTLING)


@pytest.fixture(scope="module", params=[390, 1280])
def window(browser, request):
    return browser.new_context(viewport={"width": request.param, "height": 800})


@pytest.fixture
def visit(window):
    """Opens a run's report. The test fails on any error, dialog or request, or if it ends on a page too wide."""
    page, troubles = window.new_page(), []
    page.on("console", lambda message: message.type in ("error", "warning") and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("request", lambda r: r.url.startswith("data:") or "report.html" in r.url or troubles.append(r.url))

    def open_report(results, route="", folder=None):
        page.goto(((folder or results.folder) / "report.html").as_uri() + route)
        return page

    yield open_report
    overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
    page.close()
    assert troubles == [] and overflow <= 0


@pytest.fixture(scope="session")
def tournament():
    """The opponents predict too."""
    model = ScriptedModel()
    agents = ["k-level:k=4,label=Deep", som(model, k=3, embedder=WordEmbeddings()), "strategist:llm=false"]
    values = {"k-level:k=4": {"k-level": 0.82}}
    paper = {"source": "A paper", "game": "guess-average", "metric": "win_rate", "values": values}
    game = "guess-average:rounds=3,seats=3"
    return run(game=game, agents=agents, opponents="k-level", games=2, model=model, paper=[paper])


@pytest.fixture(scope="session")
def faulty():
    """A few games have an unusable reply in round 2, too few for a warning."""

    def script(prompt, schema):
        history, asked, _ = prompt.partition("Round 2 of 3")
        return "no idea" if asked and zlib.crc32(history.encode()) % 15 == 0 else None

    games = ["guess-average:rounds=3,seats=2", "guess-average:rounds=1,seats=2"]
    return run(
        game=games, agents=["direct", "random"], opponents="random", games=30, model=ScriptedModel(script=script)
    )


@pytest.fixture(scope="session")
def crowded():
    """50 cells. The first agent predicts nothing, so it is in one chart and not in the other."""
    agents = ["direct", *(f"strategist:llm=false,explore=false,horizon=1,refresh={n}" for n in range(1, 25))]
    game, opponents = "guess-average:rounds=2,seats=2", ["level0-var", "monotrend-var:start=60"]
    return run(game=game, agents=agents, opponents=opponents, games=2, model=ScriptedModel())


@pytest.fixture(scope="session")
def long_games():
    return play("guess-average:rounds=130,seats=2", "random", "random", games=3)


@pytest.fixture(scope="session")
def learning():
    game, agents = "guess-average:rounds=3,seats=2", ["strategist:llm=false,horizon=1,label=Learner", "random"]
    show = ["win_rate", "prediction_deviation"]
    return run(game=game, agents=agents, opponents="monotrend-var", memory="carry", chains=2, games=4, show=show)


@pytest.fixture(scope="session")
def undercover():
    clue = "می\u200cروم 👩\u200d👩\u200d👧"
    model = ScriptedModel(script=lambda prompt, schema: {"answer": clue} if "What is your clue" in prompt else None)
    return play("undercover:rounds=1", "direct", "random", games=3, model=model)


@pytest.fixture(scope="session")
def negotiation():
    return play("negotiation:rounds=4", "strategist:llm=false", "time-based:talks=true")


@pytest.fixture(scope="session")
def backtested():
    places = [(lot, day, who) for lot in ("north", "south") for day in range(1, 5) for who in ("Ann", "Bo")]
    log = [{"lot": lot, "day": d, "who": w, "cost": 3 * d, "bid": 10 * d + len(w + lot)} for lot, d, w in places]
    return backtest(log, "strategist:llm=false", actor="who", action="bid", episode="lot", round="day")
