"""The report's results and its cells, in Chromium at two widths."""

import csv
import platform
import re
import shutil
import signal
import threading
import time
from base64 import b64decode
from functools import cache
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from som_agents import BadInput, Results, RunIncomplete, run
from som_agents.report import write_report
from som_agents.results.tables import number
from tests.support.data import DATA
from tests.support.models import ScriptedModel
from tests.support.reports import without_charts
from tests.support.server import FakeServer

pytestmark = pytest.mark.slow


def download(page, link):
    with page.expect_download() as started:
        link.click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def linked(page, kind):
    """The files behind the visible links of this name, which are cheaper to read than to download."""
    addresses = page.get_by_role("link", name=kind).evaluate_all("links => links.map(link => link.href)")
    return [b64decode(address.partition(",")[2]).decode() for address in addresses]


def test_a_rare_fallback_marks_its_cell_its_game_and_its_round(visit, faulty):
    marked = [game for game in faulty.matches() if game["fallbacks"]]
    assert marked and not faulty.cells[0]["warnings"]
    page = visit(faulty)
    expect(page.locator(".matrix:visible a", has_text="⚠")).to_have_count(1)
    page.locator(".matrix:visible a", has_text=f"⚠ {len(marked)} fallback").click()
    page.locator("section:visible").get_by_label("Only those with a fault").check()
    expect(page.locator(".games tbody th:visible")).to_have_text([f"Game {game['number']} ⚠" for game in marked])
    page.locator(".faults:visible a").click()
    expect(page.locator("#game-title")).to_have_text(f"Game {marked[0]['number']}")
    expect(page.locator("#round-label")).to_have_text("Round 2 ⚠")
    expect(page.locator(".moves .own")).to_contain_text("random fallback")
    expect(page.locator("#round .warning")).to_have_text(marked[0]["fallbacks"][0]["cause"])


def test_games_sort_worst_first_and_the_worst_is_one_click_away(visit, faulty):
    page = visit(faulty, f"#cell/{faulty.cells[0]['id']}")
    games = faulty.games().head(30)
    table = page.locator(".games:visible")
    table.get_by_role("button", name="win_rate").click()
    expect(table.locator("tbody td:nth-child(2)")).to_have_text([number(v) for v in sorted(games["win_rate"])])
    table.get_by_role("button", name="win_rate").click()
    expect(table.locator("tbody td:nth-child(2)").first).to_have_text(number(games["win_rate"].max()))
    page.locator(".summary:visible tr", has_text="adaptation_index").get_by_role("link").click()
    expect(page.locator("#game-title")).to_have_text(f"Game {games['number'][games['adaptation_index'].idxmax()]}")


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    return cache(lambda kind: stop_a_run(kind, tmp_path_factory.mktemp("run")))


def stop_a_run(kind, out):
    """A run, the folder of its report, and the words that tell why it is unfinished."""

    def opponent(view, seed):
        if view.round == 2 and kind == "interrupt":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)
        if view.round == 2 and kind == "running":
            write_report(Results(out), folder=out / "meanwhile")
        return 1

    with FakeServer() as server:
        refusal = {"401": (401, "Bad key"), "failure": (400, "No such thing")}.get(kind)
        server.fault = lambda body: refusal
        model = {"model": "openai:gpt-4o", "base_url": server.url, "budget": 1e-6 if kind == "budget" else None}
        try:
            run(game="guess-average:rounds=2,seats=2", agents="direct", opponents=[opponent], games=1, out=out, **model)
        except (RunIncomplete, KeyboardInterrupt):
            assert kind != "running"
    words = {"budget": "budget", "401": "Bad key", "interrupt": "nterrupted", "failure": "No such thing"}
    return Results(out), out / "meanwhile" if kind == "running" else out, words.get(kind, "Still running")


@pytest.mark.parametrize("kind", ["budget", "401", "interrupt", "failure", "running"])
def test_the_cause_of_a_stop_is_on_the_run_the_cell_and_the_game(visit, unfinished, kind):
    results, folder, words = unfinished(kind)
    page = visit(results, folder=folder)
    expect(page.locator("#overview .status")).to_contain_text(words)
    expect(page.locator("#left-out")).to_have_count(0)
    expect(page.locator(".facts dd").first).to_have_text("0 of 1")
    page.locator(".matrix a", has_text="⚠").filter(has_text="0 of 1 game").click()
    expect(page.locator("p.warning:visible", has_text=words)).to_have_count(1)
    page.locator(".games").get_by_role("link", name="Game 1").click()
    expect(page.locator("#game .status")).to_contain_text(words)
    if kind == "failure":
        expect(page.locator("#game .status")).to_contain_text("direct as P1, in round 1")
        page.get_by_role("link", name="See its last prompts").click()
        expect(page.locator(".call[open]")).to_contain_text("Round 1 of 2")


def test_the_metric_box_and_its_table_agree_after_back_and_reload(visit, tournament):
    page = visit(tournament)
    page.get_by_label("Metric").select_option("calls_per_game")
    page.goto("about:blank")
    # A page from the back-forward cache fires no load event.
    for come_back in (lambda: page.go_back(wait_until="commit"), page.reload):
        come_back()
        expect(page.get_by_label("Metric")).to_have_value("calls_per_game")
        expect(page.locator(".matrix:visible caption")).to_contain_text("calls_per_game: lower is better")


def test_fingerprints_the_command_and_what_would_settle_a_difference(visit, learning):
    page = visit(learning)
    expect(page.locator("#repeat pre").first).to_have_text(learning.repeat["command"])
    expect(page.locator("#repeat li code")).to_have_text([cell["fingerprint"] for cell in learning.cells])
    expect(page.locator(".verdicts:visible")).to_contain_text("2 chains cannot decide")
    expect(page.locator(".software")).to_contain_text(f"Played with python {platform.python_version()}, som-agents")
    visit(learning, f"#cell/{learning.cells[0]['id']}")
    expect(page.locator("section:visible")).to_contain_text(f"fingerprint {learning.cells[0]['fingerprint']}")
    expect(page.locator(".spec:visible")).to_have_text("The agent is strategist:llm=false,horizon=1")


def test_a_games_own_metric_is_called_neither_good_nor_bad_and_is_not_rounded_away(visit, own_game):
    page, games = visit(own_game), own_game.games().head(8)
    expect(page.locator(".matrix:visible caption")).to_have_text("Mean regret.")
    expect(page.locator(".charts")).to_contain_text("The PDF's font lacks")
    verdict = page.locator(".verdicts:visible li", has_text="کم is higher than 贪心 by 20.0 [")
    expect(verdict.locator("bdi")).to_have_text("حریف")
    page.get_by_label("Metric").select_option("share_of_sea")
    expect(page.locator(".matrix:visible a b").nth(1)).to_have_text(re.compile(r"^0\.0004\d+$"))
    visit(own_game, f"#cell/{own_game.cells[0]['id']}")
    ends = [
        f"Game {games['number'][at]} {end}"
        for at, end in zip(games["regret"].agg(["idxmin", "idxmax"]), ("lowest", "highest"), strict=True)
    ]
    expect(page.locator(".summary:visible tr", has_text="regret").locator("td div")).to_contain_text(ends)


def test_a_learning_curve_is_shown_and_downloads_as_svg_and_pdf(visit, learning):
    page = visit(learning)
    titles = ["win_rate over games", "prediction_deviation over games", "Prediction error by round"]
    expect(page.locator(".charts h3")).to_have_text(titles)
    assert page.locator(".charts img").evaluate_all("images => images.every(image => image.naturalWidth > 0)")
    assert ">Learner<" in linked(page, "SVG")[0] and "font lacks" not in page.locator(".charts").inner_text()
    name, pdf = download(page, page.get_by_role("link", name="PDF").first)
    assert name.endswith("win_rate-over-games.pdf") and pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_each_of_25_agents_has_one_marker_in_every_chart(crowded):
    looks = [
        {line.get_label(): (line.get_marker(), line.get_color()) for line in crowded.plot(chart).axes[0].lines}
        for chart in ("cost", "error_by_round")
    ]
    assert len(set(looks[0].values())) == 25 and looks[1].items() < looks[0].items()


IS_READABLE = """table => {
    const box = table.parentElement, row = table.tBodies[0].rows[1], name = row.cells[0];
    const inSight = (cell) => {
        const own = cell.getBoundingClientRect(), frame = box.getBoundingClientRect();
        return own.left >= frame.left - 1 && own.right <= frame.right + 1;
    };
    const texts = document.createTreeWalker(name, NodeFilter.SHOW_TEXT), range = new Range();
    let broken = 0;
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            broken += range.getClientRects().length > 1;
        }
    }
    const figure = inSight(row.cells[1]);
    box.scrollLeft = box.scrollWidth;
    return {figure, name: inSight(name), broken};
}"""


def test_fifty_cells_are_readable_with_fixed_row_names_and_the_charts_name_every_agent(visit, crowded):
    page = visit(crowded)
    drawn = linked(page, "SVG")
    assert all(f">{cell['agent']}<" in drawn[0] for cell in crowded.cells)
    assert "With no prediction_error: direct." in drawn[1]
    readable = {"figure": True, "name": True, "broken": 0}
    assert page.locator(".matrix:visible").evaluate(IS_READABLE) == readable
    page.locator(".matrix:visible a").last.click()
    for table in ("summary", "seats", "games"):
        assert page.locator(f".{table}:visible").evaluate(IS_READABLE) == readable


def test_exports_keep_their_caveats_and_have_distinct_names(visit, faulty):
    page = visit(faulty)
    names = page.locator("a[download]").evaluate_all("links => links.map(link => link.download)")
    assert len(set(names)) == len(names)
    page.get_by_label("Metric").last.select_option("adaptation_index")
    expect(page.locator(".matrix:visible").last).to_contain_text("30 left out")
    for kind in ("Markdown", "LaTeX"):
        first, second = linked(page, kind)
        assert "fallback move" in first and "(30 left out)" in second and "Intervals are 95" in second
        assert f"Model: {faulty.cells[0]['model']}. The design has 30 games for each cell. Seed 0." in first
    row = next(csv.DictReader(download(page, page.get_by_role("link", name="CSV").first)[1].decode().splitlines()))
    assert float(row["mean"]) == faulty.cells[0]["metrics"]["win_rate"]["mean"] and "fallback move" in row["caveats"]
    assert row["model"] == faulty.cells[0]["model"]


@pytest.fixture(scope="module")
@without_charts()
def abridged(faulty, tmp_path_factory):
    with patch.multiple("som_agents.report.page", MOST_ROUNDS=60, MOST_GAMES_LISTED=80):
        return write_report(faulty, folder=tmp_path_factory.mktemp("abridged")).parent


def test_games_left_out_are_named_and_faults_are_kept(visit, faulty, abridged):
    page = visit(faulty, folder=abridged)
    expect(page.locator("#left-out")).to_contain_text("does not list 40 games")
    page.locator(".matrix:visible a").first.click()
    expect(page.locator("section:visible")).to_contain_text("are not listed either")
    expect(page.locator(".games:visible [data-fault]")).to_have_count(faulty.usage["fallbacks"])
    expect(page.locator(".games:visible [data-fault]", has_text="not replayed")).to_have_count(0)
    link = page.locator(".games:visible tr", has_text="not replayed").first.get_by_role("link")
    match = link.get_attribute("data-game")
    link.click()
    expect(page.get_by_role("alert")).to_contain_text(f"--match {match}")


def test_against_all_opponents_keeps_the_model_and_the_warning(visit):
    models = [ScriptedModel(name="sound"), ScriptedModel(name="mute", script=lambda *_: "No.")]
    design = {"game": "matrix:rounds=1", "agents": "direct", "opponents": ["random", "random:label=Other"], "games": 1}
    with without_charts():
        results = run(design, model=models, show="population_return")
    rows = visit(results).locator("article", has_text="Against all opponents").locator("tbody th")
    expect(rows).to_have_text(["direct on sound", re.compile(r"direct on mute\s+⚠ 2 cells")])
    assert "direct on mute ⚠" in str(results)


def test_a_link_to_nothing_says_so(visit, undercover):
    for route, named in (("#game/nope/1", "game “nope”"), ("#cell/nope", "“cell/nope”"), ("#nope%", "“nope%”")):
        expect(visit(undercover, route).get_by_role("alert")).to_contain_text(named)


def test_the_matches_asked_for_are_whole(visit, long_games, tmp_path, monkeypatch):
    monkeypatch.setattr("som_agents.report.replay.MOST_ROUNDS_OF_A_GAME", 100)
    ids = [game["id"] for game in long_games.matches()]
    write_report(long_games, ids[:2], tmp_path)
    for match, pages in zip(ids, ("130", "130", "102"), strict=True):
        page = visit(long_games, f"#game/{match}", tmp_path)
        expect(page.locator("#game-heading")).to_contain_text(match)
        expect(page.locator("#slider")).to_have_attribute("max", pages)
    with pytest.raises(BadInput, match="Unknown match"):
        write_report(long_games, ["nope"], tmp_path)


@pytest.fixture(scope="module")
def first_format(tmp_path_factory):
    shutil.copy(DATA / "run-v1.db", (folder := tmp_path_factory.mktemp("released")) / "run.db")
    write_report(results := Results(folder))
    return results


def test_a_run_of_the_first_format_says_what_it_lacks(visit, first_format):
    page = visit(first_format)
    expect(page.locator("#repeat")).to_contain_text("did not record its command")
    page.locator(".matrix:visible a").first.click()
    expect(page.locator("section:visible")).to_contain_text("kept no roles")
    page.locator(".games:visible a").first.click()
    expect(page.locator(".moves")).to_be_visible()
