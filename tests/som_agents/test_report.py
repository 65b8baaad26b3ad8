"""The report, in a real browser."""

import csv
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from som_agents import BadInput, Results, RunIncomplete, play, run
from som_agents.graphs import som
from som_agents.report import write_report
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel

NASTY = "=1</script><img src=x onerror=alert(1)>|*$\\"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser):
    """Opens a run's report, and fails the test on any error, dialog or request."""
    page, troubles = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("request", lambda r: r.url.startswith("data:") or "report.html" in r.url or troubles.append(r.url))

    def open_report(results):
        page.goto((results.folder / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert troubles == []


@pytest.fixture(scope="module")
def tournament():
    model = ScriptedModel()
    agents = ["k-level", som(model, k=3, embedder=WordEmbeddings()), "strategist:llm=false"]
    paper = {
        "source": "A paper",
        "game": "guess-average",
        "metric": "win_rate",
        "values": {"k-level": {"direct": 0.82}},
    }
    return run(
        game="guess-average:rounds=3,seats=3", agents=agents, opponents="direct", games=2, model=model, paper=[paper]
    )


def open_game(page, row):
    page.locator(".matrix:visible tbody tr").nth(row).get_by_role("link").click()
    page.get_by_role("link", name="Game 1").click()
    expect(page.locator("#round-label")).to_have_text("Round 1")


def test_from_the_matrix_to_a_game_a_round_and_a_prompt(visit, tournament):
    page = visit(tournament)
    expect(page.locator(".matrix:visible")).to_contain_text("paper 0.82")
    assert (
        page.eval_on_selector_all(".charts img", "images => images.map(image => image.naturalWidth > 0)") == [True] * 2
    )
    open_game(page, 0)
    page.get_by_label("Next round").click()
    moves = tournament.moves().query("round == 2").head(3)
    expect(page.locator(".moves td b")).to_have_text([str(action) for action in moves["action"]])
    expect(page.locator(".moves .predicted")).to_have_text(["", *map(str, moves.iloc[0]["predictions"].values())])
    expect(page.locator(".tree .node")).to_have_count(3)
    page.locator(".call summary", has_text="move").first.click()
    expect(page.locator(".call[open]")).to_contain_text("Round 2 of 3")
    page.go_back()
    expect(page.get_by_role("heading", name="k-level against direct")).to_be_visible()


def test_a_graph_grows_in_place_by_keyboard(visit, tournament):
    page = visit(tournament)
    page.locator(".matrix:visible a").nth(1).press("Enter")
    expect(page.get_by_role("heading", name="som against direct")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    places = []
    for frame in tournament.growth(tournament.games().query("agent == 'som'")["match"].iloc[0]):
        expect(page.locator("#round-label")).to_have_text(f"Round {frame.round}" if frame.round else "After the game")
        nodes = page.locator(".graph").first.locator("g")
        boxes = {
            n.locator("title").text_content().split(" ×")[0]: n.locator("rect").get_attribute("y") for n in nodes.all()
        }
        assert set(boxes) == {*frame.graph["observations"], *frame.graph["hidden"], "action"}
        places.append(boxes)
        page.keyboard.press("ArrowRight")
    assert len(places[0]) < len(places[-1])
    assert all(places[-1][name] == y for name, y in places[-2].items() if name in places[-1])


def test_the_strategists_weights_on_a_narrow_screen(visit, tournament):
    page = visit(tournament)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    open_game(page, 2)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".compact caption")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_boards_branches_and_retrieved_examples(visit):
    agent = "entropy-cot:context=entropy,encoder=raw,databases=1,depth=2"
    page = visit(play("tic-tac-toe", agent, "random", model=ScriptedModel()))
    open_game(page, 0)
    if not page.locator(".own").count():
        page.keyboard.press("ArrowRight")
    expect(page.locator(".board.large .move")).to_have_text("X")
    expect(page.locator(".board.small").first).to_be_visible()
    expect(page.locator(".tree .node").first).to_contain_text("H ")


def test_another_metric_and_its_exports(visit, tournament):
    page = visit(tournament)
    page.get_by_label("Metric").select_option("calls_per_game")
    exported = {}
    for kind in ("CSV", "Markdown", "LaTeX"):
        with page.expect_download() as download:
            page.get_by_role("link", name=kind).click()
        exported[kind] = download.value.path().read_text(encoding="utf-8")
    assert next(csv.DictReader(exported["CSV"].splitlines()))["mean"] == "9.0"
    assert "| k-level | 9.00" in exported["Markdown"]
    assert r"{calls\_per\_game} & {direct} \\" in exported["LaTeX"]


def test_text_from_models_and_users_stays_text(visit):
    def script(prompt, schema):
        return {"reasoning": f"{NASTY}\x1b[2J", "answer": NASTY} if "What is your clue" in prompt else None

    agents = [f"persona:role={json.dumps(NASTY)}", "cot"]
    page = visit(
        run(
            title=NASTY,
            game="undercover",
            agents=agents,
            opponents="random",
            games=1,
            model=ScriptedModel(script=script),
        )
    )
    expect(page.get_by_role("heading", level=1)).to_have_text(NASTY)
    open_game(page, 1)
    expect(page.locator(".moves td b").first).to_have_text(NASTY)
    expect(page.locator("blockquote")).to_contain_text(NASTY)
    assert page.locator("img[src=x]").count() == 0


def test_an_unfinished_run_has_a_report(visit, server):
    server.fault = lambda body: (401, "Bad key") if len(server.requests) > 2 else None
    with pytest.raises(RunIncomplete) as stop:
        play("guess-average", "direct", "random", base_url=server.url)
    page = visit(stop.value.results)
    open_game(page, 0)
    expect(page.get_by_label("Round", exact=True)).to_have_attribute("max", "2")


def test_it_says_how_to_get_what_it_leaves_out(visit, monkeypatch, tmp_path):
    monkeypatch.setattr("som_agents.report.page.MOST_ROUNDS", 10)
    results = play("guess-average", "random", "random", games=3, out=tmp_path)
    page = visit(results)
    expect(page.locator("#overview")).to_contain_text("replays 1 of 3 games")
    last = results.games()["match"].iloc[-1]
    assert f'"data/{last}"' in write_report(Results(tmp_path), [last]).read_text(encoding="utf-8")
    with pytest.raises(BadInput, match="Unknown match"):
        write_report(results, ["nope"])
