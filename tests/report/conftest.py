"""One browser tab for each file of tests, and a few runs that all of them share."""

import shutil
import sqlite3
import zlib
from contextlib import closing
from unittest.mock import patch
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from som_agents import backtest, play, run
from som_agents.games import Game, Number
from som_agents.graphs import som
from som_agents.report import write_report
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel
from tests.support.reports import without_charts

# Playwright passes these by default. A reader's browser has none of them.
UNTHROTTLING = [
    "--disable-ipc-flooding-protection",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-back-forward-cache",
]
# Chromium would spend half of its time on toolbars and spare processes that no test sees. None of this is throttling.
# The list replaces Playwright's own, so it repeats those that keep the browser from calling home.
UNUSED = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,RenderDocument,PaintHolding"
CALLING_HOME = "AimEnabled,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch"
BARE_WINDOW = ["--kiosk", "--disable-gpu-compositing", f"--disable-features={UNUSED},{CALLING_HOME}"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def tab():
    """Opening a tab costs more than most tests do, so they share one."""
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=BARE_WINDOW, ignore_default_args=UNTHROTTLING)
        page, troubles = browser.new_page(), []
        page.on("console", lambda message: message.type in ("error", "warning") and troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(str(error)))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith("data:") or "report.html" in r.url or troubles.append(r.url))
        yield page, troubles


@pytest.fixture(scope="module", params=[390, 1280])
def width(tab, request):
    tab[0].set_viewport_size({"width": request.param, "height": 800})
    return request.param


@pytest.fixture
def visit(tab, width, request):
    """Opens a run's report. The test fails on any error, dialog or request, or if it ends on a page too wide."""
    page, troubles = tab
    troubles.clear()

    def open_report(results, route="", folder=None):
        # The query has each test load the file anew.
        page.goto(f"{((folder or results.folder) / 'report.html').as_uri()}?{quote(request.node.name)}{route}")
        return page

    yield open_report
    overflow = page.evaluate("sessionStorage.clear(), document.documentElement.scrollWidth - innerWidth")
    assert troubles == [] and overflow <= 0


@pytest.fixture(scope="session")
@without_charts()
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
    """The last has a fallback in round 120."""
    results = play("guess-average:rounds=130,seats=2", "random", "random", games=3)
    with closing(sqlite3.connect(results.folder / "run.db")) as database, database:
        update = "UPDATE moves SET fallback = 'It was empty.' WHERE round = 120 AND seat = 1 AND match = ?"
        database.execute(update, [results.matches()[-1]["id"]])
    with patch("som_agents.report.replay.MOST_ROUNDS_OF_A_GAME", 100):
        write_report(results)
    return results


@pytest.fixture(scope="session")
def learning():
    game, agents = "guess-average:rounds=3,seats=2", ["strategist:llm=false,horizon=1,label=Learner", "random"]
    show = ["win_rate", "prediction_deviation"]
    return run(game=game, agents=agents, opponents="monotrend-var", memory="carry", chains=2, games=4, show=show)


@pytest.fixture(scope="session")
@without_charts()
def undercover():
    clue = "می\u200cروم 👩\u200d👩\u200d👧"
    model = ScriptedModel(script=lambda prompt, schema: {"answer": clue} if "What is your clue" in prompt else None)
    return play("undercover:rounds=1", "direct", "random", games=3, model=model)


@pytest.fixture(scope="session")
@without_charts()
def negotiation():
    return play("negotiation:rounds=4", "strategist:llm=false", "time-based:talks=true")


@pytest.fixture(scope="session")
@without_charts()
def backtested():
    places = [(lot, day, who) for lot in ("north", "south") for day in range(1, 5) for who in ("Ann", "Bo")]
    log = [{"lot": lot, "day": d, "who": w, "cost": 3 * d, "bid": 10 * d + len(w + lot)} for lot, d, w in places]
    return backtest(log, "strategist:llm=false", actor="who", action="bid", episode="lot", round="day")


class Fishing(Game):
    """Its metrics are its own: one is better when low, and one is tiny."""

    name = "fishing"

    def start(self):
        self.catch, self.stock = {}, self.rng.randint(40, 50)

    def rules(self):
        return "Choose a catch."

    def to_move(self):
        return [] if self.catch else self.players

    def legal(self, player):
        return Number(0, 20, name="catch")

    def resolve(self, actions):
        self.catch = actions

    def metrics(self, player):
        catch = self.catch[player]
        return {"regret": self.stock - catch, "share_of_sea": catch / self.stock / 1000, "return": catch}


@pytest.fixture(scope="session")
def own_game():
    """With labels that run from right to left, or that matplotlib's font lacks."""
    agents = ["rule:formula=0,label=کم", "all-in:label=贪心", "direct"]
    return run(game=Fishing(), agents=agents, opponents="random:label=حریف", games=8, model=ScriptedModel())
